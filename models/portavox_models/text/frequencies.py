"""Word frequencies from wordfreq, and the unusual words of a prompt.

Only wordfreq's small lists are used. They hold the words that occur at least once in a million.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata

from portavox_models.text.normalising import WORD, folded

MIN_COMMON_FREQUENCY = 1e-5  # a rarer word counts as unusual
MIN_COMMON_NAME_FREQUENCY = 1e-4  # the same, for a capitalised word in the middle of a sentence
MAX_WORD_CHARACTERS = 40
# The surprise of a word that is too rare to be listed grows with its length.
UNLISTED_SURPRISE_NATS = 11.5
UNLISTED_SURPRISE_NATS_PER_LETTER = 0.6
MAX_SURPRISE_NATS = 16.0  # of a word or a whole phrase

_WORDFREQ_CODES = {"hr": "sh", "no": "nb"}  # languages that wordfreq lists under another code
# A word, or a technical term such as ".NET" or "read-only".
_TERM = re.compile(rf"(?:(?<!\S)\.)?{WORD.pattern}(?:[-./_]{WORD.pattern})*")


def wordfreq_version() -> str:
    """Return wordfreq's version, for the keys of caches that are derived from its lists."""
    return metadata.version("wordfreq")


def frequency_bands(language: str) -> list[list[str]] | None:
    """Return a language's case-folded words in bands, or None if wordfreq does not list the language.

    Every word of band `i` has the frequency `10 ** (-i / 100)`. Each call reads the list again.
    """
    import wordfreq  # it takes a quarter of a second to import, and many programs never need it

    path = wordfreq.available_languages("small").get(_WORDFREQ_CODES.get(language, language))
    return wordfreq.read_cBpack(path) if path else None


@cache
def word_frequencies(language: str) -> dict[str, float]:
    """Return each listed word of a language with its share of all words."""
    return _frequencies_from(0, language)


def frequency(word: str, languages: Iterable[str]) -> float:
    """Return a case-folded word's highest frequency in any of the languages, or 0 if none lists it."""
    return max((word_frequencies(language).get(word, 0.0) for language in languages), default=0.0)


def surprise(text: str, languages: Sequence[str]) -> float:
    """Return the negative log-probability of a text's words under a unigram model, in nats."""
    nats = 0.0
    for word in WORD.findall(folded(text)):
        if share := frequency(word, languages):
            nats -= math.log(share)
        else:
            nats += UNLISTED_SURPRISE_NATS + UNLISTED_SURPRISE_NATS_PER_LETTER * len(word)
    return min(nats, MAX_SURPRISE_NATS)


def unusual_words(prompt: str, languages: Sequence[str], other_languages: Sequence[str]) -> list[str]:
    """Return the names and jargon in a prompt, each once.

    The prompt is probably in one of `languages`. Words that are common in `other_languages` are left out too.
    """
    common_elsewhere = _common_words(tuple(other_languages))
    if _is_prose_in_capitals(prompt, languages):
        prompt = prompt.lower()
    found = []
    previous_end = 0
    for match in _TERM.finditer(prompt):
        starts_sentence = not previous_end or re.search(r"[.?!\n]", prompt[previous_end : match.start()])
        previous_end = match.end()
        term = re.sub("['’]s$", "", match[0])
        if not (any(map(str.isalpha, term)) and 1 < len(term) <= MAX_WORD_CHARACTERS):
            continue
        # "well-known" and "l'eau" are as common as their rarest part.
        parts = re.split("[-/]|(?<=^[cdjlmnst])'", folded(term))
        share = min(max(frequency(part, languages), common_elsewhere.get(part, 0.0)) for part in parts)
        is_name = term[1:] != term[1:].lower() or (term[0].isupper() and not starts_sentence)
        if share < (MIN_COMMON_NAME_FREQUENCY if is_name else MIN_COMMON_FREQUENCY):
            # A listed word that is no name may have a capital only because it starts a sentence.
            found.append(term.lower() if share and not is_name else term)
    return list(dict.fromkeys(found))


def _is_prose_in_capitals(text: str, languages: Sequence[str]) -> bool:
    """Return whether a text is ordinary prose typed in capitals, as opposed to a list of acronyms."""
    words = WORD.findall(folded(text)) if text.isupper() else []
    common = [word for word in words if frequency(word, languages) >= MIN_COMMON_FREQUENCY]
    return len(common) > len(words) / 2


@cache
def _common_words(languages: tuple[str, ...]) -> dict[str, float]:
    """Merge the common words of several languages. The whole lists of 25 languages would take 100 MB."""
    merged: dict[str, float] = {}
    for language in languages:
        for word, share in _frequencies_from(MIN_COMMON_FREQUENCY, language).items():
            merged[word] = max(share, merged.get(word, 0))
    return merged


def _frequencies_from(min_frequency: float, language: str) -> dict[str, float]:
    frequencies: dict[str, float] = {}
    for index, words in enumerate(frequency_bands(language) or ()):
        share = 10 ** (-index / 100)
        if share >= min_frequency:
            frequencies |= dict.fromkeys(words, share)
    return frequencies
