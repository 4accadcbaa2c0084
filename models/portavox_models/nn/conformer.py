"""Conformer (Gulati et al., 2020) and FastConformer (Rekesh et al., 2023), the encoder of Parakeet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.errors import CheckpointError
from portavox_models.kernels.attention import Attention, RelativeAttention
from portavox_models.kernels.convolution import Conv2d, GatedConv
from portavox_models.kernels.fusion import ConformerLayerParts, ConformerParts, Fusible, SubsamplingParts
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.norm import LayerNorm, ResidualNorm, Silu
from portavox_models.nn.encoder import Encoder
from portavox_models.nn.features import MelConfig, MelFeatures
from portavox_models.nn.packing import Count, Packing, pack, split_batch, valid_frames
from portavox_models.nn.weights import Weights, fold_batch_norm
from portavox_models.results import SAMPLE_RATE
from portavox_models.steps import Steps

PARAKEET_600M = 24, 1024, 8  # layers, width and subsampling factor
BATCH_NORM_EPS = 1e-5
MAX_WAVELENGTH_FRAMES = 10_000.0  # of the sinusoidal position embeddings
# A CPU subsamples this many output frames at a time. The first stage writes 3 MB for each second of audio,
# which would overflow the cache.
SUBSAMPLING_CHUNK_FRAMES = 32
MAX_CACHED_DISTANCE_FRAMES = 1024  # the projected distances of longer clips are too large to keep
CPU_DISTANCE_STEP_FRAMES = 128  # a CPU's table of projected distances grows in steps of this size
# A fused kernel runs several layers in one step, until their rows add up to this many.
FUSED_ROWS_PER_STEP = 640


@dataclass(frozen=True)
class ConformerConfig:
    """The sizes and options of a Conformer, as a checkpoint describes them."""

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

    @property
    def is_parakeet_600m(self) -> bool:
        return (self.layers, self.dim, self.subsampling_factor) == PARAKEET_600M

    @property
    def has_sensitive_inputs(self) -> bool:
        """Whether the subsampling and the projection of distances must stay out of INT8.

        They were measured only on the large offline Parakeets, where they add under 0.5 dB to INT8's noise.
        """
        return self.causal_subsampling or not self.is_parakeet_600m

    def global_frames(self, frames: int) -> range:
        """Return the frames of a clip that are global tokens."""
        return range(0, min(frames, self.global_tokens * self.global_spacing), self.global_spacing)


class Subsampling(Fusible):
    """The convolutional front end. Each stage halves time and frequency.

    With `separable`, every stage but the first is a depthwise and a pointwise convolution.
    """

    def __init__(
        self, weights: Weights, stages: int, channels: int, separable: bool, causal: bool, sensitive: bool
    ):
        super().__init__()
        self.causal, self.channels, self.stages = causal, channels, nn.ModuleList()
        halving = partial(Conv2d, stride=(2, 2), padding=(0, 0) if causal else (1, 1))

        def take(index: int, inputs: int, size: int) -> tuple[Tensor, Tensor]:
            layer = weights / index
            return layer.take("weight", channels, inputs, size, size), layer.take("bias", channels)

        for stage in range(stages):
            if stage and separable:
                depthwise = halving(*take(3 * stage - 1, 1, 3), groups=channels)
                weight, bias = take(3 * stage, channels, 1)
                pointwise = Linear(weight.flatten(1), bias, "relu", sensitive=sensitive)
                self.stages.append(nn.Sequential(depthwise, pointwise))
            else:
                weight, bias = take(2 * stage, channels if stage else 1, 3)
                self.stages.append(halving(weight, bias, groups=1, activation="relu"))

    def parts(self) -> SubsamplingParts:
        return SubsamplingParts(list(self.stages))

    def _halved(self, size: Count) -> Count:
        return size // 2 + 1 if self.causal else (size + 1) // 2

    def reduced(self, size: Count) -> Count:
        """Return how many frames, or mel bands, are left after all stages."""
        for _ in self.stages:
            size = self._halved(size)
        return size

    def max_elements(self, frames: int, mels: int) -> int:
        return self._halved(frames) * self._halved(mels) * self.channels

    def forward(self, features: Tensor, lengths: Tensor | None) -> Tensor:
        """[batch, frames, mels] -> [batch, frames, bands * channels]. No `lengths` means no padding."""
        if lengths is not None or self.causal:
            return self._reduce(features, lengths)
        factor, chunks = 2 ** len(self.stages), []
        step = SUBSAMPLING_CHUNK_FRAMES * factor
        for start in range(0, features.shape[1], step):
            if start == 0:
                chunks.append(self._reduce(features[:, :step], None))
            else:
                # One extra output frame gives the chunk all the left context it needs, and is then dropped.
                chunks.append(self._reduce(features[:, start - factor : start + step], None)[:, 1:])
        return torch.cat(chunks, 1)

    def _reduce(self, features: Tensor, lengths: Tensor | None) -> Tensor:
        if self.fused and lengths is None:
            reduced: Tensor = self.fused(features)
            return reduced
        x = features[..., None]
        for stage in self.stages:
            x = stage(F.pad(x, (0, 0, 2, 1, 2, 1)) if self.causal else x)
            if lengths is not None:
                lengths = self._halved(lengths)
                x = torch.where(valid_frames(lengths, x.shape[1])[..., None, None], x, 0)
        return x.flatten(2)


def _affine(weights: Weights, bias: bool, *shape: int) -> tuple[Tensor, Tensor | None]:
    """Take the weight and the optional bias of a linear layer or a pointwise convolution."""
    return weights.take("weight", *shape).flatten(1), weights.take("bias", shape[0]) if bias else None


def _norm(weights: Weights, dim: int) -> LayerNorm:
    return LayerNorm(weights.take("weight", dim), weights.take("bias", dim))


def _sinusoids(frames: int, dim: int, device: torch.device) -> Tensor:
    """Return embeddings of [2 * frames - 1, dim] for the distances from frames - 1 down to 1 - frames."""
    rates = (torch.arange(0, dim, 2, device=device) * (-math.log(MAX_WAVELENGTH_FRAMES) / dim)).exp()
    angles = torch.arange(frames - 1, -frames, -1, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


class _SelfAttention(nn.Module):
    """Multi-head self-attention with relative positions. `norm` is the LayerNorm that precedes it."""

    def __init__(self, config: ConformerConfig, weights: Weights, norm: LayerNorm):
        super().__init__()
        self.config, dim, heads = config, config.dim, config.heads
        parts = [weights / f"linear_{name}" for name in "qkv"]
        bias = torch.cat([part.take("bias", dim) for part in parts]) if config.bias else None
        weight = torch.cat([part.take("weight", dim, dim) for part in parts])
        self.qkv = Linear(weight, bias, magnitudes=norm.magnitudes())
        self.distance = Linear(
            weights.take("linear_pos.weight", dim, dim), sensitive=config.has_sensitive_inputs
        )
        u, v = (weights.take(f"pos_bias_{name}", heads, dim // heads)[:, None] for name in "uv")
        self.attend = RelativeAttention(u, v, tolerates_bf16=not config.has_sensitive_inputs)
        self.attend_globally = Attention() if config.global_tokens else None
        self.out = Linear(*_affine(weights / "linear_out", config.bias, dim, dim))
        # The table is keyed by the kernel that made it, so that it is freed if that kernel is replaced.
        self._projected: WeakKeyDictionary[Linear, Tensor] = WeakKeyDictionary()

    def distances(self, frames: int, device: torch.device) -> Tensor:
        """Return the projected distance embeddings, [heads, 2 * frames - 1, size]."""
        table = self.distance_table(frames, device)
        middle = table.shape[1] // 2
        return table[:, middle - frames + 1 : middle + frames]

    def distance_table(self, frames: int, device: torch.device) -> Tensor:
        """Return the `distances` for at least this many frames, cached for inference."""
        table = self._projected.get(self.distance)
        if table is None or table.shape[1] < 2 * frames - 1:
            # A captured graph keeps reading the table, so an accelerator gets the full size at once.
            step = CPU_DISTANCE_STEP_FRAMES if device.type == "cpu" else MAX_CACHED_DISTANCE_FRAMES
            size = frames if frames > MAX_CACHED_DISTANCE_FRAMES else math.ceil(frames / step) * step
            sinusoids = _sinusoids(size, self.config.dim, device)
            # Real scores share an offset of up to 200, which the softmax ignores but 16 bits cannot carry.
            # So subtract distance zero's, unless the scores compete with global tokens, which lack it.
            if not self.config.global_tokens:
                sinusoids = sinusoids - sinusoids[size - 1]
            table = self.distance(sinusoids).unflatten(1, (self.config.heads, -1)).transpose(0, 1)
            table = self.attend.arrange_distances(table)
            is_trainable = any(weight.requires_grad for weight in self.distance.parameters())
            if frames <= MAX_CACHED_DISTANCE_FRAMES and not is_trainable:
                self._projected[self.distance] = table
        return table

    def _attend(self, qkv: Tensor, mask: Tensor | None, valid: Tensor | None) -> Tensor:
        frames = qkv.shape[1]
        global_frames = self.config.global_frames(frames)
        qkv = qkv.unflatten(2, (3, self.config.heads, -1)).permute(2, 0, 3, 1, 4)
        out: Tensor = self.attend(qkv, self.distances(frames, qkv.device), mask, global_frames)
        if self.attend_globally is not None:
            picked = slice(0, global_frames.stop, global_frames.step)
            keys = None if valid is None else valid[:, None, None]
            if out.requires_grad:
                out = out.clone()  # the backward pass needs the attention's own output unchanged
            out[:, :, picked] = self.attend_globally(qkv[0, :, :, picked], qkv[1], qkv[2], keys)
        return out.transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, packing: Packing, masks: Sequence[Tensor | None]) -> Tensor:
        batches = zip(packing.batches(self.qkv(x)), masks, strict=True)
        out: Tensor = self.out(pack([self._attend(qkv, mask, packing.valid) for qkv, mask in batches]))
        return out


class _Convolution(nn.Module):
    """The convolution module: pointwise, gated depthwise, pointwise. `norm` is the LayerNorm before it."""

    def __init__(self, config: ConformerConfig, weights: Weights, norm: LayerNorm):
        super().__init__()
        dim, width = config.dim, config.conv_kernel
        left = width // 2 if config.conv_left is None else config.conv_left
        expand = _affine(weights / "pointwise_conv1", config.bias, 2 * dim, dim, 1)
        self.expand = Linear(*expand, magnitudes=norm.magnitudes())
        weight = weights.take("depthwise_conv.weight", dim, 1, width)
        bias = weights.take("depthwise_conv.bias", dim) if config.bias else None
        self.rest = nn.Sequential()
        if config.conv_norm == "batch_norm":
            weight, bias = fold_batch_norm(weight, bias, weights / "batch_norm", BATCH_NORM_EPS)
        else:
            self.rest.extend([_norm(weights / "batch_norm", dim), Silu()])
        self.depthwise = GatedConv(weight, bias, left, silu=not self.rest)
        self.rest.append(Linear(*_affine(weights / "pointwise_conv2", config.bias, dim, dim, 1)))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        out: Tensor = self.rest(self.depthwise(self.expand(x), packing.clip_rows, packing.valid))
        return out


def _feed_forward(config: ConformerConfig, weights: Weights, norm: LayerNorm) -> nn.Sequential:
    dim, inner = config.dim, config.feed_forward
    return nn.Sequential(
        Linear(*_affine(weights / "linear1", config.bias, inner, dim), "silu", magnitudes=norm.magnitudes()),
        Linear(*_affine(weights / "linear2", config.bias, dim, inner)),
    )


class ConformerLayer(nn.Module):
    """One layer: feed-forward, self-attention, convolution, feed-forward.

    Each module's residual sum is fused with the LayerNorm that precedes the next module.
    """

    def __init__(self, config: ConformerConfig, weights: Weights):
        super().__init__()
        names = "feed_forward1", "self_att", "conv", "feed_forward2", "out"
        first, attention, convolution, last, out = (_norm(weights / f"norm_{n}", config.dim) for n in names)
        self.before_first = first
        self.first = _feed_forward(config, weights / "feed_forward1", first)
        self.after_first = ResidualNorm(attention, 0.5)
        self.attention = _SelfAttention(config, weights / "self_attn", attention)
        self.after_attention = ResidualNorm(convolution, 1.0)
        self.convolution = _Convolution(config, weights / "conv", convolution)
        self.after_convolution = ResidualNorm(last, 1.0)
        self.last = _feed_forward(config, weights / "feed_forward2", last)
        self.after_last = ResidualNorm(out, 0.5)

    def parts(self) -> ConformerLayerParts:
        return ConformerLayerParts(
            before_first=self.before_first,
            first=list(self.first),
            after_first=self.after_first,
            qkv=self.attention.qkv,
            attend=self.attention.attend,
            attention_out=self.attention.out,
            after_attention=self.after_attention,
            expand=self.convolution.expand,
            depthwise=self.convolution.depthwise,
            after_depthwise=list(self.convolution.rest),
            after_convolution=self.after_convolution,
            last=list(self.last),
            after_last=self.after_last,
        )

    def forward(self, x: Tensor, packing: Packing, masks: Sequence[Tensor | None]) -> Tensor:
        x, normalized = self.after_first(x, self.first(self.before_first(x)))
        x, normalized = self.after_attention(x, self.attention(normalized, packing, masks))
        x, normalized = self.after_convolution(x, self.convolution(normalized, packing))
        out: Tensor = self.after_last(x, self.last(normalized))[1]
        return out


def _attention_mask(
    config: ConformerConfig, frames: int, valid: Tensor | None, device: torch.device
) -> Tensor | None:
    """Return a mask of [batch or 1, 1, frames or 1, keys] that is True where a query may attend to a key.

    The keys are the frames and then the global tokens. None means that every query attends to every key.
    """
    left, right = config.context
    mask = None
    if left >= 0 or right >= 0:
        position = torch.arange(frames, device=device)
        if config.chunked and right >= 0:
            position, left, right = position // (right + 1), left // (right + 1), 0
        if left < 0:
            left = frames
        if right < 0:
            right = frames
        distance = position[:, None] - position
        mask = ((distance <= left) & (-distance <= right))[None]
    if valid is not None:
        # A padding frame may attend to its whole context, so that no row is wholly masked.
        mask = valid[:, None] if mask is None else mask & (valid[:, None] | ~valid[..., None])
    if mask is not None and (global_frames := config.global_frames(frames)):
        seen = (
            mask.new_ones(1, len(global_frames))
            if valid is None
            else valid[:, : global_frames.stop : global_frames.step]
        )
        mask = torch.cat([mask, seen[:, None].expand(*mask.shape[:2], -1)], 2)
    return None if mask is None else mask[:, None]


class ConformerEncoder(Encoder, Fusible):
    """Mel features, subsampling and a stack of Conformer layers."""

    def __init__(self, config: ConformerConfig, weights: Weights):
        super().__init__()
        if config.dim % config.heads or config.dim % 2:
            raise CheckpointError(f"d_model, {config.dim}, must be even and a multiple of n_heads.")
        self.config, self.dim = config, config.out_dim or config.dim
        self.frame_seconds = config.subsampling_factor * config.features.hop / SAMPLE_RATE
        self.is_accurate_in_int8 = config.is_parakeet_600m
        self.features = MelFeatures(config.features, weights)
        weights = weights / "encoder"
        self.subsampling = Subsampling(
            weights / "pre_encode.conv",
            stages=config.subsampling_factor.bit_length() - 1,
            channels=config.subsampling_channels,
            separable=config.subsampling == "dw_striding",
            causal=config.causal_subsampling,
            sensitive=config.has_sensitive_inputs,
        )
        self.embed = self._embedding(weights / "pre_encode.out")
        self.layers = nn.ModuleList(
            ConformerLayer(config, weights / "layers" / n) for n in range(config.layers)
        )
        self.out: nn.Module = nn.Identity()
        if config.out_dim:
            self.out = Linear(*_affine(weights / "out_proj", True, self.dim, config.dim), sensitive=True)

    def _embedding(self, weights: Weights) -> Linear:
        """Build the layer after subsampling. NeMo orders its inputs by channel first, and we by band."""
        dim, channels = self.config.dim, self.config.subsampling_channels
        bands = self.subsampling.reduced(self.config.features.mels)
        weight = weights.take("weight", dim, channels * bands).unflatten(1, (channels, bands)).mT.flatten(1)
        scale = math.sqrt(dim) if self.config.xscaling else 1.0
        return Linear(
            weight * scale, weights.take("bias", dim) * scale, sensitive=self.config.has_sensitive_inputs
        )

    def parts(self) -> ConformerParts:
        return ConformerParts([cast(ConformerLayer, layer).parts() for layer in self.layers])

    def frames(self, samples: Count) -> Count:
        frames = self.features.frames(samples)
        has_frames = frames > 0  # a factor, because `frames` may be an int or a tensor
        return self.subsampling.reduced(frames) * has_frames

    def max_elements(self, samples: int) -> int:
        config, frames = self.config, self.frames(samples)
        return max(
            self.features.max_elements(samples),
            self.subsampling.max_elements(self.features.frames(samples), config.features.mels),
            frames * max(config.feed_forward, 3 * config.dim, config.heads * 2 * frames),
        )

    def _subsample(self, audio: Tensor, samples: Tensor) -> Tensor:
        lengths = self.features.frames(samples) if self.placement.fixed_shapes else None
        out: Tensor = self.subsampling(self.features(audio, samples), lengths)
        return out

    def encode(self, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        packing = Packing(self.frames(samples), self.frames(audio.shape[1]), self.placement)
        embedded = []
        for part in split_batch(audio, samples, self.placement):
            embedded.append(self.embed(pack([self._subsample(*part)]))[None])
            yield
        layers = self.run_layers(pack(embedded), packing)
        del embedded
        return (yield from layers)

    def run_layers(self, x: Tensor, packing: Packing) -> Steps[Tensor]:
        """Run the layers on packed frames, [rows, n], and return a padded batch."""
        masks = [
            _attention_mask(self.config, batch.shape[1], packing.valid, x.device)
            for batch in packing.batches(x)
        ]
        if self.fused and not self.config.global_tokens and all(mask is None for mask in masks):
            x = yield from self._run_fused(self.fused, x, packing.clip_rows)
        else:
            for layer in self.layers:
                yield
                x = layer(x, packing, masks)
        return packing.unpack(self.out(x))

    def _run_fused(self, fused: Callable[..., Tensor], x: Tensor, clip_rows: Sequence[int]) -> Steps[Tensor]:
        attentions = [(n, cast(ConformerLayer, layer).attention) for n, layer in enumerate(self.layers)]
        layers_per_step, frames = max(1, FUSED_ROWS_PER_STEP // len(x)), max(clip_rows)
        for first in range(0, len(attentions), layers_per_step):
            yield
            step = attentions[first : first + layers_per_step]
            x = fused(x, clip_rows, {n: attention.distance_table(frames, x.device) for n, attention in step})
        return x
