"""Computes a residual sum and its LayerNorm in one pass over each row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from portavox_models.kernels.norm import LayerNorm


@triton.jit
def _add_and_normalize(
    x: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    summed: tl.tensor,
    normalized: tl.tensor,
    step: tl.tensor,
    eps: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    columns = tl.arange(0, triton.next_power_of_2(DIM))
    offsets, inside = tl.program_id(0).to(tl.int64) * DIM + columns, columns < DIM
    row = tl.load(x + offsets, inside, 0).to(tl.float32)
    row += step * tl.load(update + offsets, inside, 0).to(tl.float32)
    tl.store(summed + offsets, row, inside)
    row = tl.where(inside, row - tl.sum(row) / DIM, 0)
    row *= tl.rsqrt(tl.sum(row * row) / DIM + eps)
    gain, shift = tl.load(weight + columns, inside), tl.load(bias + columns, inside)
    tl.store(normalized + offsets, row * gain.to(tl.float32) + shift.to(tl.float32), inside)


def residual_norm(norm: LayerNorm, step: float, x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
    """Launch the kernel. `ResidualNorm.forward` describes the arguments and results."""
    rows, dim = x.shape
    summed = x.new_empty(rows, dim, dtype=torch.promote_types(x.dtype, update.dtype))
    normalized = norm.weight.new_empty(rows, dim)
    _add_and_normalize[(rows,)](
        x.contiguous(),
        update.contiguous(),
        norm.weight,
        norm.bias,
        summed,
        normalized,
        step,
        norm.eps,
        DIM=dim,
        num_warps=2,
    )
    return summed, normalized
