"""Runs of words: long enough to tell a voice by, and short enough that most hold only one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from portavox.pipeline.spans import merge_close
from portavox.pipeline.words import phrases, span_of
from portavox.transcript import Span
from portavox_models.results import Embeddings, Word

PAUSE, BREATH = 0.4, 0.15  # seconds between words
LONGEST, SHORTEST_PART = 1.5, 0.35  # seconds of a run
TAIL = 0.2  # seconds; a model's words end before their sound does
SHORTEST = 0.2  # the least that a run counts for, since a word may have no length


@dataclass(frozen=True, slots=True)
class Run:
    words: Sequence[Word]
    prints: Embeddings = field(repr=False)
    channel: int = 0

    @property
    def seconds(self) -> float:
        return max(span_of(*self.words).seconds, SHORTEST)


def split_runs(sentence: Sequence[Word]) -> list[Sequence[Word]]:
    return [run for phrase in phrases(sentence, PAUSE) for run in _divided(phrase)]


def bounds(runs: Sequence[Sequence[Word]], piece: Span) -> list[tuple[float, ...]]:
    """For each run, where its words start and it ends, in seconds into the piece that holds them."""
    following = [*(run[0].start for run in runs[1:]), piece.end]
    ends = [
        max(run[-1].end, min(run[-1].end + TAIL, limit)) for run, limit in zip(runs, following, strict=True)
    ]
    return [
        tuple(max(time - piece.start, 0) for time in (*(word.start for word in run), end))
        for run, end in zip(runs, ends, strict=True)
    ]


def even_bounds(voice: Sequence[Span]) -> list[tuple[float, float]]:
    """Runs of the usual length, in speech that has no words."""
    edges = (np.linspace(*span, math.ceil(span.seconds / LONGEST) + 1) for span in merge_close(voice, PAUSE))
    return [run for times in edges for run in pairwise(times.tolist())]


def _divided(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """At each breath that has enough speech on both sides, and else into about equal parts."""
    span = span_of(*words)
    parts = math.ceil(span.seconds / LONGEST)
    aim = span.start + span.seconds * (parts // 2) / max(parts, 1)
    cuts = [
        (abs(after.start - aim) - 5 * (after.start - before.end), index)
        for index, (before, after) in enumerate(pairwise(words), 1)
        if min(before.end - span.start, span.end - after.start) >= SHORTEST_PART
        and (parts > 1 or after.start - before.end >= BREATH)
    ]
    if not cuts:
        yield words
        return
    _, cut = min(cuts)
    yield from _divided(words[:cut])
    yield from _divided(words[cut:])
