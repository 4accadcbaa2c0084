"""Convolutions that a GPU runs without the vendor's library: depthwise ones, and those of one channel."""

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.activations import activate
from portavox_models.kernels.convolution import Conv2d
from portavox_models.kernels.registry import (
    OptimisedKernel,
    copy_optional,
    copy_weight,
    implements,
    inference_copy,
)

TAP_ALIGNMENT = 8  # a 16-bit product is slow on a GPU unless its inner dimension is a multiple of this


@implements(Conv2d, backend="torch")
class GpuDepthwiseConv(OptimisedKernel[Conv2d]):
    """Runs PyTorch's own GPU kernel. MIOpen has only a naive one, and it and cuDNN plan for each shape."""

    @classmethod
    def supports(cls, reference: Conv2d, placement: Placement) -> bool:
        return reference.kind == "depthwise_convolution" and placement.device.type != "cpu"

    def __init__(self, reference: Conv2d, placement: Placement):
        super().__init__(reference, placement)
        self.layer = inference_copy(reference, placement)

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        # This is what `F.conv2d` calls. The public switch for those libraries affects the whole process.
        x = torch._convolution(
            x.to(self.dtype).permute(0, 3, 1, 2),
            layer.weight,
            layer.bias,
            layer.stride,
            layer.padding,
            layer.dilation,
            transposed=False,
            output_padding=(0, 0),
            groups=layer.groups,
            benchmark=False,
            deterministic=False,
            cudnn_enabled=False,
            allow_tf32=False,
        )
        return activate(x, layer.activation).permute(0, 2, 3, 1)


@implements(Conv2d, backend="torch")
class GpuSingleChannelConv(OptimisedKernel[Conv2d]):
    """Convolves one input channel as a matrix product of its patches.

    This is Parakeet's first layer, and would be its only call to MIOpen, which has crashed on such inputs.
    """

    @classmethod
    def supports(cls, reference: Conv2d, placement: Placement) -> bool:
        has_one_channel = reference.groups == 1 and reference.weight.shape[1] == 1
        return has_one_channel and reference.dilation == (1, 1) and placement.device.type != "cpu"

    def __init__(self, reference: Conv2d, placement: Placement):
        super().__init__(reference, placement)
        self.height, self.width = reference.weight.shape[2:]
        self.stride, self.padding = reference.stride, reference.padding
        self.activation = reference.activation
        self.spare_taps = -(self.height * self.width) % TAP_ALIGNMENT
        weight = F.pad(reference.weight.flatten(1), (0, self.spare_taps))
        self.weight = copy_weight(weight, placement.device, self.dtype)
        self.bias = copy_optional(reference.bias, placement.device, self.dtype)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.padding
        x = F.pad(x[..., 0].to(self.dtype), (columns, columns, rows, rows))
        patches = x.unfold(1, self.height, self.stride[0]).unfold(2, self.width, self.stride[1]).flatten(3)
        x = F.linear(F.pad(patches, (0, self.spare_taps)), self.weight, self.bias)
        return activate(x, self.activation)
