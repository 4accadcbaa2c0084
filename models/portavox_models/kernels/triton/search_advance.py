"""Advances the greedy search by one step. One program walks each clip's window, using `Advance`'s tables."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from portavox_models.kernels.transducer import MAX_WINDOW_FRAMES, Advance


@triton.jit(
    do_not_specialize=["batch", "window"],
    do_not_specialize_on_alignment=["time", "symbols", "token", "lengths"],
)
def _advance(
    labels: tl.tensor,
    logprobs: tl.tensor,
    durations: tl.tensor,
    time: tl.tensor,
    symbols: tl.tensor,
    token: tl.tensor,
    lengths: tl.tensor,
    kinds: tl.tensor,
    skips: tl.tensor,
    moves: tl.tensor,
    integers: tl.tensor,
    emitted: tl.tensor,
    logprob: tl.tensor,
    batch: tl.tensor,
    window: tl.tensor,
    MAX_WINDOW: tl.constexpr,
    KINDS: tl.constexpr,
    DURATIONS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    first, offset = row * window, row * 0
    label, duration = tl.load(labels + first), tl.load(durations + first)
    kind = tl.load(kinds + label)
    for _ in tl.static_range(MAX_WINDOW - 1):
        offset += tl.load(skips + ((window - 1 - offset) * KINDS + kind) * DURATIONS + duration)
        label, duration = tl.load(labels + first + offset), tl.load(durations + first + offset)
        kind = tl.load(kinds + label)
    move = (
        moves + (((tl.load(symbols + row) * MAX_WINDOW + offset) * KINDS + kind) * DURATIONS + duration) * 2
    )

    out = integers + row
    tl.store(out, tl.minimum(tl.load(time + row) + tl.load(move), tl.load(lengths + row)))
    tl.store(out + batch, tl.load(move + 1))
    tl.store(out + 2 * batch, tl.where(kind == 0, label, tl.load(token + row)))
    tl.store(out + 3 * batch, label)
    tl.store(out + 4 * batch, offset)
    tl.store(out + 5 * batch, duration)
    tl.store(emitted + row, (kind == 0).to(tl.uint8))
    tl.store(logprob + row, tl.load(logprobs + first + offset))


def search_advance(layer: Advance, labels: Tensor, logprobs: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    """Launch the kernel. `Advance.forward` describes the arguments and results."""
    batch, window = labels.shape
    integers, logprob = labels.new_empty(6, batch), logprobs.new_empty(batch)
    emitted = labels.new_empty(batch, dtype=torch.uint8)
    _advance[(batch,)](
        *(tensor.contiguous() for tensor in (labels, logprobs, *rest, layer.kinds, layer.skips, layer.moves)),
        integers,
        emitted,
        logprob,
        batch,
        window,
        MAX_WINDOW=MAX_WINDOW_FRAMES,
        KINDS=layer.skips.shape[1],
        DURATIONS=layer.skips.shape[2],
        num_warps=1,
        num_stages=1,
    )
    time, symbols, token, *found = integers
    return time, symbols, token, emitted.view(torch.bool), *found, logprob
