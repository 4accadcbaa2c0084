"""Build and merge lists of time spans."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from portavox.transcript import Span


def true_spans(flags: NDArray[np.bool_], step: float) -> list[Span]:
    """Return the spans in which `flags` are true, where each flag stands for `step` seconds."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)) * step
    return [Span(*pair) for pair in edges.reshape(-1, 2).tolist()]


def merge_close(spans: Iterable[Span], gap: float) -> list[Span]:
    """Merge the spans that are less than `gap` seconds apart. They must be in order of time."""
    merged: list[Span] = []
    for span in spans:
        if merged and span.start - merged[-1].end < gap:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged
