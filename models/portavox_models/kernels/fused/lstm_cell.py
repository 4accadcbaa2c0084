"""An LSTM's gates and its new state, from one reading of the product before them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from portavox_models.kernels.fused import Twin
from portavox_models.kernels.prediction import LstmCell

BLOCK = 256


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    """Triton's own belongs to each vendor's library."""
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
    places, inside = row * SIZE + columns, columns < SIZE
    own = gates + row * (4 * SIZE) + columns
    write = tl.sigmoid(tl.load(own, inside, 0).to(tl.float32))
    forget = tl.sigmoid(tl.load(own + SIZE, inside, 0).to(tl.float32))
    value = _tanh(tl.load(own + 2 * SIZE, inside, 0).to(tl.float32))
    read = tl.sigmoid(tl.load(own + 3 * SIZE, inside, 0).to(tl.float32))
    kept = forget * tl.load(cell + places, inside, 0).to(tl.float32) + write * value
    tl.store(new_cell + places, kept, inside)
    tl.store(new_hidden + places, read * _tanh(kept), inside)


class Fused(Twin[LstmCell]):
    def __call__(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        batch, size = cell.shape
        new_hidden, new_cell = (cell.new_empty(batch, size, dtype=torch.float32) for _ in range(2))
        _gate[batch, triton.cdiv(size, BLOCK)](
            gates.contiguous(),
            cell.contiguous(),
            new_hidden,
            new_cell,
            SIZE=size,
            BLOCK=BLOCK,
            num_warps=4,
            num_stages=1,
        )
        return new_hidden, new_cell
