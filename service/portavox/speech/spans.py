"""Stretches of time, in seconds."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portavox_models.results import SAMPLE_RATE, Waveform


class Span(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def widened(self, margin: float) -> "Span":
        return Span(self.start - margin, self.end + margin)

    def meets(self, other: "Span") -> bool:
        return self.start <= other.end and other.start <= self.end

    def of(self, waveform: Waveform) -> Waveform:
        return waveform[max(0, round(self.start * SAMPLE_RATE)) : max(0, round(self.end * SAMPLE_RATE))]

    def within(self, other: "Span") -> "Span":
        """What the two share."""
        return Span(max(self.start, other.start), min(self.end, other.end))

    def without(self, others: Iterable["Span"]) -> list["Span"]:
        """What is left around `others`, which come in order."""
        left, start = [], self.start
        for other in others:
            left.append(Span(start, min(other.start, self.end)))
            start = max(start, other.end)
        return [span for span in (*left, Span(start, self.end)) if span.seconds > 0]


def runs(flags: NDArray[np.bool_], step: float) -> list[Span]:
    """Where `flags`, one for every `step` seconds, are true."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)) * step
    return [Span(*pair) for pair in edges.reshape(-1, 2).tolist()]


def joined(spans: Iterable[Span], gap: float) -> list[Span]:
    """Spans in order, made one wherever less than `gap` parts them."""
    found: list[Span] = []
    for span in spans:
        if found and span.start - found[-1].end < gap:
            found[-1] = Span(found[-1].start, max(found[-1].end, span.end))
        else:
            found.append(span)
    return found
