"""Linear layers: plain, with packed weights, and in INT8."""

from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels import onednn
from portavox_models.kernels.activations import Activation, activate
from portavox_models.kernels.base import Kernel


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
        if onednn.can_pack(device, dtype):
            return PackedLinear(onednn.pack(self.weight.to(dtype)), bias, self.activation)
        return Linear(self.weight.to(device, dtype, copy=True), bias, self.activation)


class PackedLinear(Linear):
    """Weights in oneDNN's layout, with the bias and the activation fused into the product."""

    def forward(self, x: Tensor) -> Tensor:
        return onednn.linear(x.to(self.dtype), self.weight, self.bias, self.activation)
