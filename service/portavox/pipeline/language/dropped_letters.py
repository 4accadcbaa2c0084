"""Restore letters that a model never learned to write: Greek's final ς, and Romanian's ș and ț.

Parakeet's vocabulary has no ς, ş or ţ, so those were deleted from its training text. It now leaves out every
final ς, and most ș and ț, which Romanian often types as ş and ţ. A word frequency list tells which word was
meant wherever the full spelling is far more common than the short one.
"""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from portavox.formats.sentences import split_sentences
from portavox.pipeline.language.identifier import language_probabilities, lexicon_of, likeliest
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import ChunkText, ChunkWork, Stage, StageConfig
from portavox_models.results import Word
from portavox_models.text.frequencies import word_frequencies

MIN_FREQUENCY_RATIO = 10  # of the full spelling to the short one, so that nine in ten changes are right

_LETTERS = re.compile(r"[^\W\d_]+")


@dataclass(frozen=True)
class Rule:
    """The letters that one language loses, and the few places where grammar overrules the word list."""

    language: str
    cause: str  # the rule applies to a model whose vocabulary lacks this letter
    dropped: str  # a pattern for the lost letters within a word
    short_is_right: str  # a pattern that matches at the start of a word which is complete as it stands
    full_is_right: str = "(?!)"  # and one that matches at the start of a word which must have lost a letter


RULES = (
    # "μα" (but) opens a clause, and a noun after the masculine article ends in ς.
    Rule("el", "ς", "ς$", short_is_right=r"(?:^|(?<=[,.;!] ))μα\b", full_is_right=r"(?<=\bο )"),
    # "i" is also a pronoun, in "i se", "i s-a" and "i-am".
    Rule("ro", "ş", "[șț]", short_is_right=r"i(?:-| se\b| s-| le\b)|(?<=-)i\b"),
)


@dataclass(frozen=True)
class LetterRestorationConfig(StageConfig):
    """The rules of the letter restoration stage."""

    rules: tuple[Rule, ...] = RULES


class LetterRestoration(Stage[LetterRestorationConfig]):
    async def process_chunk(self, work: ChunkWork, text: ChunkText) -> ChunkText:
        model = work.resolved.model
        if not model.capabilities.language_bias:  # a model of one language has that language's letters
            return text
        rules = [
            rule
            for rule in self.config.rules
            if rule.language in (work.resolved.languages or model.languages)
            and rule.cause not in model.vocabulary.alphabet
        ]
        if not rules:
            return text
        restored: list[Word] = []
        for sentence in split_sentences(text.words):
            restored += await _restored_sentence(work.resolved, rules, sentence)
        return text._replace(words=restored)


async def _restored_sentence(
    resolved: ResolvedRequest, rules: Sequence[Rule], sentence: Sequence[Word]
) -> Sequence[Word]:
    """Apply the first rule that changes a sentence, if the sentence is in that rule's language."""
    lexicon = await lexicon_of(resolved.model)
    for rule in rules:
        if not lexicon.lists((rule.language,)):
            continue
        # The missing letters make the words look foreign, so each may cost one nat more than usual.
        if not lexicon.fits(sentence, (rule.language,), slack_nats=len(sentence)):
            continue
        restored = await asyncio.to_thread(apply_rule, rule, sentence, _keyword_words(resolved))
        if restored == list(sentence):
            continue
        if resolved.languages == (rule.language,):
            return restored
        # "i" is a word in English, Italian, Polish and Croatian too, so the language has to be plain.
        is_english = lexicon.count_known(sentence, "en") >= lexicon.count_known(restored, rule.language)
        if (
            not is_english
            and likeliest(await language_probabilities(resolved.model, restored)) == rule.language
        ):
            return restored
    return sentence


def apply_rule(rule: Rule, sentence: Sequence[Word], keywords: frozenset[str] = frozenset()) -> list[Word]:
    """Respell each word of a sentence that the word list settles. Keywords stay as the user wrote them."""
    text, start, restored = " ".join(word.word for word in sentence).lower(), 0, []
    for word in sentence:
        insertions: list[tuple[int, str]] = []
        for part in _LETTERS.finditer(word.word):
            if part[0].lower() not in keywords:
                full = _full_spelling(rule, part[0], text, start + part.start())
                insertions += [(part.start() + index, letter) for index, letter in _insertions(part[0], full)]
        restored.append(_with_insertions(word, insertions) if insertions else word)
        start += len(word.word) + 1
    return restored


def _full_spelling(rule: Rule, written: str, sentence: str, position: int) -> str:
    """Return the word that `written` stands for, which begins at `position` of the lower-case sentence."""
    full, ratio = _candidates(rule).get(written.lower(), (written, 0.0))
    is_acronym = len(written) > 1 and written.isupper()
    if not ratio or is_acronym or re.compile(rule.short_is_right).match(sentence, position):
        return written
    if ratio >= MIN_FREQUENCY_RATIO or re.compile(rule.full_is_right).match(sentence, position):
        return full
    return written


@cache
def _candidates(rule: Rule) -> dict[str, tuple[str, float]]:
    """Map each short spelling to its commonest full one, and how many times as frequent that is."""
    frequencies = {re.sub("σ$", "ς", word): share for word, share in word_frequencies(rule.language).items()}
    rarest = min(frequencies.values())
    candidates: dict[str, tuple[str, float]] = {}
    for word in sorted(frequencies, key=frequencies.__getitem__):
        short = re.sub(rule.dropped, "", word)
        if short and short != word:
            # Any listed word wins against a spelling that is not listed at all.
            candidates[short] = word, frequencies[word] / frequencies.get(short, rarest / MIN_FREQUENCY_RATIO)
    return candidates


def _insertions(short: str, full: str) -> list[tuple[int, str]]:
    """List the letters of `full` that `short` lacks, each with the index in `short` that it goes before."""
    insertions, index = [], 0
    for letter in full.lower():
        if short[index : index + 1].lower() == letter:
            index += 1
        else:
            insertions.append((index, letter))
    return insertions


def _with_insertions(word: Word, insertions: Sequence[tuple[int, str]]) -> Word:
    """Insert letters into a word and into its tokens, so that the tokens still spell the word."""
    characters = list(word.word)
    for index, letter in reversed(insertions):
        if index and characters[index - 1][-1].isalpha():
            characters[index - 1] += letter
        elif characters[index][0].isupper():
            characters[index] = letter.upper() + characters[index].lower()
        else:
            characters[index] = letter + characters[index]
    remaining = iter(characters)
    tokens = tuple(
        replace(token, text=re.sub(r"\S", lambda old: next(remaining, old[0]), token.text))
        for token in word.tokens
    )
    return replace(word, word="".join(characters), tokens=tokens)


def _keyword_words(resolved: ResolvedRequest) -> frozenset[str]:
    forms = resolved.keywords.forms.values() if resolved.keywords else ()
    return frozenset(
        word for each in forms for form in each for word in _LETTERS.findall(form.written.lower())
    )
