"""Stretches of time, in seconds."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from portavox.transcript import Span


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
