"""Splits timed words into sentences."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from portavox.pacing import paced
from portavox_models.results import Word

MIN_PAUSE_SECONDS = 0.7  # a pause this long between two words ends a sentence
SENTENCE_ENDS = (".", "?", "!", "…", "。", "？", "！")
TITLES = frozenset({"mr.", "mrs.", "ms.", "dr.", "prof.", "st."})  # their full stop ends no sentence


def split_sentences(words: Sequence[Word]) -> Iterator[tuple[Word, ...]]:
    """Yield each sentence. One ends at a pause, at final punctuation, or where an ensemble changes model."""
    first = 0
    for index, (word, following) in enumerate(paced(pairwise(words)), 1):
        is_apart = following.start - word.end >= MIN_PAUSE_SECONDS or word.model != following.model
        if is_apart or _ends_sentence(word.word, following.word):
            yield tuple(words[first:index])
            first = index
    if words:
        yield tuple(words[first:])


def _ends_sentence(word: str, following: str) -> bool:
    return word.endswith(SENTENCE_ENDS) and word.lower() not in TITLES and not following[:1].islower()
