"""Depthwise convolutions on a GPU, kept away from the vendor's library."""

import torch
from torch import Tensor

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.activations import activate
from portavox_models.kernels.convolution import Conv2d
from portavox_models.kernels.registry import OptimisedKernel, implements, inference_copy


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
