"""Computes GLU, masking, a depthwise convolution and SiLU in one kernel, with FP32 intermediate values."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from portavox_models.kernels.convolution import GatedConv

TILE_ROWS, TILE_COLUMNS = 16, 128


@triton.jit(do_not_specialize=["count", "frames"], do_not_specialize_on_alignment=["valid"])
def _convolve(
    x: tl.tensor,
    valid: tl.tensor,
    taps: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    frames: tl.tensor,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    LEFT: tl.constexpr,
    SILU: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Convolve one tile of `count` rows, in clips of `frames` rows. Each tap reloads its rows from cache."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    # Weights are loaded as whole tiles too, or each tap's products would be shuffled into their layout.
    columns = tl.broadcast_to(columns, [ROWS, COLUMNS])
    frame, is_channel = rows % frames, columns < CHANNELS
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for tap in range(WIDTH):
        shift = tap - LEFT
        in_clip = (rows < count) & (frame + shift >= 0) & (frame + shift < frames)
        read = tl.where(in_clip, rows + shift, 0)
        if valid is not None:
            in_clip = in_clip & (tl.load(valid + read) != 0)
        pointers = x + read.to(tl.int64) * (2 * CHANNELS) + columns
        value = tl.load(pointers, in_clip & is_channel, 0).to(tl.float32)
        gate = tl.load(pointers + CHANNELS, in_clip & is_channel, 0).to(tl.float32)
        weight = tl.load(taps + tap * CHANNELS + columns, is_channel, 0).to(tl.float32)
        total += value * tl.sigmoid(gate) * weight
    if bias is not None:
        total += tl.load(bias + columns, is_channel, 0).to(tl.float32)
    if SILU:
        total *= tl.sigmoid(total)
    tl.store(out + rows.to(tl.int64) * CHANNELS + columns, total, (rows < count) & is_channel)


def gated_convolution(
    layer: GatedConv, taps: Tensor, bias: Tensor | None, x: Tensor, frames: int, valid: Tensor | None
) -> Tensor:
    """Launch the kernel on packed clips of `frames` rows each. `taps` is [width, channels]."""
    width, channels = taps.shape
    out = taps.new_empty(len(x), channels)
    _convolve[triton.cdiv(len(x), TILE_ROWS), triton.cdiv(channels, TILE_COLUMNS)](
        x.contiguous(),
        None if valid is None else valid.contiguous().view(torch.uint8),
        taps,
        bias,
        out,
        len(x),
        frames,
        CHANNELS=channels,
        WIDTH=width,
        LEFT=layer.left,
        SILU=layer.silu,
        ROWS=TILE_ROWS,
        COLUMNS=TILE_COLUMNS,
        num_warps=4,
        num_stages=1,
    )
    return out
