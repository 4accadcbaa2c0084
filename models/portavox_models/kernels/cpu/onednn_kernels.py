"""Optimised kernels that run on oneDNN, the CPU library inside PyTorch."""

import itertools

import torch
from torch import Tensor

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels import quantization
from portavox_models.kernels.activations import activate
from portavox_models.kernels.attention import NO_GLOBAL_TOKENS, Attention, RelativeAttention
from portavox_models.kernels.convolution import Conv2d
from portavox_models.kernels.cpu import onednn
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import (
    OptimisedKernel,
    copy_optional,
    copy_weight,
    implements,
    inference_copy,
)

# The clip lengths for which attention runs head by head. For shorter clips the calls cost more than they
# save, and for longer ones the scores no longer fit in the cache.
BY_HEAD_FRAMES = range(160, 2048)
MAX_INT8_INPUT = 126.5  # a little under 127, because an input's scale is rounded to the layer's type


def _is_quantized(layer: Linear, placement: Placement) -> bool:
    """Return whether the layer runs in INT8. For a few rows, quantising costs more than it saves here."""
    return quantization.may_quantize(layer, placement) and not layer.stepwise


@implements(Linear, backend="onednn")
class OneDnnLinear(OptimisedKernel[Linear]):
    """Multiplies by a weight packed in oneDNN's layout, with the bias and the activation fused."""

    @classmethod
    def supports(cls, reference: Linear, placement: Placement) -> bool:
        if _is_quantized(reference, placement):
            return False
        return onednn.can_pack(placement.device, placement.dtype_of(reference.kind))

    def __init__(self, reference: Linear, placement: Placement):
        super().__init__(reference, placement)
        self.weight = onednn.pack(reference.weight.to(self.dtype))
        self.bias = copy_optional(reference.bias, placement.device, self.dtype)
        self.activation = reference.activation

    def forward(self, x: Tensor) -> Tensor:
        return onednn.linear(x.to(self.dtype), self.weight, self.bias, self.activation)


@implements(Linear, backend="onednn")
class OneDnnInt8Linear(OptimisedKernel[Linear]):
    """Multiplies in INT8. Each frame has its own input scale, so no clip in a batch affects another."""

    @classmethod
    def supports(cls, reference: Linear, placement: Placement) -> bool:
        if not _is_quantized(reference, placement):
            return False
        return onednn.max_int8_weight(placement.device, placement.dtype) > 0

    def __init__(self, reference: Linear, placement: Placement):
        super().__init__(reference, placement)
        device = placement.device
        quantized = quantization.quantize_weight(reference, onednn.max_int8_weight(device, self.dtype))
        self.weight, self.scales = onednn.pack_int8(quantized.integers), quantized.scales
        self.smoothing = copy_optional(quantized.smoothing, device, self.dtype)
        self.bias = copy_optional(reference.bias, device, self.dtype)
        self.activation = reference.activation

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.smoothing is not None:
            x = x * self.smoothing
        # The scales are rounded first, so that the input is divided by exactly what multiplies the output.
        input_scales = (quantization.row_peaks(x) / MAX_INT8_INPUT).to(self.dtype)
        scaled = x.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        integers = quantization.round_to_bytes(scaled.mul_(1 / input_scales.float()), onednn.INT8_ZERO_POINT)
        del scaled
        out = onednn.linear_int8(integers, self.weight, self.scales, self.dtype).mul_(input_scales)
        if self.bias is not None:
            out.add_(self.bias)
        return activate(out, self.activation)


@implements(Conv2d, backend="onednn")
class OneDnnConv(OptimisedKernel[Conv2d]):
    """Convolves with the bias and the activation fused."""

    @classmethod
    def supports(cls, reference: Conv2d, placement: Placement) -> bool:
        return onednn.can_convolve(placement.device, placement.dtype_of(reference.kind))

    def __init__(self, reference: Conv2d, placement: Placement):
        super().__init__(reference, placement)
        self.weight = copy_weight(reference.weight, placement.device, self.dtype)
        self.bias = copy_optional(reference.bias, placement.device, self.dtype)
        self.geometry = reference.padding, reference.stride, reference.dilation, reference.groups
        self.activation = reference.activation

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype).permute(0, 3, 1, 2)
        return onednn.convolve(x, self.weight, self.bias, self.geometry, self.activation).permute(0, 2, 3, 1)


@implements(Attention, backend="onednn")
class OneDnnAttention(OptimisedKernel[Attention]):
    """Attends head by head. PyTorch's fused CPU attention uses MKL, at a third of oneDNN's speed on AMD."""

    @classmethod
    def supports(cls, reference: Attention, placement: Placement) -> bool:
        return onednn.can_pack(placement.device, placement.dtype_of(reference.kind))

    def __init__(self, reference: Attention, placement: Placement):
        super().__init__(reference, placement)
        self.fallback = inference_copy(reference, placement)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        batch, heads, frames, size = query.shape
        has_boolean_mask = mask is not None and not mask.is_floating_point()
        if frames not in BY_HEAD_FRAMES or has_boolean_mask:
            return self.fallback.forward(query, key, value, mask)
        # Scores stay in FP32, as in PyTorch's kernel, because the softmax would magnify their rounding.
        query = (query.float() * size**-0.5).contiguous()
        key, value = key.float().contiguous(), value.to(self.dtype).contiguous()
        out = value.new_empty(batch, frames, heads, size).transpose(1, 2)
        for head in itertools.product(range(batch), range(heads)):
            scores = onednn.linear(query[head], key[head], None)
            if mask is not None:
                scores += mask.expand(batch, heads, -1, -1)[head]
            out[head] = onednn.linear(scores.softmax(1).to(value.dtype), value[head].T, None)
        return out


@implements(RelativeAttention, backend="onednn")
class Bf16RelativeAttention(OptimisedKernel[RelativeAttention]):
    """Rounds all scores to BF16, as NeMo does. It is faster, and used only beside INT8, which is coarser."""

    @classmethod
    def supports(cls, reference: RelativeAttention, placement: Placement) -> bool:
        dtype = placement.dtype_of(reference.kind)
        return placement.int8 and dtype == torch.bfloat16 and onednn.can_pack(placement.device, dtype)

    def __init__(self, reference: RelativeAttention, placement: Placement):
        super().__init__(reference, placement)
        self.layer = inference_copy(reference, placement)

    def arrange_distances(self, distances: Tensor) -> Tensor:
        return self.layer.arrange_distances(distances)

    def forward(
        self, qkv: Tensor, distances: Tensor, mask: Tensor | None, global_tokens: range = NO_GLOBAL_TOKENS
    ) -> Tensor:
        query, key, value, position_scores = self.layer.operands(qkv, distances, mask, global_tokens)
        scores: Tensor = position_scores + (query * query.shape[3] ** -0.5) @ key.mT
        return scores.softmax(3) @ value
