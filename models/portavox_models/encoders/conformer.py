"""Conformer (Gulati et al., 2020) and FastConformer (Rekesh et al., 2023), the encoder of Parakeet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from portavox_models.encoders.base import Encoder
from portavox_models.encoders.features import MelConfig, MelFeatures
from portavox_models.encoders.packing import Packing, pack, split_batch
from portavox_models.encoders.subsampling import Subsampling
from portavox_models.errors import CheckpointError
from portavox_models.kernels.attention import Attention, RelativeAttention
from portavox_models.kernels.convolution import Conv1d
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.norm import LayerNorm, fold_batch_norm
from portavox_models.results import SAMPLE_RATE
from portavox_models.weights import Weights

BATCH_NORM_EPS = 1e-5
LONGEST_WAVELENGTH = 10_000.0
CACHED_FRAMES = 1024  # the projected distances of longer clips are too large to keep


@dataclass(frozen=True)
class ConformerConfig:
    features: MelConfig
    layers: int
    dim: int
    heads: int
    feed_forward: int
    subsampling: Literal["striding", "dw_striding"]
    subsampling_factor: int
    subsampling_channels: int
    causal_subsampling: bool = False
    conv_kernel: int = 31
    conv_left: int | None = None  # how many earlier frames the convolution sees; None centres it
    conv_norm: Literal["batch_norm", "layer_norm"] = "batch_norm"
    context: tuple[int, int] = (-1, -1)  # how far attention sees to the left and right; -1 is unlimited
    chunked: bool = False  # attention sees whole chunks of `context[1] + 1` frames
    global_tokens: int = 0  # frames that see, and are seen by, all others whatever the context
    global_spacing: int = 1
    xscaling: bool = True
    bias: bool = True
    out_dim: int | None = None

    def hubs(self, frames: int) -> range:
        """The global tokens of a clip."""
        return range(0, min(frames, self.global_tokens * self.global_spacing), self.global_spacing)


def _affine(weights: Weights, bias: bool, *shape: int) -> tuple[Tensor, Tensor | None]:
    return weights.take("weight", *shape).flatten(1), weights.take("bias", shape[0]) if bias else None


def _norm(weights: Weights, dim: int) -> LayerNorm:
    return LayerNorm(weights.take("weight", dim), weights.take("bias", dim))


def _sinusoids(frames: int, dim: int) -> Tensor:
    """[2 * frames - 1, dim], for the distances from frames - 1 down to 1 - frames."""
    rates = (torch.arange(0, dim, 2) * (-math.log(LONGEST_WAVELENGTH) / dim)).exp()
    angles = torch.arange(frames - 1, -frames, -1)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


def _attention_mask(
    config: ConformerConfig, frames: int, valid: Tensor | None, device: torch.device
) -> Tensor | None:
    """[batch or 1, 1, frames or 1, keys]: True where a query may look. Global tokens follow the frames."""
    left, right = config.context
    mask = None
    if left >= 0 or right >= 0:
        place = torch.arange(frames)
        if config.chunked and right >= 0:
            place, left, right = place // (right + 1), left // (right + 1), 0
        back = place.to(device)[:, None] - place.to(device)
        mask = ((back <= (left if left >= 0 else frames)) & (-back <= (right if right >= 0 else frames)))[
            None
        ]
    if valid is not None:
        # Padding may look anywhere in its context, so that no row is wholly masked.
        mask = valid[:, None] if mask is None else mask & (valid[:, None] | ~valid[..., None])
    if mask is not None and (hubs := config.hubs(frames)):
        seen = mask.new_ones(1, len(hubs)) if valid is None else valid[:, : hubs.stop : hubs.step]
        mask = torch.cat([mask, seen[:, None].expand(*mask.shape[:2], -1)], 2)
    return None if mask is None else mask[:, None]


class _SelfAttention(nn.Module):
    def __init__(self, config: ConformerConfig, weights: Weights, norm: LayerNorm):
        super().__init__()
        self.config, dim, heads = config, config.dim, config.heads
        parts = [weights / f"linear_{name}" for name in "qkv"]
        bias = torch.cat([part.take("bias", dim) for part in parts]) if config.bias else None
        weight = torch.cat([part.take("weight", dim, dim) for part in parts])
        self.norm, self.qkv = norm, Linear(weight, bias, magnitudes=norm.magnitudes())
        self.distance = Linear(weights.take("linear_pos.weight", dim, dim), sensitive=True)
        u, v = (weights.take(f"pos_bias_{name}", heads, dim // heads)[:, None] for name in "uv")
        self.attend = RelativeAttention(u, v)
        self.attend_globally = Attention() if config.global_tokens else None
        self.out = Linear(*_affine(weights / "linear_out", config.bias, dim, dim))
        # Keyed by the kernel that made it, so that the table goes when its kernel is replaced.
        self._projected: WeakKeyDictionary[Linear, Tensor] = WeakKeyDictionary()

    def _distances(self, frames: int, device: torch.device) -> Tensor:
        """[heads, 2 * frames - 1, size]. They depend on no input, so they are projected once."""
        table = self._projected.get(self.distance)
        if table is None or table.shape[1] < 2 * frames - 1:
            size = frames if frames > CACHED_FRAMES else max(128, 1 << (frames - 1).bit_length())
            sinusoids = _sinusoids(size, self.config.dim)
            # Real scores share an offset of up to 200, which the softmax ignores but 16 bits cannot carry.
            # So count them from distance zero, unless they compete with global tokens, which have none.
            if not self.config.global_tokens:
                sinusoids = sinusoids - sinusoids[size - 1]
            table = self.distance(sinusoids.to(device))
            table = table.unflatten(1, (self.config.heads, -1)).transpose(0, 1).contiguous()
            if frames <= CACHED_FRAMES:
                self._projected[self.distance] = table
        middle = table.shape[1] // 2
        return table[:, middle - frames + 1 : middle + frames]

    def _attend(self, qkv: Tensor, mask: Tensor | None, valid: Tensor | None) -> Tensor:
        frames = qkv.shape[1]
        hubs = self.config.hubs(frames)
        qkv = qkv.unflatten(2, (3, self.config.heads, -1)).permute(2, 0, 3, 1, 4)
        out: Tensor = self.attend(qkv, self._distances(frames, qkv.device), mask, hubs)
        if self.attend_globally is not None:
            picked, keys = slice(0, hubs.stop, hubs.step), None if valid is None else valid[:, None, None]
            out[:, :, picked] = self.attend_globally(qkv[0, :, :, picked], qkv[1], qkv[2], keys)
        return out.transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, packing: Packing, masks: Sequence[Tensor | None]) -> Tensor:
        batches = zip(packing.batches(self.qkv(self.norm(x))), masks, strict=True)
        out: Tensor = self.out(pack([self._attend(qkv, mask, packing.valid) for qkv, mask in batches]))
        return out


class _Convolution(nn.Module):
    def __init__(self, config: ConformerConfig, weights: Weights, norm: LayerNorm):
        super().__init__()
        dim, width = config.dim, config.conv_kernel
        left = width // 2 if config.conv_left is None else config.conv_left
        padding = left, width - 1 - left
        expand = _affine(weights / "pointwise_conv1", config.bias, 2 * dim, dim, 1)
        self.expand = nn.Sequential(norm, Linear(*expand, magnitudes=norm.magnitudes()), nn.GLU())
        weight = weights.take("depthwise_conv.weight", dim, 1, width)
        bias = weights.take("depthwise_conv.bias", dim) if config.bias else None
        self.rest = nn.Sequential()
        if config.conv_norm == "batch_norm":
            weight, bias = fold_batch_norm(weight, bias, weights / "batch_norm", BATCH_NORM_EPS)
            self.depthwise = Conv1d(weight, bias, padding=padding, groups=dim, activation="silu")
        else:
            self.depthwise = Conv1d(weight, bias, padding=padding, groups=dim)
            self.rest.extend([_norm(weights / "batch_norm", dim), nn.SiLU()])
        self.rest.append(Linear(*_affine(weights / "pointwise_conv2", config.bias, dim, dim, 1)))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        out: Tensor = self.rest(self.depthwise(packing.masked(self.expand(x)), packing.spans))
        return out


def _feed_forward(config: ConformerConfig, weights: Weights, name: str) -> nn.Module:
    dim, inner = config.dim, config.feed_forward
    norm = _norm(weights / f"norm_{name}", dim)
    return nn.Sequential(
        norm,
        Linear(
            *_affine(weights / name / "linear1", config.bias, inner, dim),
            "silu",
            magnitudes=norm.magnitudes(),
        ),
        Linear(*_affine(weights / name / "linear2", config.bias, dim, inner)),
    )


class _Layer(nn.Module):
    def __init__(self, config: ConformerConfig, weights: Weights):
        super().__init__()
        self.first = _feed_forward(config, weights, "feed_forward1")
        self.attention = _SelfAttention(
            config, weights / "self_attn", _norm(weights / "norm_self_att", config.dim)
        )
        self.convolution = _Convolution(config, weights / "conv", _norm(weights / "norm_conv", config.dim))
        self.last = _feed_forward(config, weights, "feed_forward2")
        self.out_norm = _norm(weights / "norm_out", config.dim)

    def forward(self, x: Tensor, packing: Packing, masks: Sequence[Tensor | None]) -> Tensor:
        x = x.add(self.first(x), alpha=0.5)
        x += self.attention(x, packing, masks)
        x += self.convolution(x, packing)
        out: Tensor = self.out_norm(x.add_(self.last(x), alpha=0.5))
        return out


class ConformerEncoder(Encoder):
    def __init__(self, config: ConformerConfig, weights: Weights):
        super().__init__()
        if config.dim % config.heads or config.dim % 2:
            raise CheckpointError(f"d_model, {config.dim}, must be even and a multiple of n_heads.")
        self.config, self.dim = config, config.out_dim or config.dim
        self.frame_seconds = config.subsampling_factor * config.features.hop / SAMPLE_RATE
        self.features = MelFeatures(config.features, weights)
        weights = weights / "encoder"
        self.subsampling = Subsampling(
            weights / "pre_encode.conv",
            stages=config.subsampling_factor.bit_length() - 1,
            channels=config.subsampling_channels,
            separable=config.subsampling == "dw_striding",
            causal=config.causal_subsampling,
        )
        self.embed = self._embedding(weights / "pre_encode.out")
        self.layers = nn.ModuleList(_Layer(config, weights / "layers" / n) for n in range(config.layers))
        self.out: nn.Module = nn.Identity()
        if config.out_dim:
            self.out = Linear(*_affine(weights / "out_proj", True, self.dim, config.dim), sensitive=True)

    def _embedding(self, weights: Weights) -> Linear:
        """NeMo's inputs run channel by channel, and ours band by band."""
        dim, channels = self.config.dim, self.config.subsampling_channels
        bands = self.subsampling.reduced(self.config.features.mels)
        weight = weights.take("weight", dim, channels * bands).unflatten(1, (channels, bands)).mT.flatten(1)
        scale = math.sqrt(dim) if self.config.xscaling else 1.0
        return Linear(weight * scale, weights.take("bias", dim) * scale, sensitive=True)

    def frames(self, samples: int) -> int:
        frames = self.features.frames(samples)
        return self.subsampling.reduced(frames) if frames else 0

    def _subsample(self, audio: Tensor, samples: Sequence[int]) -> Tensor:
        lengths = [self.features.frames(count) for count in samples] if self.placement.fixed_shapes else None
        out: Tensor = self.subsampling(self.features(audio, samples), lengths)
        return out

    def forward(self, audio: Tensor, samples: Sequence[int]) -> Tensor:
        lengths = [self.frames(count) for count in samples]
        packing = Packing(lengths, self.frames(audio.shape[1]), self.placement)
        x = self.embed(pack([self._subsample(*part) for part in split_batch(audio, samples, self.placement)]))
        masks = [
            _attention_mask(self.config, batch.shape[1], packing.valid, x.device)
            for batch in packing.batches(x)
        ]
        for layer in self.layers:
            x = layer(x, packing, masks)
        return packing.unpack(self.out(x))
