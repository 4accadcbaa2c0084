"""Convolutions. Channels come last everywhere, as in the linear layers around them."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.activations import Activation, activate
from portavox_models.kernels.base import Kernel


class Conv1d(Kernel):
    """[batch, frames, in] -> [batch, frames, out]. `weight` is [out, in / groups, width]."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        activation: Activation | None = None,
    ):
        super().__init__()
        self.kind = "depthwise_convolution" if groups > 1 and weight.shape[1] == 1 else "convolution"
        self.weight, self.bias, self.activation = weight.unsqueeze(2), bias, activation
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def forward(self, x: Tensor) -> Tensor:
        image = x.to(self.dtype).unsqueeze(1).permute(0, 3, 1, 2)
        geometry = (1, self.stride), (0, self.padding), (1, self.dilation)
        out = F.conv2d(image, self.weight, self.bias, *geometry, self.groups)
        return activate(out.squeeze(2).transpose(1, 2), self.activation)

    def placed(self, placement: Placement) -> Kernel:
        device, dtype = placement.device, placement.dtype_of(self.kind)
        twin = copy.copy(self)
        twin.dtype = dtype
        twin.weight = self.weight.to(device, dtype, copy=True, memory_format=torch.channels_last)
        twin.bias = None if self.bias is None else self.bias.to(device, dtype, copy=True)
        return twin
