"""wav2vec 2.0 (Baevski et al., 2020): convolutions over the waveform, then a transformer."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement, full_precision
from portavox_models.kernels.activations import Activation
from portavox_models.kernels.attention import Attention
from portavox_models.kernels.convolution import Conv1d
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.norm import LayerNorm
from portavox_models.nn.encoder import Encoder
from portavox_models.nn.packing import Count, Packing, at_least_zero, pack, split_batch, valid_frames
from portavox_models.nn.weights import Weights
from portavox_models.results import SAMPLE_RATE
from portavox_models.steps import Steps

FRONT_EPS = 1e-5  # the convolutional front end ignores the config's epsilon
WAVEFORM_EPS = 1e-7
# A CPU works in slices of these sizes, so that the widest activations stay in its cache.
FRONT_END_SLICE_FRAMES, FEED_FORWARD_SLICE_ROWS = 48, 512


@dataclass(frozen=True)
class Wav2Vec2Config:
    """The options, named as in transformers. The defaults are wav2vec2-base. Every activation is GELU."""

    conv_dim: tuple[int, ...] = (512,) * 7
    conv_kernel: tuple[int, ...] = (10, 3, 3, 3, 3, 2, 2)
    conv_stride: tuple[int, ...] = (5, 2, 2, 2, 2, 2, 2)
    conv_bias: bool = False
    feat_extract_norm: str = "group"  # or "layer"
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_attention_heads: int = 12
    num_hidden_layers: int = 12
    num_conv_pos_embeddings: int = 128
    num_conv_pos_embedding_groups: int = 16
    do_stable_layer_norm: bool = False
    layer_norm_eps: float = 1e-5
    do_normalize: bool = True


def _affine(weights: Weights, *shape: int) -> tuple[Tensor, Tensor]:
    return weights.take("weight", *shape), weights.take("bias", shape[0])


def _centre(x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Subtract each clip's mean from [batch, time, n] and zero its padding. Also return the lengths."""
    count = valid.sum(1)[:, None, None]
    valid = valid[..., None]
    return (x - (x * valid).sum(1, keepdim=True) / count) * valid, count


