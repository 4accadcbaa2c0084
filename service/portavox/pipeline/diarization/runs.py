"""Segmentation for diarization: divide speech into runs of words, each of which gets a speaker embedding.

A run is long enough to identify a speaker, and short enough that it seldom holds two.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from portavox.pipeline.spans import merge_close
from portavox.pipeline.words import phrases, span_of
from portavox.transcript import Span
from portavox_models.results import Embeddings, Word

MIN_PAUSE_SECONDS = 0.4  # a gap between words that always ends a run
MIN_BREATH_SECONDS = 0.15  # a gap that ends a run if there is enough speech on both sides
MAX_RUN_SECONDS = 1.5
MIN_SPLIT_PART_SECONDS = 0.35  # splitting a run leaves at least this much on each side
GAP_PREFERENCE = 5  # a split moves up to this many times a gap's length from its target, to fall in the gap
END_PADDING_SECONDS = 0.2  # embedded after a run's last word, because models end words before their sound
MIN_RUN_SECONDS = 0.2  # a shorter run counts as this long, because a word may have no duration


@dataclass(frozen=True, slots=True)
class Run:
    """A few consecutive words and their speaker embeddings."""

    words: Sequence[Word]
    embeddings: Embeddings = field(
        repr=False
    )  # [1 + words, dim]: that of the whole run, then one for each word
    channel: int = 0

    @property
    def seconds(self) -> float:
        return max(span_of(*self.words).seconds, MIN_RUN_SECONDS)


def split_runs(sentence: Sequence[Word]) -> list[Sequence[Word]]:
    """Divide a sentence into runs."""
    return [run for phrase in phrases(sentence, MIN_PAUSE_SECONDS) for run in _split_phrase(phrase)]


def word_boundaries(runs: Sequence[Sequence[Word]], chunk: Span) -> list[tuple[float, ...]]:
    """Return for each run the starts of its words and then its end, in seconds from the chunk's start."""
    next_starts = [*(run[0].start for run in runs[1:]), chunk.end]
    boundaries = []
    for run, next_start in zip(runs, next_starts, strict=True):
        padded_end = min(run[-1].end + END_PADDING_SECONDS, next_start)
        times = [*(word.start for word in run), max(run[-1].end, padded_end)]
        boundaries.append(tuple(max(time - chunk.start, 0) for time in times))
    return boundaries


def even_boundaries(speech: Sequence[Span]) -> list[tuple[float, float]]:
    """Return the starts and ends of runs of equal length, for speech that has not been transcribed."""
    runs: list[tuple[float, float]] = []
    for span in merge_close(speech, MIN_PAUSE_SECONDS):
        parts = math.ceil(span.seconds / MAX_RUN_SECONDS)
        runs += pairwise(np.linspace(span.start, span.end, parts + 1).tolist())
    return runs


def _split_phrase(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Split a phrase at its breaths, and wherever else is needed to get short runs of about equal length."""
    span = span_of(*words)
    parts = math.ceil(span.seconds / MAX_RUN_SECONDS)
    target = span.start + span.seconds * (parts // 2) / max(parts, 1)
    candidates = []  # the cost of each possible split, and the index of the word after it
    for index, (before, after) in enumerate(pairwise(words), 1):
        gap = after.start - before.end
        shorter_side = min(before.end - span.start, span.end - after.start)
        if shorter_side >= MIN_SPLIT_PART_SECONDS and (parts > 1 or gap >= MIN_BREATH_SECONDS):
            candidates.append((abs(after.start - target) - GAP_PREFERENCE * gap, index))
    if not candidates:
        yield words
        return
    _, split = min(candidates)
    yield from _split_phrase(words[:split])
    yield from _split_phrase(words[split:])
