"""Applies an LSTM's four gates and computes its new state in one kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_COLUMNS = 256


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    """Compute tanh from the sigmoid, because Triton's pointers tanh is in vendor-specific libraries."""
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit(do_not_specialize_on_alignment=["cell"])
def _gate(
    gates: tl.tensor,
    cell: tl.tensor,
    new_hidden: tl.tensor,
    new_cell: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offsets, inside = row * SIZE + columns, columns < SIZE
    pointers = gates + row * (4 * SIZE) + columns
    input_gate = tl.sigmoid(tl.load(pointers, inside, 0).to(tl.float32))
    forget_gate = tl.sigmoid(tl.load(pointers + SIZE, inside, 0).to(tl.float32))
    candidate = _tanh(tl.load(pointers + 2 * SIZE, inside, 0).to(tl.float32))
    output_gate = tl.sigmoid(tl.load(pointers + 3 * SIZE, inside, 0).to(tl.float32))
    state = forget_gate * tl.load(cell + offsets, inside, 0).to(tl.float32) + input_gate * candidate
    tl.store(new_cell + offsets, state, inside)
    tl.store(new_hidden + offsets, output_gate * _tanh(state), inside)


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Launch the kernel. `LstmCell.forward` describes the arguments and results."""
    batch, size = cell.shape
    new_hidden, new_cell = (cell.new_empty(batch, size, dtype=torch.float32) for _ in range(2))
    _gate[batch, triton.cdiv(size, BLOCK_COLUMNS)](
        gates.contiguous(),
        cell.contiguous(),
        new_hidden,
        new_cell,
        SIZE=size,
        BLOCK=BLOCK_COLUMNS,
        num_warps=4,
        num_stages=1,
    )
    return new_hidden, new_cell