class _TimeNormalizedConv(nn.Module):
    """The first convolution, with each channel normalised over its own clip's frames, never the padding.

    The convolution is linear, so the channels' statistics follow from the small covariance of its input
    windows. The normalisation thus becomes a scale on the weights, and costs no pass over the output.
    """

    def __init__(self, weights: Weights, channels: int, width: int, stride: int):
        super().__init__()
        self.width, self.stride = width, stride
        self.weight = nn.Parameter(weights.take("conv.weight", channels, 1, width)[:, 0].T.contiguous())
        self.scale = nn.Parameter(weights.take("layer_norm.weight", channels))
        self.shift = nn.Parameter(weights.take("layer_norm.bias", channels))
        weights.skip("conv.bias")  # subtracting the mean cancels it

    def statistics(self, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Return each clip's mean input window, and the weights scaled by that clip's normalisation."""
        windows = audio.unfold(1, self.width, self.stride)
        lengths = (samples - self.width) // self.stride + 1
        with full_precision(audio.device):
            centred, count = _centre(windows, valid_frames(lengths, windows.shape[1]))
            variance = ((centred.mT @ centred / count) @ self.weight * self.weight).sum(1, keepdim=True)
        weight = self.weight * self.scale * (variance.clamp(min=0) + FRONT_EPS).rsqrt()
        return windows[:, :1] - centred[:, :1], weight

    def forward(self, audio: Tensor, mean: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
        with full_precision(audio.device):
            windows = audio.unfold(1, self.width, self.stride) - mean
            return F.gelu(torch.baddbmm(self.shift, windows, weight).to(dtype))


class _StridedConv(nn.Module):
    """A strided convolution computed as a linear layer over windows, which is faster and can run in INT8."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, activation: Activation | None):
        super().__init__()
        _, inputs, width = weight.shape
        self.size, self.step = width * inputs, stride * inputs
        self.linear = Linear(weight.mT.flatten(1), bias, activation, sensitive=inputs == 1)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.linear(x.flatten(1).unfold(1, self.size, self.step))
        return out


class _FrontEnd(nn.Module):
    """The convolutional feature extractor, which turns samples into frames."""

    def __init__(self, config: Wav2Vec2Config, weights: Weights):
        super().__init__()
        self.first: _TimeNormalizedConv | None = None
        self.rest = nn.Sequential()
        self.hop, self.receptive_field = 1, 1  # both in samples
        sizes = zip(
            (1, *config.conv_dim), config.conv_dim, config.conv_kernel, config.conv_stride, strict=False
        )
        for index, (inputs, outputs, width, stride) in enumerate(sizes):
            layer = weights / index
            self.hop, self.receptive_field = self.hop * stride, self.receptive_field + (width - 1) * self.hop
            if index == 0 and config.feat_extract_norm == "group":
                self.first = _TimeNormalizedConv(layer, outputs, width, stride)
                continue
            weight = layer.take("conv.weight", outputs, inputs, width)
            bias = layer.take("conv.bias", outputs) if config.conv_bias else None
            if config.feat_extract_norm == "group":
                self.rest.append(_StridedConv(weight, bias, stride, "gelu"))
            else:
                norm = LayerNorm(*_affine(layer / "layer_norm", outputs), FRONT_EPS)
                self.rest.extend([_StridedConv(weight, bias, stride, None), norm, nn.GELU()])

    def forward(self, audio: Tensor, samples: Tensor, placement: Placement) -> Steps[Tensor]:
        frames = (audio.shape[1] - self.receptive_field) // self.hop + 1
        slices = [audio]
        if not placement.fixed_shapes:
            # Pad to a multiple of 8 frames, since each new size of slice costs a compilation in every layer.
            size = 8 * math.ceil(frames / 8) * self.hop
            step, overlap = FRONT_END_SLICE_FRAMES * self.hop, self.receptive_field - self.hop
            padded = F.pad(audio, (0, size + overlap - audio.shape[1]))
            slices = [padded[:, start : start + step + overlap] for start in range(0, size, step)]
        statistics, outputs = self.first.statistics(audio, samples) if self.first else (), []
        for samples_slice in slices:
            x = (
                self.first(samples_slice, *statistics, placement.dtype)
                if self.first
                else samples_slice[..., None]
            )
            outputs.append(self.rest(x))
            yield
        return torch.cat(outputs, 1)[:, :frames]


class _Layer(nn.Module):
    """One transformer layer, with its LayerNorms either before or after each module."""

    def __init__(self, config: Wav2Vec2Config, weights: Weights):
        super().__init__()
        dim, inner, eps = config.hidden_size, config.intermediate_size, config.layer_norm_eps
        self.heads, self.norm_first = config.num_attention_heads, config.do_stable_layer_norm
        self.attention_norm = LayerNorm(*_affine(weights / "layer_norm", dim), eps)
        self.final_norm = LayerNorm(*_affine(weights / "final_layer_norm", dim), eps)
        parts = [_affine(weights / f"attention.{name}_proj", dim, dim) for name in "qkv"]
        weight, bias = map(torch.cat, zip(*parts, strict=True))
        bias[dim : 2 * dim] = 0  # the softmax cancels the keys' bias, and its size would cost precision
        self.qkv = Linear(
            weight, bias, magnitudes=self.attention_norm.magnitudes() if self.norm_first else None
        )
        self.attention = Attention()
        self.out = Linear(*_affine(weights / "attention.out_proj", dim, dim))
        magnitudes = (self.final_norm if self.norm_first else self.attention_norm).magnitudes()
        self.feed_forward = nn.Sequential(
            Linear(
                *_affine(weights / "feed_forward.intermediate_dense", inner, dim),
                "gelu",
                magnitudes=magnitudes,
            ),
            Linear(*_affine(weights / "feed_forward.output_dense", dim, inner)),
        )

    def _attend(self, qkv: Tensor, valid: Tensor | None) -> Tensor:
        query, key, value = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        out: Tensor = self.attention(query, key, value, None if valid is None else valid[:, None, None])
        return out.transpose(1, 2).flatten(2)

    def _finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.out(attended)
        if self.norm_first:
            return torch.add(x, self.feed_forward(self.final_norm(x)))
        x = self.attention_norm(x)
        out: Tensor = self.final_norm(x + self.feed_forward(x))
        return out

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        qkv = self.qkv(self.attention_norm(x) if self.norm_first else x)
        attended = pack([self._attend(batch, packing.valid) for batch in packing.batches(qkv)])
        rows = FEED_FORWARD_SLICE_ROWS if packing.valid is None else len(x)
        return torch.cat(
            [self._finish(*pair) for pair in zip(x.split(rows), attended.split(rows), strict=True)]
        )


def _position_conv(config: Wav2Vec2Config, weights: Weights) -> Conv1d:
    """Build the positional convolution. Its weight is stored weight-normalised, under old or new names."""
    dim, width, groups = (
        config.hidden_size,
        config.num_conv_pos_embeddings,
        config.num_conv_pos_embedding_groups,
    )
    old = "weight_g" in weights
    magnitude = weights.take("weight_g" if old else "parametrizations.weight.original0", 1, 1, width)
    direction = weights.take(
        "weight_v" if old else "parametrizations.weight.original1", dim, dim // groups, width
    )
    weight = direction * (magnitude / direction.square().sum((0, 1), keepdim=True).sqrt())
    padding = width // 2, (width - 1) // 2
    return Conv1d(weight, weights.take("bias", dim), padding=padding, groups=groups, activation="gelu")


class Wav2Vec2Encoder(Encoder):
    """A convolutional feature extractor, a positional convolution and a stack of transformer layers."""

    def __init__(self, config: Wav2Vec2Config, weights: Weights):
        super().__init__()
        self.config, self.dim = config, config.hidden_size
        self.frame_seconds = math.prod(config.conv_stride) / SAMPLE_RATE
        weights, channels, eps = weights / "wav2vec2", config.conv_dim[-1], config.layer_norm_eps
        weights.skip("masked_spec_embed")
        self.front_end = _FrontEnd(config, weights / "feature_extractor.conv_layers")
        self.projection = nn.Sequential(
            LayerNorm(*_affine(weights / "feature_projection.layer_norm", channels), eps),
            Linear(*_affine(weights / "feature_projection.projection", self.dim, channels), sensitive=True),
        )
        self.position = _position_conv(config, weights / "encoder.pos_conv_embed.conv")
        self.norm = LayerNorm(*_affine(weights / "encoder.layer_norm", self.dim), eps)
        layers = [
            _Layer(config, weights / "encoder.layers" / index) for index in range(config.num_hidden_layers)
        ]
        # The last attention has huge scores. In BF16 it would add more noise than all the rest together.
        layers[-1].qkv.always_fp32 = layers[-1].attention.always_fp32 = True
        self.layers = nn.ModuleList(layers)

    def frames(self, samples: Count) -> Count:
        for width, stride in zip(self.config.conv_kernel, self.config.conv_stride, strict=True):
            samples = at_least_zero((samples - width) // stride + 1)
        return samples

    def max_elements(self, samples: int) -> int:
        config, frames = self.config, self.frames(samples)
        windows = 2 * samples // config.conv_stride[0] * max(config.conv_dim)  # they overlap by up to half
        return max(windows, frames * max(config.intermediate_size, config.num_attention_heads * frames))

    def encode(self, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        packing = Packing(self.frames(samples), self.frames(audio.shape[1]), self.placement)
        features = []
        for part in split_batch(audio, samples, self.placement):
            features.append((yield from self._features(*part)))
        x: Tensor = packing.masked(self.projection(pack(features)))
        x = x + self.position(x, packing.clip_rows)
        if not self.config.do_stable_layer_norm:
            x = self.norm(x)
        for layer in self.layers:
            yield
            x = layer(x, packing)
        return packing.unpack(self.norm(x) if self.config.do_stable_layer_norm else x)

    def _features(self, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        if self.config.do_normalize:
            centred, count = _centre(audio[..., None], valid_frames(samples, audio.shape[1]))
            audio = (centred * (centred.square().sum(1, keepdim=True) / count + WAVEFORM_EPS).rsqrt())[..., 0]
        features: Tensor = yield from self.front_end(audio, samples, self.placement)
        return features
