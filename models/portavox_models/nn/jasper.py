"""Jasper (Li et al., 2019), and its separable descendants QuartzNet and Citrinet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from portavox_models.errors import CheckpointError
from portavox_models.kernels.activations import Activation, activate
from portavox_models.kernels.convolution import Conv1d, WideConv
from portavox_models.kernels.linear import Linear
from portavox_models.nn.encoder import Encoder
from portavox_models.nn.features import MelConfig, MelFeatures
from portavox_models.nn.packing import Count, Packing, ceil_div, pack, split_batch
from portavox_models.nn.weights import Weights, fold_batch_norm
from portavox_models.results import SAMPLE_RATE
from portavox_models.steps import Steps

BATCH_NORM_EPS = 1e-3
SPECTRUM_GROWTH = 3  # a spectral convolution holds up to this many values for each input value


@dataclass(frozen=True)
class JasperBlock:
    """Describes one block: `repeat` convolutions of an odd width, and a residual path around them."""

    filters: int
    repeat: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    residual: bool = False
    dense: bool = False  # the residual also takes the inputs of the dense blocks before this one
    separable: bool = False
    stride_last: bool = False  # only the last convolution strides
    stride_residual: bool = False
    squeeze_ratio: int = 0  # the reduction ratio of squeeze-and-excitation; 0 for none

    @property
    def strides(self) -> list[int]:
        return [1 if self.stride_last else self.stride] * (self.repeat - 1) + [self.stride]


@dataclass(frozen=True)
class JasperConfig:
    features: MelConfig
    blocks: tuple[JasperBlock, ...]
    activation: Activation = "relu"


class _Layer(nn.Module):
    """A convolution, whole or separable, with its BatchNorm folded in. Its weights start at `index`."""

    def __init__(
        self,
        block: JasperBlock,
        weights: Weights,
        index: int,
        inputs: int,
        stride: int,
        activation: Activation | None,
    ):
        super().__init__()
        self.stride, width = stride, block.kernel
        geometry = {"stride": stride, "padding": block.dilation * (width // 2), "dilation": block.dilation}
        self.across_time: Conv1d | None = None
        self.across_channels: Linear | None = None
        if block.separable:
            weight = (weights / index).take("conv.weight", inputs, 1, width)
            self.across_time = Conv1d(weight, None, groups=inputs, activation=None, **geometry)
            index, width, stride = index + 1, 1, 1
        weight = (weights / index).take("conv.weight", block.filters, inputs, width)
        weight, bias = fold_batch_norm(weight, None, weights / (index + 1), BATCH_NORM_EPS)
        if width == stride == 1:
            self.across_channels = Linear(weight[..., 0], bias, activation)
        else:
            self.across_time = WideConv(weight, bias, activation=activation, **geometry)

    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        if self.across_time is not None:
            x = self.across_time(packing.masked(x), packing.clip_rows)
        if self.across_channels is not None:
            x = self.across_channels(x)
        if self.stride > 1:
            packing = packing.resized(lambda length: ceil_div(length, self.stride))
        return x, packing


class _SqueezeExcite(nn.Module):
    """Gates each channel by the clip's mean frame."""

    def __init__(self, weights: Weights, channels: int, ratio: int, activation: Activation):
        super().__init__()
        self.gate = nn.Sequential(
            Linear(
                weights.take("fc.0.weight", channels // ratio, channels), None, activation, sensitive=True
            ),
            Linear(weights.take("fc.2.weight", channels, channels // ratio), sensitive=True),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        batches = packing.batches(packing.masked(x))
        sums = torch.cat([batch.sum(1, keepdim=True, dtype=torch.float32) for batch in batches])
        gates = self.gate(sums / packing.lengths[:, None, None])
        gated = [batch * gate for batch, gate in zip(batches, gates.chunk(len(batches)), strict=True)]
        return pack(gated), packing


class _Block(nn.Module):
    def __init__(self, block: JasperBlock, weights: Weights, inputs: Sequence[int], activation: Activation):
        """Build a block. `inputs` are the widths of the residual's inputs; the last feeds the layers too."""
        super().__init__()
        self.layers = nn.ModuleList()
        self.activation = activation if block.residual or block.squeeze_ratio else None
        # NeMo's module indices also count each layer's norm, activation and dropout.
        step = 5 if block.separable else 4
        for number, stride in enumerate(block.strides):
            fused = None if self.activation and number == block.repeat - 1 else activation
            width = block.filters if number else inputs[-1]
            self.layers.append(_Layer(block, weights / "mconv", number * step, width, stride, fused))
        if block.squeeze_ratio:
            last = weights / "mconv" / (block.repeat * step - 2)
            self.layers.append(_SqueezeExcite(last, block.filters, block.squeeze_ratio, activation))
        self.stride = block.stride if block.stride_residual else 1
        self.residual = self._residual(block, weights / "res", inputs) if block.residual else None

    def _residual(self, block: JasperBlock, weights: Weights, inputs: Sequence[int]) -> Linear:
        """Build the residual as one linear layer over the concatenated inputs, which sums their paths."""
        if self.stride != math.prod(block.strides):
            raise CheckpointError("A strided Jasper block has a residual that does not stride with it.")
        parts = []
        for index, width in enumerate(inputs):
            weight = (weights / index).take("0.conv.weight", block.filters, width, 1)
            parts.append(fold_batch_norm(weight, None, weights / index / 1, BATCH_NORM_EPS))
        matrices, biases = zip(*parts, strict=True)
        return Linear(torch.cat(matrices, 1)[..., 0], torch.stack(biases).sum(0), sensitive=True)

    def forward(self, inputs: Sequence[Tensor], packing: Packing) -> Steps[tuple[Tensor, Packing]]:
        x, after = inputs[-1], packing
        for layer in self.layers:
            yield
            x, after = layer(x, after)
        if self.residual is not None:
            joined = torch.cat([each.to(self.residual.dtype) for each in inputs], 1)
            if self.stride > 1:
                joined = pack([batch[:, :: self.stride] for batch in packing.batches(joined)])
            x = x + self.residual(joined)
        return activate(x, self.activation), after


class JasperEncoder(Encoder):
    """Mel features and a stack of convolutional blocks."""

    def __init__(self, config: JasperConfig, weights: Weights):
        super().__init__()
        self.config, self.features = config, MelFeatures(config.features, weights)
        self.stride = math.prod(stride for block in config.blocks for stride in block.strides)
        self.frame_seconds = self.stride * config.features.hop / SAMPLE_RATE
        self.blocks = nn.ModuleList()
        widths = [config.features.mels]
        for index, block in enumerate(config.blocks):
            if block.residual and not block.dense and len(widths) > 1:
                # NeMo would feed this residual the first dense block's input, which no published model does.
                raise CheckpointError(f"Jasper block {index} has a plain residual right after a dense one.")
            self.blocks.append(_Block(block, weights / "encoder.encoder" / index, widths, config.activation))
            widths = [*widths, block.filters] if block.residual and block.dense else [block.filters]
        self.dim = widths[-1]

    def frames(self, samples: Count) -> Count:
        return ceil_div(self.features.frames(samples), self.stride)

    def max_elements(self, samples: int) -> int:
        frames = self.features.frames(samples)
        sizes, joined = [self.features.max_elements(samples)], self.config.features.mels
        for block in self.config.blocks:
            sizes.append(frames * max(joined, SPECTRUM_GROWTH * block.filters))
            frames = ceil_div(frames, math.prod(block.strides))
            joined = block.filters + joined if block.dense else block.filters
        return max(sizes)

    def encode(self, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        packing = Packing(self.features.frames(samples), self.features.frames(audio.shape[1]), self.placement)
        inputs = [pack([self.features(*part) for part in split_batch(audio, samples, self.placement)])]
        for config, block in zip(self.config.blocks, self.blocks, strict=True):
            x, packing = yield from block(inputs, packing)
            inputs = [*inputs, x] if config.residual and config.dense else [x]
        return packing.unpack(inputs[-1])
