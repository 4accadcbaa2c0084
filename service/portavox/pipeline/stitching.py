"""Join the words of consecutive chunks, so that no word is lost or doubled where two chunks overlap."""

import math
from collections import defaultdict
from collections.abc import Sequence

from portavox.formats.sentences import split_sentences
from portavox.pipeline.chunking import ChunkResult
from portavox.pipeline.spans import merge_close
from portavox.pipeline.words import MAX_START_DIFFERENCE_SECONDS, is_same, midpoint
from portavox.transcript import Segment, Span, TranscriptWarning
from portavox_models.results import SAMPLE_RATE, Word

START_DIFFERENCE_WEIGHT = 4  # in choosing where to splice, against the distance from the overlap's middle
MIN_WARNING_GAP_SECONDS = 2.0  # missed speech that is closer together gets one warning


class Stitcher:
    """Takes the chunk results of one channel in order, and returns each word once."""

    def __init__(self) -> None:
        self.final_until = 0.0  # no word that is still to come starts before this time
        self._held: list[Word] = []  # words in the overlap, which the next chunk will transcribe too
        self._overlap_end = 0.0

    def add(self, result: ChunkResult) -> list[Word]:
        """Add the next chunk's result, and return the words that have become final."""
        words = list(result.words)
        if self._overlap_end > result.span.start:
            words = _splice(self._held, words, Span(result.span.start, self._overlap_end))
        self.final_until = result.next_start
        self._overlap_end = result.span.end
        count = len(words)
        if result.next_start < result.span.end:
            count = sum(word.end <= result.next_start for word in words)
        self._held = words[count:]
        if self._held:
            self.final_until = min(self.final_until, self._held[0].start)
        return words[:count]


class Segmenter:
    """Groups each channel's words into segments, and releases the segments of all channels in order."""

    def __init__(self) -> None:
        self._stitchers: defaultdict[int | None, Stitcher] = defaultdict(Stitcher)
        self._held: list[Segment] = []

    def split(self, result: ChunkResult, channel: int | None) -> list[Segment]:
        """Return the segments that a chunk completes. `channel` is None where the channels were mixed."""
        sentences = split_sentences(self._stitchers[channel].add(result))
        return [Segment(words, round(result.span.start * SAMPLE_RATE), channel) for words in sentences]

    def release(
        self, segments: list[Segment], open_channels: int = 0, before: float = math.inf
    ) -> list[Segment]:
        """Add segments, and return those that start before `before` and before any still to come.

        `open_channels` is the number of separate channels that can still bring segments.
        """
        self._held += segments
        if any(segment.channel is not None for segment in self._held):
            self._held.sort(key=lambda segment: segment.start)
        until = min([before, *(self._stitchers[channel].final_until for channel in range(open_channels))])
        count = sum(segment.start < until for segment in self._held)
        ready, self._held = self._held[:count], self._held[count:]
        return ready


def missed_speech_warnings(missed: Sequence[Span]) -> tuple[TranscriptWarning, ...]:
    """Return a warning for each stretch of speech that got no words."""
    message = "There is a voice from {:.1f} to {:.1f} s, but the model gave no words for it."
    return tuple(
        TranscriptWarning("missed_speech", message.format(*span), *span)
        for span in merge_close(sorted(missed), MIN_WARNING_GAP_SECONDS)
    )


def _splice(before: list[Word], after: list[Word], overlap: Span) -> list[Word]:
    """Switch from one chunk's words to the next's near the middle of the overlap, where both had context."""
    middle = (overlap.start + overlap.end) / 2
    max_distance = overlap.seconds / 4
    agreements = [
        (abs(old.start - middle) + START_DIFFERENCE_WEIGHT * abs(old.start - new.start), i, j)
        for i, old in enumerate(before)
        for j, new in enumerate(after)
        if abs(old.start - middle) < max_distance and is_same(old, new, MAX_START_DIFFERENCE_SECONDS)
    ]
    if agreements:
        _, i, j = min(agreements)
        return before[:i] + after[j:]
    kept = [word for word in before if word.start < middle]
    resume = max(middle - max_distance, kept[-1].end if kept else overlap.start)
    return kept + [word for word in after if midpoint(word) > resume]
