"""Rewrites a label in the style of the model's own transcript, so that training changes only its words.

Scoring with `style=ignore` does the same for tokens. It also takes "Porta Vox" for "portavox", whereas here
such a spelling is what the model should learn.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from portavox.text import comparable
from portavox_models.results import Word, join_words
from portavox_models.text import verbalising
from portavox_models.text.frequencies import MIN_COMMON_FREQUENCY, frequency
from portavox_models.text.normalising import folded
from portavox_models.text.segmentation import TextWord
from portavox_models.text.word_alignment import match, spoken_words

SENTENCE_ENDS = (".", "?", "!")
_TAG = re.compile(r"\[[^\]]*\]|<[^>]*>")  # such as [noise] or <unk>
_CLOSING_MARKS = ".,;:?!"
_PUNCTUATION = re.compile(r"[.,;:?!](\s|$)")
_NUMBER_OR_SYMBOL = re.compile(r"[\d%&@$€£+]")
_PRONOUN_I = re.compile(r"i(['’]\w+)?\W*")


class Phrase(NamedTuple):
    """Some words of a label, and what the model recognised in their place. Either may be empty."""

    typed: Sequence[TextWord]
    recognized: Sequence[Word]
    is_same: bool  # they differ in style at most
    styled: Sequence[TextWord] = ()  # the typed words, as the model should write them


def restyle(label: str, transcript: Sequence[Word], languages: Sequence[str] = ()) -> list[Phrase]:
    """Pair a label's words with a transcript's. A label with capitals and punctuation keeps its own style."""
    label = _TAG.sub(" ", label)
    typed = spoken_words(label.lower() if label.isupper() else label)
    recognized = [word for word in transcript if verbalising.letters(word.word)]
    matched = match([word.text for word in typed], [word.word for word in recognized], languages)
    phrases = [
        Phrase([typed[i] for i in link.text], [recognized[i] for i in link.transcript], link.same)
        for link, _ in matched.in_order()
    ]
    if not label.isupper() and not label.islower() and _PUNCTUATION.search(label):
        return [phrase._replace(styled=phrase.typed) for phrase in phrases]
    return _in_style_of(join_words(recognized), phrases, languages or ["en"])


def text_of(words: Sequence[TextWord]) -> str:
    return "".join(f" {word.text}" if word.space_before else word.text for word in words).lstrip()


def _in_style_of(transcript: str, phrases: Sequence[Phrase], languages: Sequence[str]) -> list[Phrase]:
    """Give each phrase the transcript's capitals and marks, moved to where the label's sentences begin."""
    has_capitals = not transcript.islower()
    final_marks = _closing_marks(transcript) if transcript else "."
    last_typed = max((index for index, phrase in enumerate(phrases) if phrase.typed), default=0)
    last_recognized = max((index for index, phrase in enumerate(phrases) if phrase.recognized), default=0)
    starts_sentence = recognized_starts_sentence = True
    styled_phrases = []
    for index, phrase in enumerate(phrases):
        words = _spelling(phrase, recognized_starts_sentence, languages)
        texts = [word.text for word in words]
        if phrase.recognized:
            recognized_starts_sentence = phrase.recognized[-1].word.endswith(SENTENCE_ENDS)
        if texts:
            marks = "" if index == last_recognized else _closing_marks(join_words(phrase.recognized))
            if index == last_typed:
                marks = final_marks
            texts[-1] = texts[-1].rstrip(_CLOSING_MARKS) + marks
        for position, text in enumerate(texts):
            if has_capitals and (starts_sentence or ("en" in languages and _PRONOUN_I.fullmatch(text))):
                texts[position] = _capitalised(text)
            starts_sentence = text.endswith(SENTENCE_ENDS)
        styled = [word._replace(text=text) for word, text in zip(words, texts, strict=True)]
        styled_phrases.append(phrase._replace(styled=styled))
    return styled_phrases


def _spelling(phrase: Phrase, starts_sentence: bool, languages: Sequence[str]) -> list[TextWord]:
    """Return a phrase's words, with only those capitals that do not depend on where a sentence starts."""
    typed, recognized = text_of(phrase.typed), join_words(phrase.recognized)
    if not phrase.typed or typed != typed.lower():
        return list(phrase.typed)  # the label's own capitals, as in a name, are kept
    is_spelled_alike = comparable(typed) == comparable(recognized)
    if phrase.is_same and (is_spelled_alike or _NUMBER_OR_SYMBOL.search(typed + recognized)):
        first, *rest = (TextWord(word.word, word.space_before) for word in phrase.recognized)
        if starts_sentence and not any(map(str.isupper, first.text[1:])):
            first = first._replace(text=first.text.lower())
        return [first, *rest]
    first, *rest = phrase.typed
    # A model that mishears a word often guesses a name, so its capital counts only for a rare word.
    is_name = recognized[:1].isupper() and not starts_sentence
    is_name = is_name and frequency(folded(first.text), languages) < MIN_COMMON_FREQUENCY
    return [first._replace(text=_capitalised(first.text)) if is_name else first, *rest]


def _closing_marks(text: str) -> str:
    return text[len(text.rstrip(_CLOSING_MARKS)) :]


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
