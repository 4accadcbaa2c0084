"""Joining the words of consecutive pieces, so that where two overlap no word is lost or doubled."""

import math
from collections import defaultdict

from portavox.formats.sentences import split_sentences
from portavox.pipeline.chunk_transcriber import ChunkResult
from portavox.pipeline.spans import joined
from portavox.pipeline.words import is_same
from portavox.transcript import Segment, Span, TranscriptWarning
from portavox_models.results import SAMPLE_RATE, Word

SAME_START = 0.2  # seconds by which two hearings of one word may differ
ONE_WARNING = 2.0  # seconds between missed stretches


class Stitcher:
    """Takes the hearings of one channel in order, and gives each word once."""

    def __init__(self) -> None:
        self.settled = 0.0  # no word that is still to come starts before this
        self._held: list[Word] = []  # those that the next piece will hear too
        self._overlap_end = 0.0

    def add(self, hearing: ChunkResult) -> list[Word]:
        (start, end), words = hearing.span, list(hearing.words)
        if self._overlap_end > start:
            words = _splice(self._held, words, start, self._overlap_end)
        self.settled, self._overlap_end = hearing.next_start, end
        ready = sum(word.end <= self.settled for word in words) if self.settled < end else len(words)
        self._held = words[ready:]
        if self._held:
            self.settled = min(self.settled, self._held[0].start)
        return words[:ready]


class Segmenter:
    """Makes segments of every channel's words, and holds each until no channel can have an earlier one."""

    def __init__(self) -> None:
        self._stitchers: defaultdict[int | None, Stitcher] = defaultdict(Stitcher)
        self._held: list[Segment] = []

    def split(self, hearing: ChunkResult, channel: int | None) -> list[Segment]:
        """`channel` is None where the channels were mixed."""
        sentences = split_sentences(self._stitchers[channel].add(hearing))
        return [Segment(words, round(hearing.span.start * SAMPLE_RATE), channel) for words in sentences]

    def order(self, segments: list[Segment], channels: int = 0, before: float = math.inf) -> list[Segment]:
        """Those whose turn has come, while `channels` are still heard apart. None starts after `before`."""
        self._held += segments
        if any(segment.channel is not None for segment in self._held):
            self._held.sort(key=lambda segment: segment.start)
        settled = min([before, *(self._stitchers[other].settled for other in range(channels))])
        count = sum(segment.start < settled for segment in self._held)
        ready, self._held = self._held[:count], self._held[count:]
        return ready


def missed_speech(missed: list[Span]) -> tuple[TranscriptWarning, ...]:
    message = "There is a voice from {:.1f} to {:.1f} s, but the model gave no words for it."
    return tuple(
        TranscriptWarning("missed_speech", message.format(*span), *span)
        for span in joined(sorted(missed), ONE_WARNING)
    )


def _splice(before: list[Word], after: list[Word], start: float, end: float) -> list[Word]:
    """Change from one hearing to the other near the middle of their overlap, where both had context."""
    middle, reach = (start + end) / 2, (end - start) / 4
    agreed = [
        (abs(old.start - middle) + 4 * abs(old.start - new.start), i, j)
        for i, old in enumerate(before)
        for j, new in enumerate(after)
        if abs(old.start - middle) < reach and is_same(old, new, SAME_START)
    ]
    if agreed:
        _, i, j = min(agreed)
        return before[:i] + after[j:]
    kept = [word for word in before if word.start < middle]
    resume = max(middle - reach, kept[-1].end if kept else start)
    return kept + [word for word in after if (word.start + word.end) / 2 > resume]
