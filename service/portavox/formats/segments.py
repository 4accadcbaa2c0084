"""Words in groups of about a sentence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from portavox.pacing import paced
from portavox.text import printable_name
from portavox_models.results import Token, Word

UNDETERMINED = "und"  # ISO 639's code for a language that is not known
SEGMENT_PAUSE = 0.7  # seconds between words
SENTENCE_ENDS = (".", "?", "!", "…", "。", "？", "！")
TITLES = frozenset({"mr.", "mrs.", "ms.", "dr.", "prof.", "st."})


@dataclass(frozen=True, slots=True)
class Segment:
    words: tuple[Word, ...]  # at least one
    offset: int = 0  # the first sample of the piece that completed it
    channel: int | None = None  # None where the channels were mixed
    language: str = UNDETERMINED

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    @property
    def speaker(self) -> str | None:
        """All of its words have the same."""
        return self.words[0].speaker

    @property
    def model(self) -> str | None:
        """The one that an ensemble chose for it."""
        return self.words[0].model

    @property
    def label(self) -> str:
        """Who speaks, as a reader is shown it: "Speaker A", a name, "Channel 0", both, or nothing."""
        speaker = printable_name(self.speaker) if self.speaker else ""
        speaker = f"Speaker {speaker}" if re.fullmatch("A?[A-Z]", speaker) else speaker
        return ", ".join(filter(None, ["" if self.channel is None else f"Channel {self.channel}", speaker]))

    @property
    def tokens(self) -> list[Token]:
        return [token for word in self.words for token in word.tokens]

    def text_after(self, previous: "Segment | None") -> str:
        """The text as it continues the transcript: each turn of a call has a line of its own."""
        if previous is None:
            return self.text
        return (" " if previous.label == self.label else "\n") + self.text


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
