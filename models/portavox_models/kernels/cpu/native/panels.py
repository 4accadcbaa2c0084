"""Packs weights for the native matrix products. A panel holds a few dozen outputs, input by input."""

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator import huge_pages
from portavox_models.accelerator.native import Library, Struct
from portavox_models.kernels.activations import Activation
from portavox_models.kernels.cpu import native


class Panels:
    """Computes activation(x @ weight.T + bias) as FP32. A row's result is bit-identical in any batch."""

    panels: Tensor  # the packed weights, as 32-bit words
    struct: Struct  # the C code's `struct linear`

    def __init__(self, library: Library, weight: Tensor, bias: Tensor | None, activation: Activation | None):
        self.library = library
        self.outputs, self.inputs = weight.shape[-2:]
        self.padding = -self.outputs % library.columns  # outputs that fill up the last panel
        self.bias = None if bias is None else F.pad(bias.float(), (0, self.padding))
        self.activation_code = native.ACTIVATIONS[activation]

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.inputs:
            raise RuntimeError(f"A layer of {self.inputs} inputs was given {x.shape[-1]}.")
        out = torch.empty((*x.shape[:-1], self.outputs), dtype=torch.float32)
        if rows := out.numel() // self.outputs:
            self._multiply(x, out, rows)
        return out

    def _multiply(self, x: Tensor, out: Tensor, rows: int) -> None:
        raise NotImplementedError

    def _describe(
        self,
        format_code: int,
        smoothing: Tensor | None = None,
        scales: Tensor | None = None,
        sums: Tensor | None = None,
    ) -> Struct:
        return Struct(
            format=format_code,
            matrices=len(self.panels),
            inputs=self.inputs,
            outputs=self.outputs,
            activation=self.activation_code,
            panels=self.panels,
            bias=self.bias,
            smoothing=smoothing,
            scales=scales,
            sums=sums,
        )


class FloatPanels(Panels):
    """Packs `weight`, [matrices, outputs, inputs] in FP32 or BF16. The matrices share the rows equally."""

    def __init__(
        self,
        library: Library,
        weight: Tensor,
        bias: Tensor | None = None,
        activation: Activation | None = None,
    ):
        super().__init__(library, weight, bias, activation)
        self.dtype = weight.dtype
        lanes = F.pad(self._lanes(weight), (0, 0, 0, self.padding)).flatten().view(torch.int32)
        panel_count = (self.outputs + self.padding) // library.columns
        panels = lanes.view(len(weight), panel_count, library.columns, -1).mT
        self.panels = huge_pages.empty(panels.shape, torch.int32).copy_(panels)
        self.struct = self._describe(native.FORMATS[self.dtype])

    def _lanes(self, x: Tensor) -> Tensor:
        """Convert `x` to the weight's type, and pad each row to a whole number of 32-bit words."""
        if self.dtype == torch.bfloat16 and self.inputs % 2:
            x = F.pad(x, (0, 1))
        return x.to(self.dtype).contiguous()

    def _multiply(self, x: Tensor, out: Tensor, rows: int) -> None:
        self.library("float_product", self.struct, self._lanes(x), out, rows // len(self.panels))


class Int8Panels(Panels):
    """Packs a weight in INT8. Each input is multiplied by its `smoothing` factor, and its weights divided.

    Only a spectral convolution may give several matrices, as [matrices, outputs, inputs].
    """

    def __init__(
        self,
        library: Library,
        weight: Tensor,
        bias: Tensor | None,
        activation: Activation | None,
        smoothing: Tensor,
    ):
        super().__init__(library, weight, bias, activation)
        smoothing = native.contiguous_fp32(smoothing)
        matrices, panel_count = weight.shape[:-2].numel(), (self.outputs + self.padding) // library.columns
        depth = (self.inputs + 3) // 4  # four weights to a word
        self.panels = huge_pages.empty((matrices, panel_count, depth, library.columns), torch.int32)
        if self.padding:
            weight = F.pad(weight, (0, 0, 0, self.padding))
        weight = native.contiguous_fp32(weight).view(-1, self.inputs)
        scales = torch.empty(len(weight), dtype=torch.float32)
        sums = torch.empty(len(weight), dtype=torch.int32)
        library("quantize_weights", weight, 1 / smoothing, *weight.shape, self.panels, scales, sums)
        self.struct = self._describe(native.INT8_FORMAT, smoothing, scales, sums)

    def _multiply(self, x: Tensor, out: Tensor, rows: int) -> None:
        self.library("int8_product", self.struct, native.contiguous_fp32(x), out, rows)
