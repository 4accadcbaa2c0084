"""Linear layers: plain, with packed weights, and in INT8."""

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels import onednn
from portavox_models.kernels.activations import Activation, activate
from portavox_models.kernels.base import Kernel

# Floats of this size have a step of one: adding it rounds, and leaves the integer in the lowest byte.
_ROUNDER = 1.5 * 2**23 + onednn.INT8_ZERO


class Linear(Kernel):
    """activation(x @ weight.T + bias) over the last axis. A `sensitive` layer never runs in INT8."""

    kind = "linear"

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        activation: Activation | None = None,
        sensitive: bool = False,
    ):
        super().__init__()
        self.weight, self.bias, self.dtype = weight, bias, weight.dtype
        self.activation, self.sensitive = activation, sensitive

    def forward(self, x: Tensor) -> Tensor:
        return activate(F.linear(x.to(self.dtype), self.weight, self.bias), self.activation)

    def placed(self, placement: Placement) -> Kernel:
        device, dtype = placement.device, placement.dtype_of(self.kind)
        bias = None if self.bias is None else self.bias.to(device, dtype, copy=True)
        if placement.int8 and not self.sensitive and self.kind not in placement.in_fp32:
            return Int8Linear(self.weight, bias, self.activation, placement)
        if onednn.can_pack(device, dtype):
            return PackedLinear(onednn.pack(self.weight.to(dtype)), bias, self.activation)
        return Linear(self.weight.to(device, dtype, copy=True), bias, self.activation)


class PackedLinear(Linear):
    """Weights in oneDNN's layout, with the bias and the activation fused into the product."""

    def forward(self, x: Tensor) -> Tensor:
        return onednn.linear(x.to(self.dtype), self.weight, self.bias, self.activation)


class Int8Linear(Kernel):
    """Each output has its own weight scale, and each frame its own input scale, so no clip affects another.

    Without oneDNN the weights are widened for each product, which saves memory but no time.
    """

    kind = "linear"

    def __init__(
        self, weight: Tensor, bias: Tensor | None, activation: Activation | None, placement: Placement
    ):
        super().__init__()
        self.bias, self.activation, self.dtype = bias, activation, placement.dtype
        limit = onednn.int8_limit(placement.device, self.dtype)
        scales = _peaks(weight) / (limit or 127)
        integers = (weight / scales).round_().to(torch.int8)
        self.packed, self.scales = limit > 0, scales[:, 0].to(placement.device)
        self.weight = onednn.pack_int8(integers) if self.packed else integers.to(placement.device)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if not self.packed:
            weight = (self.weight * self.scales[:, None]).to(self.dtype)
            return activate(F.linear(x, weight, self.bias), self.activation)
        # Rounded first, so that the scale that is taken out is exactly the one that is put back.
        steps = (_peaks(x) / 126.5).to(self.dtype)
        integers = (
            x.to(torch.float32, copy=True).mul_(1 / steps.float()).add_(_ROUNDER).view(torch.int32).byte()
        )
        out = onednn.linear_int8(integers, self.weight, self.scales, self.dtype).mul_(steps)
        return activate(out if self.bias is None else out.add_(self.bias), self.activation)


def _peaks(x: Tensor) -> Tensor:
    """Each row's largest magnitude. Positive floats sort as their bits do, and integers compare faster."""
    bits = x.abs().view(torch.int32 if x.dtype == torch.float32 else torch.int16)
    return bits.amax(-1, keepdim=True).view(x.dtype).float().clamp_(min=1e-20)
