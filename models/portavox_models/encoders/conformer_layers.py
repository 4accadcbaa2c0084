"""A layer of the Conformer: feed-forward, self-attention, convolution, feed-forward."""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from portavox_models.encoders.conformer_config import ConformerConfig
from portavox_models.encoders.packing import Packing, pack
from portavox_models.kernels.attention import Attention, RelativeAttention
from portavox_models.kernels.convolution import Conv1d
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.norm import LayerNorm, fold_batch_norm
from portavox_models.weights import Weights

BATCH_NORM_EPS = 1e-5
LONGEST_WAVELENGTH = 10_000.0
CACHED_FRAMES = 1024  # the projected distances of longer clips are too large to keep


def affine(weights: Weights, bias: bool, *shape: int) -> tuple[Tensor, Tensor | None]:
    return weights.take("weight", *shape).flatten(1), weights.take("bias", shape[0]) if bias else None


def _norm(weights: Weights, dim: int) -> LayerNorm:
    return LayerNorm(weights.take("weight", dim), weights.take("bias", dim))


def _sinusoids(frames: int, dim: int, device: torch.device) -> Tensor:
    """[2 * frames - 1, dim], for the distances from frames - 1 down to 1 - frames."""
    rates = (torch.arange(0, dim, 2, device=device) * (-math.log(LONGEST_WAVELENGTH) / dim)).exp()
    angles = torch.arange(frames - 1, -frames, -1, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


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
        self.out = Linear(*affine(weights / "linear_out", config.bias, dim, dim))
        # Keyed by the kernel that made it, so that the table goes when its kernel is replaced.
        self._projected: WeakKeyDictionary[Linear, Tensor] = WeakKeyDictionary()

    def _distances(self, frames: int, device: torch.device) -> Tensor:
        """[heads, 2 * frames - 1, size]. They depend on no input, so they are projected once."""
        table = self._projected.get(self.distance)
        if table is None or table.shape[1] < 2 * frames - 1:
            # A captured graph goes on reading the table, so on an accelerator it must never be outgrown.
            least = 128 if device.type == "cpu" else CACHED_FRAMES
            size = frames if frames > CACHED_FRAMES else max(least, 1 << (frames - 1).bit_length())
            sinusoids = _sinusoids(size, self.config.dim, device)
            # Real scores share an offset of up to 200, which the softmax ignores but 16 bits cannot carry.
            # So count them from distance zero, unless they compete with global tokens, which have none.
            if not self.config.global_tokens:
                sinusoids = sinusoids - sinusoids[size - 1]
            table = self.distance(sinusoids)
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
        expand = affine(weights / "pointwise_conv1", config.bias, 2 * dim, dim, 1)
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
        self.rest.append(Linear(*affine(weights / "pointwise_conv2", config.bias, dim, dim, 1)))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        out: Tensor = self.rest(self.depthwise(packing.masked(self.expand(x)), packing.spans))
        return out


def _feed_forward(config: ConformerConfig, weights: Weights, name: str) -> nn.Module:
    dim, inner = config.dim, config.feed_forward
    norm = _norm(weights / f"norm_{name}", dim)
    return nn.Sequential(
        norm,
        Linear(
            *affine(weights / name / "linear1", config.bias, inner, dim),
            "silu",
            magnitudes=norm.magnitudes(),
        ),
        Linear(*affine(weights / name / "linear2", config.bias, dim, inner)),
    )


class ConformerLayer(nn.Module):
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
