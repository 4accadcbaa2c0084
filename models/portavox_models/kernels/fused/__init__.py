"""Triton kernels, one source for AMD and NVIDIA. Each does in one launch what its plain version does in many.

Only this file can be imported without Triton. Sizes that vary with the batch are never specialised on, and
launch parameters are fixed, so that a request neither compiles nor tunes anything.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, TypeVar

from portavox_models.accelerator.faults import is_out_of_memory
from portavox_models.accelerator.report import KernelChoice
from portavox_models.kernels.advance import Advance
from portavox_models.kernels.attention import RelativeAttention
from portavox_models.kernels.base import Kernel
from portavox_models.kernels.convolution import GatedConv
from portavox_models.kernels.joint import BestLabel
from portavox_models.kernels.norm import ResidualNorm
from portavox_models.kernels.prediction import LstmCell

# Each name is that of a module here, and of the operation in reports.
OPERATIONS: dict[type, str] = {
    RelativeAttention: "relative_attention",
    GatedConv: "gated_convolution",
    ResidualNorm: "residual_norm",
    BestLabel: "best_label",
    LstmCell: "lstm_cell",
    Advance: "search_advance",
}

Plain = TypeVar("Plain", bound=Kernel)


class Twin(Generic[Plain]):
    """Takes its weights from a placed plain kernel, and the same arguments, none of which it changes."""

    __call__: Callable[..., Any]

    def __init__(self, plain: Plain):
        self.plain = plain

    def covers(self, *args: Any) -> bool:
        return True


def twin_of(plain: Kernel) -> Twin[Any]:
    twin: Twin[Any] = import_module(f"{__name__}.{OPERATIONS[type(plain)]}").Fused(plain)
    return twin


class Guarded(Kernel):
    """Runs the twin while `choice` says so, and else the plain kernel. `give_up` must change the choice."""

    def __init__(self, plain: Kernel, choice: KernelChoice, give_up: Callable[[Exception], None]):
        super().__init__()
        self.plain, self.choice, self.give_up = plain, choice, give_up
        self.kind, self.dtype = plain.kind, plain.dtype
        self.twin: Twin[Any] | None = None

    def forward(self, *args: Any) -> Any:
        if self.choice.running == "triton":
            try:
                self.twin = self.twin or twin_of(self.plain)
                if self.twin.covers(*args):
                    return self.twin(*args)
            except Exception as error:  # Triton's importer, compiler and launcher share no narrower type
                if is_out_of_memory(error):
                    raise
                self.give_up(error)
        return self.plain.forward(*args)
