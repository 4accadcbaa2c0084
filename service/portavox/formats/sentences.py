"""Split timed words into sentences."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from portavox.pacing import paced
from portavox_models.results import Word

SEGMENT_PAUSE = 0.7  # seconds between words
SENTENCE_ENDS = (".", "?", "!", "…", "。", "？", "！")
TITLES = frozenset({"mr.", "mrs.", "ms.", "dr.", "prof.", "st."})


def split_sentences(words: Sequence[Word]) -> Iterator[tuple[Word, ...]]:
    """Break at a pause, at a full stop if the model writes them, and where another model takes over."""
    first = 0
    for index, (word, following) in enumerate(paced(pairwise(words)), 1):
        is_apart = following.start - word.end >= SEGMENT_PAUSE or word.model != following.model
        if is_apart or _ends_sentence(word.word, following.word):
            yield tuple(words[first:index])
            first = index
    if words:
        yield tuple(words[first:])


def _ends_sentence(word: str, following: str) -> bool:
    return word.endswith(SENTENCE_ENDS) and word.lower() not in TITLES and not following[:1].islower()
