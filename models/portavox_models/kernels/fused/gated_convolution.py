"""GLU, masking, a depthwise convolution and SiLU, in FP32 from the first load to the only store."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from portavox_models.kernels.convolution import GatedConv
from portavox_models.kernels.fused import Twin

ROWS, COLUMNS = 16, 128  # of one program's tile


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
    """`count` rows, in clips of `frames`. Each tap reads its rows anew, from the cache."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    # Weights are loaded as whole tiles too, or each tap's products would be shuffled into their layout.
    columns = tl.broadcast_to(columns, [ROWS, COLUMNS])
    frame, is_channel = rows % frames, columns < CHANNELS
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for tap in range(WIDTH):
        shift = tap - LEFT
        heard = (rows < count) & (frame + shift >= 0) & (frame + shift < frames)
        read = tl.where(heard, rows + shift, 0)
        if valid is not None:
            heard = heard & (tl.load(valid + read) != 0)
        places = x + read.to(tl.int64) * (2 * CHANNELS) + columns
        value = tl.load(places, heard & is_channel, 0).to(tl.float32)
        gate = tl.load(places + CHANNELS, heard & is_channel, 0).to(tl.float32)
        weight = tl.load(taps + tap * CHANNELS + columns, is_channel, 0).to(tl.float32)
        total += value * tl.sigmoid(gate) * weight
    if bias is not None:
        total += tl.load(bias + columns, is_channel, 0).to(tl.float32)
    if SILU:
        total *= tl.sigmoid(total)
    tl.store(out + rows.to(tl.int64) * CHANNELS + columns, total, (rows < count) & is_channel)


class Fused(Twin[GatedConv]):
    def __init__(self, plain: GatedConv):
        super().__init__(plain)
        self.taps = plain.weight.flatten(1).T.contiguous()

    def covers(self, *args: Any) -> bool:
        _, spans, _ = args
        return spans is not None and len(set(spans)) == 1

    def __call__(self, x: Tensor, spans: Sequence[int], valid: Tensor | None) -> Tensor:
        plain, (width, channels) = self.plain, self.taps.shape
        out = self.taps.new_empty(len(x), channels)
        _convolve[triton.cdiv(len(x), ROWS), triton.cdiv(channels, COLUMNS)](
            x.contiguous(),
            None if valid is None else valid.contiguous().view(torch.uint8),
            self.taps,
            plain.bias,
            out,
            len(x),
            spans[0],
            CHANNELS=channels,
            WIDTH=width,
            LEFT=plain.left,
            SILU=plain.activation == "silu",
            ROWS=ROWS,
            COLUMNS=COLUMNS,
            num_warps=4,
            num_stages=1,
        )
        return out
