"""Times an attention decoder's tokens, by the frames that its alignment heads attend to."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import full_precision
from portavox_models.accelerator.shapes import bucket
from portavox_models.accelerator.transfer import fetch
from portavox_models.nn.attention_head import AttentionHead, KvCache

MEDIAN_FILTER_FRAMES = 7
# A path also has a step before the first token and one after the last, which take the silence at each end.
EXTRA_STEPS = 2
# The path gives a pause to the token after it. So a token of more than LONG_TOKEN_FRAMES begins at most
# MAX_LEAD_FRAMES before the median of its attention, and lasts MAX_TOKEN_FRAMES at most.
LONG_TOKEN_FRAMES = 12
MAX_LEAD_FRAMES = 2
MAX_TOKEN_FRAMES = 50

PendingTimes = Callable[
    [], tuple[list[int], list[int]]
]  # each token's first frame, and the one past its last


def time_tokens(
    head: AttentionHead, cache: KvCache, row: int, first_position: int, count: int, frames: int
) -> PendingTimes:
    """Start to time `count` tokens within a row's first `frames`, which must be EXTRA_STEPS more or over.

    The decoder predicted the first of them at `first_position`, and has read them all.
    """
    if not count:
        return lambda: ([], [])
    steps = range(first_position - 1, first_position + count + 1)
    weights = _attention_weights(head, cache, row, steps, frames)
    wait_for_tables = fetch(_affinity(weights), weights.mean(0))

    def times() -> tuple[list[int], list[int]]:
        affinity, attention = wait_for_tables()
        bounds = monotonic_path(affinity)
        starts, ends = bounds[1:-1], bounds[2:]
        return list(map(_start_after_pause, attention[1:], starts, ends)), ends

    return times


def attended_frames(
    head: AttentionHead, cache: KvCache, row: int, first_position: int, frames: int, tokens: range
) -> list[int]:
    """Return the frame to which each of a row's `tokens` attended most. The host waits for the device."""
    steps = range(first_position + tokens.start, first_position + tokens.stop)
    [peaks] = fetch(_attention_weights(head, cache, row, steps, frames).mean(0).argmax(1))()
    return list(map(int, peaks))


def monotonic_path(affinity: NDArray[np.float32]) -> list[int]:
    """Divide the frames of [steps, frames] among the steps, in order, and return where each step begins.

    This is dynamic time warping in which every step gets at least one frame.
    """
    steps, frames = affinity.shape
    totals = np.pad(np.nan_to_num(affinity).cumsum(1, dtype=np.float64), ((0, 0), (1, 0)))
    gains = np.empty((steps, frames))  # of beginning a step at a frame, less its own affinity before there
    best = np.full(frames + 1, -np.inf)  # the score of the steps so far, if they end before each frame
    best[0] = 0
    for step in range(steps):
        gains[step] = (best - totals[step])[:-1]
        best[1:] = totals[step, 1:] + np.maximum.accumulate(gains[step])
        best[0] = -np.inf
    bounds = [frames]
    for gain in gains[::-1]:
        bounds.append(int(gain[: bounds[-1]].argmax()))
    return bounds[:0:-1]


def _start_after_pause(attention: NDArray[np.float32], start: int, end: int) -> int:
    if end - start <= LONG_TOKEN_FRAMES:
        return start
    totals = attention[start:end].cumsum()
    median = int(np.argmax(totals >= totals[-1] / 2))
    return max(start, start + median - MAX_LEAD_FRAMES, end - MAX_TOKEN_FRAMES)


def _attention_weights(head: AttentionHead, cache: KvCache, row: int, steps: range, frames: int) -> Tensor:
    """Return the alignment heads' attention, as [heads, steps, frames]."""
    queries, keys = [], []
    for layer, heads in head.alignment_heads.items():
        own = cache[layer]
        assert own.queries is not None
        queries += [own.queries[row, steps.start : steps.stop, n] for n in heads]
        keys += [own.audio[row, 0, n] for n in heads]
    # An accelerator plans a matrix product for each new shape, so there the product includes some padding.
    padding = bucket(len(steps)) - len(steps) if head.placement.fixed_shapes else 0
    with full_precision(keys[0].device):
        scores = F.pad(torch.stack(queries).float(), (0, 0, 0, padding)) @ torch.stack(keys).float().mT
    weights: Tensor = (scores[:, : len(steps), :frames] * keys[0].shape[1] ** -0.5).softmax(2)
    return weights


def _affinity(weights: Tensor) -> Tensor:
    """Return [steps, frames]: how much more each step attends to each frame than the other steps do."""
    deviation, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
    standardized = (weights - mean) / deviation.clamp(min=1e-20)
    padded = F.pad(standardized, (MEDIAN_FILTER_FRAMES // 2,) * 2, "replicate")
    # One head at a time, since the median copies every window.
    return torch.stack([own.unfold(1, MEDIAN_FILTER_FRAMES, 1).median(2).values for own in padded]).mean(0)
