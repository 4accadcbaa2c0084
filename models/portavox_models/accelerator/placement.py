"""Describes where a model runs, in which number format, and which back ends it may use."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Literal

import torch

from portavox_models.accelerator.native import Library
from portavox_models.accelerator.triton import TritonSwitch

Precision = Literal["fp32", "bf16", "fp16", "int8"]
Convolution = Literal["auto", "direct", "spectral"]
Kind = Literal["convolution", "depthwise_convolution", "linear", "normalization", "attention", "prediction"]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Placement:
    """The target for which kernels are optimised. The default is FP32 on the CPU."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    int8: bool = False  # quantise the layers that tolerate it, and run the rest in `precision`
    in_fp32: frozenset[Kind] = frozenset()  # kinds of operation that failed their start-up check
    convolution: Convolution = "auto"
    fixed_shapes: bool = False  # tensor shapes may depend on the padded batch only, never on clip lengths
    native: Library | None = None  # the compiled kernels, on a CPU that has them
    triton: TritonSwitch | None = None  # the Triton kernels that won their trials

    @property
    def dtype(self) -> torch.dtype:
        """The type of the activations that pass between kernels."""
        return _DTYPES[self.precision]

    @property
    def native_matmul(self) -> Library | None:
        """The compiled kernels, if they also do the matrix products."""
        return self.native if self.native and self.native.does_matmul else None

    def as_fp32(self) -> "Placement":
        """Return the same placement in FP32, without quantisation."""
        return replace(self, precision="fp32", int8=False)

    def dtype_of(self, kind: Kind) -> torch.dtype:
        """Return the type in which one kind of operation computes."""
        return torch.float32 if kind in self.in_fp32 else self.dtype

    def precision_of(self, kind: Kind) -> str:
        return "fp32" if kind in self.in_fp32 else self.precision

    def autocast(self) -> torch.autocast:
        half = self.precision != "fp32"
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Suspend autocast, so that FP32 operands give an FP32 result."""
    # Entering the context costs as much as a small operator, so it is skipped where autocast is off.
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()
