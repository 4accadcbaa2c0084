"""INT8 quantisation of linear layers: what all back ends share, and a kernel that runs on any device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.activations import activate
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import OptimisedKernel, copy_optional, implements

MAX_INT8_WEIGHT = 127
CACHED_WEIGHT_ROWS = 64  # a slice of a weight matrix that stays in the CPU's cache


class QuantizedWeight(NamedTuple):
    integers: Tensor  # [outputs, inputs] in INT8
    scales: Tensor  # [outputs]
    smoothing: Tensor | None  # [inputs]: the factors by which the layer's input must be multiplied


def may_quantize(layer: Linear, placement: Placement) -> bool:
    """Return whether INT8 was requested and this layer tolerates it."""
    return placement.int8 and not layer.sensitive and layer.kind not in placement.in_fp32


def quantize_weight(layer: Linear, max_weight: int) -> QuantizedWeight:
    """Quantise a layer's weight to integers within ±`max_weight`, with one scale for each output."""
    weight: Tensor = layer.weight
    smoothing = None
    if layer.magnitudes is not None:
        smoothing = smoothing_factors(weight, layer.magnitudes)
        weight = weight / smoothing
    scales = row_peaks(weight) / max_weight
    integers = round_to_bytes(weight / scales, zero_point=0).view(torch.int8)
    return QuantizedWeight(integers, scales[:, 0], smoothing)


def smoothing_factors(weight: Tensor, magnitudes: Tensor) -> Tensor:
    """Return factors that move half of each input's excess size into its weights (SmoothQuant; Xiao, 2023).

    A few inputs are tens of times larger than the rest, which would leave the rest only a few INT8 levels.
    """
    squares = torch.stack([rows.square().sum(0) for rows in weight.split(CACHED_WEIGHT_ROWS)])
    weight_norms = squares.sum(0).sqrt()
    factors = (_away_from_zero(weight_norms) / _away_from_zero(magnitudes)).sqrt()
    return (factors / factors.median()).bfloat16().float()  # rounded, to be exact in every precision


def row_peaks(x: Tensor) -> Tensor:
    """Return each row's largest magnitude. It compares bits as integers, which sort alike and are faster."""
    bits = x.abs().view(torch.int32 if x.dtype == torch.float32 else torch.int16)
    return bits.amax(-1, keepdim=True).view(x.dtype).float().clamp_(min=1e-20)


def round_to_bytes(x: Tensor, zero_point: int) -> Tensor:
    """Return round(x) + zero_point as bytes, overwriting `x`. It costs a third of a conversion from float.

    FP32 numbers near 1.5 * 2**23 are whole numbers, so the lowest byte of the sum is the rounded value.
    """
    return x.add_(1.5 * 2**23 + zero_point).view(torch.int32).byte()


def _away_from_zero(sizes: Tensor) -> Tensor:
    return sizes + sizes.mean() / 64 + 1e-20


@implements(Linear, backend="torch")
class WeightOnlyInt8Linear(OptimisedKernel[Linear]):
    """Stores the weight in INT8 and dequantises it for each product, which saves memory but no time."""

    @classmethod
    def supports(cls, reference: Linear, placement: Placement) -> bool:
        return may_quantize(reference, placement) and not reference.stepwise

    def __init__(self, reference: Linear, placement: Placement):
        super().__init__(reference, placement)
        device, quantized = placement.device, quantize_weight(reference, MAX_INT8_WEIGHT)
        self.weight, self.scales = quantized.integers.to(device), quantized.scales.to(device)
        self.smoothing = copy_optional(quantized.smoothing, device, self.dtype)
        self.bias = copy_optional(reference.bias, device, self.dtype)
        self.activation = reference.activation

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.smoothing is not None:
            x = x * self.smoothing
        weight = (self.weight * self.scales[:, None]).to(self.dtype)
        return activate(F.linear(x, weight, self.bias), self.activation)
