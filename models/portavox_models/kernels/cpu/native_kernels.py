"""Optimised kernels that call the C code in `native/`. They compute in FP32, apart from matrix products.

The C code trusts its arguments, so each kernel here checks shapes before it calls it.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from portavox_models.accelerator.native import Struct
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels import quantization
from portavox_models.kernels.attention import NO_GLOBAL_TOKENS, Attention, CachedAttention, RelativeAttention
from portavox_models.kernels.convolution import Conv2d, GatedConv, zero_padding
from portavox_models.kernels.cpu import native
from portavox_models.kernels.cpu.native import contiguous_fp32
from portavox_models.kernels.cpu.native.panels import FloatPanels, Int8Panels
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.mel import MelSpectrum
from portavox_models.kernels.norm import LayerNorm, ResidualNorm
from portavox_models.kernels.registry import (
    Kernel,
    OptimisedKernel,
    Reference,
    copy_weight,
    implements,
    optimise,
)
from portavox_models.kernels.transducer import Advance, BestLabel, LstmCell

MIN_TILED_QUERIES = 16  # for fewer, packing a head's keys and values into tiles costs more than it saves


class NativeKernel(OptimisedKernel[Reference]):
    """The base class of the kernels here. By default one applies wherever the native library is loaded."""

    @classmethod
    def supports(cls, reference: Reference, placement: Placement) -> bool:
        return placement.native is not None

    def __init__(self, reference: Reference, placement: Placement):
        super().__init__(reference, placement)
        assert placement.native is not None
        self.library = placement.native


def _is_beside_int8(reference: Kernel, placement: Placement) -> bool:
    """Return whether the model runs in INT8, and this kind of kernel has not fallen back to FP32."""
    return placement.int8 and reference.kind not in placement.in_fp32


@implements(Linear, backend="native")
class NativeInt8Linear(NativeKernel[Linear]):
    """Quantises the input, multiplies in INT8, rescales, adds the bias and activates, all in one call."""

    @classmethod
    def supports(cls, reference: Linear, placement: Placement) -> bool:
        return placement.native_matmul is not None and quantization.may_quantize(reference, placement)

    def __init__(self, reference: Linear, placement: Placement):
        super().__init__(reference, placement)
        if reference.magnitudes is None:
            smoothing = torch.ones(reference.weight.shape[1])
        else:
            smoothing = quantization.smoothing_factors(reference.weight, reference.magnitudes)
        self.panels = Int8Panels(
            self.library, reference.weight, reference.bias, reference.activation, smoothing
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.panels(x).to(self.dtype)


@implements(Linear, backend="native")
class NativeFloatLinear(NativeKernel[Linear]):
    """Multiplies in BF16 or FP32, adds the bias and activates, all in one call."""

    @classmethod
    def supports(cls, reference: Linear, placement: Placement) -> bool:
        if placement.native_matmul is None or quantization.may_quantize(reference, placement):
            return False
        dtype = placement.dtype_of(reference.kind)
        # oneDNN is slower in BF16. In FP32 its last bit depends on the batch, which INT8 would magnify.
        return dtype == torch.bfloat16 or (placement.int8 and dtype == torch.float32)

    def __init__(self, reference: Linear, placement: Placement):
        super().__init__(reference, placement)
        in_bf16 = reference.tolerates_bf16 and _is_beside_int8(reference, placement) and self.library.has_bf16
        weight = reference.weight.to(torch.bfloat16 if in_bf16 else self.dtype)[None]
        self.panels = FloatPanels(self.library, weight, reference.bias, reference.activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.panels(x).to(self.dtype)


@implements(MelSpectrum, backend="native")
class NativeMelSpectrum(NativeKernel[MelSpectrum]):
    """Takes a few frames at a time from samples to mels, and skips the zeros of each filter."""

    @classmethod
    def supports(cls, reference: MelSpectrum, placement: Placement) -> bool:
        is_power_of_two = len(reference.window).bit_count() == 1
        return placement.native is not None and is_power_of_two and reference.power == 2

    def __init__(self, reference: MelSpectrum, placement: Placement):
        super().__init__(reference, placement)
        self.dtype = torch.float32
        n_fft, (bins, self.mels) = len(reference.window), reference.filters.shape
        reversed_indices = [int(f"{index:0{n_fft.bit_length() - 1}b}"[::-1], 2) for index in range(n_fft)]
        roots = torch.exp(-2j * torch.pi * torch.arange(n_fft // 2, dtype=torch.float64) / n_fft)
        is_used = (reference.filters != 0).byte()
        self.struct = Struct(
            n_fft=n_fft,
            hop=reference.hop,
            mels=self.mels,
            preemphasis=float(reference.preemphasis),
            window=contiguous_fp32(reference.window.clone()),
            reversed=torch.tensor(reversed_indices),
            roots=contiguous_fp32(torch.view_as_real(roots)),
            filters=contiguous_fp32(reference.filters.T.clone()),
            bands=torch.stack([is_used.argmax(0), bins - is_used.flip(0).argmax(0)], 1),
        )

    def forward(self, audio: Tensor, samples: Tensor, frames: int) -> Tensor:
        batch, size = audio.shape
        lengths = samples.long().expand(batch).contiguous()
        out = torch.empty(batch, frames, self.mels, dtype=torch.float32)
        self.library("mel_spectrum", self.struct, contiguous_fp32(audio), lengths, out, batch, size, frames)
        return out


@implements(Conv2d, backend="native")
class NativeDepthwiseConv(NativeKernel[Conv2d]):
    """Runs a small convolution in which each output channel reads one input channel."""

    @classmethod
    def supports(cls, reference: Conv2d, placement: Placement) -> bool:
        outputs, inputs_per_group, height, width = reference.weight.shape
        return (
            placement.native is not None
            and inputs_per_group == 1
            and reference.groups in (1, outputs)
            and height * width <= native.MAX_TAPS
            and reference.dilation == (1, 1)
        )

    def __init__(self, reference: Conv2d, placement: Placement):
        super().__init__(reference, placement)
        self.dtype = torch.float32
        self.channels, _, *self.taps = reference.weight.shape
        self.stride, self.padding, self.inputs = reference.stride, reference.padding, reference.groups
        self.struct = _depthwise_struct(reference, reference.padding)

    def forward(self, x: Tensor) -> Tensor:
        x = contiguous_fp32(x)
        if x.shape[3] != self.inputs:
            raise RuntimeError(f"A layer of {self.inputs} inputs was given {x.shape[3]}.")
        axes = zip(x.shape[1:3], self.padding, self.taps, self.stride, strict=True)
        height, width = ((size + 2 * pad - taps) // stride + 1 for size, pad, taps, stride in axes)
        out = x.new_empty((len(x), height, width, self.channels))
        self.library("depthwise", self.struct, x, out, *x.shape[:3], height, width)
        return out


def _depthwise_struct(layer: Conv2d, padding: tuple[int, int]) -> Struct:
    """Return the C code's `struct depthwise`, with this much padding above and before the input."""
    channels, _, *sizes = layer.weight.shape
    down, across = (
        Struct(taps=taps, stride=stride, padding=before)
        for taps, stride, before in zip(sizes, layer.stride, padding, strict=True)
    )
    return Struct(
        inputs=layer.groups,
        channels=channels,
        activation=native.ACTIVATIONS[layer.activation],
        down=down,
        across=across,
        weight=layer.weight[:, 0].permute(1, 2, 0).clone(memory_format=torch.contiguous_format),
        bias=torch.zeros(channels) if layer.bias is None else layer.bias.clone(),
    )


@implements(GatedConv, backend="native")
class NativeGatedConv(NativeKernel[GatedConv]):
    """Computes the GLU natively, ahead of the native depthwise convolution."""

    @classmethod
    def supports(cls, reference: GatedConv, placement: Placement) -> bool:
        return NativeDepthwiseConv.supports(reference.conv1d.conv2d, placement)

    def __init__(self, reference: GatedConv, placement: Placement):
        super().__init__(reference, placement)
        self.dtype = torch.float32
        self.conv1d = optimise(reference.conv1d, placement)
        self.struct = _depthwise_struct(reference.conv1d.conv2d, (0, reference.left))  # for a fused layer

    def forward(
        self, x: Tensor, clip_rows: Sequence[int] | None = None, valid: Tensor | None = None
    ) -> Tensor:
        channels = x.shape[-1] // 2
        gated = torch.empty((*x.shape[:-1], channels), dtype=torch.float32)
        self.library("gate", contiguous_fp32(x), gated, x.shape[:-1].numel(), channels)
        out: Tensor = self.conv1d.forward(zero_padding(gated, valid), clip_rows)
        return out


@implements(Attention, backend="native")
class NativeAttention(NativeKernel[Attention]):
    """Attends without storing the scores. Calls with a mask go to the next best kernel.

    Beside INT8, which is coarser, it multiplies in BF16 if the processor can. The softmax is always in FP32.
    """

    @classmethod
    def supports(cls, reference: Attention, placement: Placement) -> bool:
        return placement.native_matmul is not None

    def __init__(self, reference: Attention, placement: Placement):
        super().__init__(reference, placement)
        self.fallback = optimise(reference, replace(placement, native=None))
        self.allows_bf16 = _is_beside_int8(reference, placement) or self.dtype == torch.bfloat16
        in_bf16 = self.allows_bf16 and self.library.has_bf16
        self.product_format = native.FORMATS[torch.bfloat16 if in_bf16 else torch.float32]

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            attended: Tensor = self.fallback.forward(query, key, value, mask)
            return attended
        operands = [_with_contiguous_rows(each.float()) for each in (query, key, value)]
        layout, out = _attention_layout(*operands)
        self.library("tiled_attention", self.product_format, layout, *operands, out)
        return out.to(self.dtype).transpose(1, 2)


@implements(CachedAttention, backend="native")
class NativeCachedAttention(NativeAttention):
    """Reads a KV cache where it lies. A step is bound by memory, so beside INT8 the cache is in BF16."""

    def __init__(self, reference: Attention, placement: Placement):
        super().__init__(reference, placement)
        self.cache_dtype = torch.bfloat16 if self.allows_bf16 else torch.float32

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        batch, _, queries, _ = query.shape
        if mask is not None:
            mask = mask.expand(batch, 1, queries, key.shape[2]).bool().contiguous()
        elif queries >= MIN_TILED_QUERIES:
            return super().forward(query, key, value)
        cached = key.to(self.cache_dtype), value.to(self.cache_dtype)
        operands = [_with_contiguous_rows(each) for each in (query.float(), *cached)]
        layout, out = _attention_layout(*operands)
        self.library("cached_attention", native.FORMATS[self.cache_dtype], layout, *operands, mask, out)
        return out.to(self.dtype).transpose(1, 2)


def _with_contiguous_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def _attention_layout(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Return the C code's `struct layout` for these operands, and memory for its result."""
    batch, heads, queries, size = query.shape
    keys = key.shape[2]
    if not (query.numel() and keys and key.shape == value.shape == (batch, heads, keys, size)):
        raise RuntimeError(f"Queries of {query.shape} do not suit keys of {key.shape} and {value.shape}.")
    strides = (stride for operand in (query, key, value) for stride in operand.stride()[:3])
    layout = torch.tensor([batch, heads, queries, keys, size, *strides])
    return layout, query.new_empty(batch, queries, heads, size)


@implements(RelativeAttention, backend="native")
class NativeRelativeAttention(NativeKernel[RelativeAttention]):
    """Attends without storing the scores. Calls with a mask or global tokens go to the next best kernel."""

    def __init__(self, reference: RelativeAttention, placement: Placement):
        super().__init__(reference, placement)
        self.fallback = optimise(reference, replace(placement, native=None))
        self.heads, _, self.size = reference.key_bias.shape
        in_bf16 = reference.tolerates_bf16 and _is_beside_int8(reference, placement)
        self.table_dtype = torch.bfloat16 if in_bf16 else self.dtype
        self.struct = attention_struct(reference.key_bias, reference.distance_bias, self.dtype)

    def arrange_distances(self, distances: Tensor) -> Tensor:
        """Make the distance axis the innermost one in memory, which is how the C code reads the table."""
        return distances.to(self.table_dtype).mT.contiguous().mT

    def distances_struct(self, distances: Tensor, frames: int) -> Struct:
        """Return the C code's `struct distances`, for a table that is centred on 0 and reaches this far."""
        heads, columns, size = distances.shape
        if (heads, size) != (self.heads, self.size) or columns < 2 * frames - 1:
            raise RuntimeError(f"Distances of {distances.shape} do not suit {frames} frames.")
        pitch = distances.stride(2)
        if distances.dtype not in native.FORMATS or distances.stride() != (size * pitch, 1, pitch):
            distances, pitch = contiguous_fp32(distances.mT), columns
        return Struct(table=distances, format=native.FORMATS[distances.dtype], pitch=pitch, zero=columns // 2)

    def forward(
        self, qkv: Tensor, distances: Tensor, mask: Tensor | None, global_tokens: range = NO_GLOBAL_TOKENS
    ) -> Tensor:
        if mask is not None or global_tokens:
            attended: Tensor = self.fallback.forward(qkv, distances, mask, global_tokens)
            return attended
        _, batch, heads, frames, size = qkv.shape
        if (heads, size) != (self.heads, self.size):
            raise RuntimeError(f"{self.heads} heads of {self.size} do not suit frames of {qkv.shape}.")
        by_frame = contiguous_fp32(qkv.permute(1, 3, 0, 2, 4))  # no copy, as the Conformer lays it out
        out = by_frame.new_empty(batch, frames, heads, size)
        table = self.distances_struct(distances, frames)
        self.library("relative_attention", self.struct, table, by_frame, out, batch, frames)
        return out.transpose(1, 2)


def attention_struct(key_bias: Tensor, distance_bias: Tensor, dtype: torch.dtype) -> Struct:
    """Return the C code's `struct relative_attention`. The biases are rounded as the plain kernel's are."""
    heads, _, size = key_bias.shape
    key_bias, distance_bias = (
        contiguous_fp32(copy_weight(bias, bias.device, dtype)) for bias in (key_bias, distance_bias)
    )
    return Struct(heads=heads, size=size, key_bias=key_bias, distance_bias=distance_bias)


class NativeNorm(NativeKernel[Reference]):
    """The base class of the two norms."""

    @classmethod
    def supports(cls, reference: Reference, placement: Placement) -> bool:
        # In 16 bits, converting to FP32 and back would cost more than these kernels save.
        return placement.native is not None and placement.dtype_of(reference.kind) == torch.float32


@implements(LayerNorm, backend="native")
class NativeLayerNorm(NativeNorm[LayerNorm]):
    """Normalises each row, with the same bits as a fused layer does."""

    def __init__(self, reference: LayerNorm, placement: Placement):
        super().__init__(reference, placement)
        self.size = len(reference.weight)
        self.struct = _norm_struct(reference)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.size:
            raise RuntimeError(f"A norm of {self.size} inputs was given {x.shape}.")
        out = torch.empty(x.shape, dtype=torch.float32)
        self.library("layer_norm", self.struct, contiguous_fp32(x), out, x.shape[:-1].numel())
        return out


@implements(ResidualNorm, backend="native")
class NativeResidualNorm(NativeNorm[ResidualNorm]):
    """Adds and normalises each row while it is in the cache."""

    def __init__(self, reference: ResidualNorm, placement: Placement):
        super().__init__(reference, placement)
        self.size = len(reference.norm.weight)
        self.struct = Struct(norm=_norm_struct(reference.norm), step=float(reference.step))

    def forward(self, x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape != update.shape or x.shape[1:] != (self.size,):
            raise RuntimeError(f"A norm of {self.size} inputs was given {x.shape} and {update.shape}.")
        summed = torch.empty(x.shape, dtype=torch.float32)
        normalized = torch.empty(x.shape, dtype=torch.float32)
        inputs = contiguous_fp32(x), contiguous_fp32(update)
        self.library("residual_norm", self.struct, *inputs, summed, normalized, len(x))
        return summed, normalized


def _norm_struct(layer: LayerNorm) -> Struct:
    weight, bias = (contiguous_fp32(each.detach().clone()) for each in (layer.weight, layer.bias))
    return Struct(size=len(weight), weight=weight, bias=bias, eps=float(layer.eps))


@implements(LstmCell, backend="native")
class NativeLstmCell(NativeKernel[LstmCell]):
    """Applies all four gates in one pass."""

    def forward(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        batch, size = cell.shape
        gates = contiguous_fp32(gates).view(batch, 4, size)  # raises if the shapes do not match
        cell = contiguous_fp32(cell)
        new_hidden, new_cell = torch.empty_like(cell), torch.empty_like(cell)
        self.library("lstm_cell", gates, cell, new_hidden, new_cell, batch, size)
        return new_hidden, new_cell


@implements(BestLabel, backend="native")
class NativeBestLabel(NativeKernel[BestLabel]):
    """Finds the best label, its log-probability and the best duration in one call."""

    def __init__(self, reference: BestLabel, placement: Placement):
        super().__init__(reference, placement)
        self.labels = reference.labels

    def forward(
        self, logits: Tensor, bonus: Tensor | None = None, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch, frames, outputs = logits.shape
        if outputs < self.labels:
            raise RuntimeError(f"{outputs} logits are too few for {self.labels} labels.")
        if bonus is not None:
            bonus = contiguous_fp32(bonus.expand(batch, self.labels))
        if bias is not None:
            bias = contiguous_fp32(bias.expand(batch, self.labels))
        label, duration = torch.empty(2, batch, frames, dtype=torch.long)
        logprob = torch.empty(batch, frames, dtype=torch.float32)
        inputs = contiguous_fp32(logits), bonus, bias
        self.library("best_label", *inputs, label, logprob, duration, batch, frames, outputs, self.labels)
        return label, logprob, duration


@implements(Advance, backend="native")
class NativeAdvance(NativeKernel[Advance]):
    """Walks each clip's window in one call, using the reference's tables."""

    def __init__(self, reference: Advance, placement: Placement):
        super().__init__(reference, placement)
        max_window, kind_count, duration_count = reference.skips.shape
        self.struct = Struct(
            max_window=max_window,
            kind_count=kind_count,
            duration_count=duration_count,
            kinds=reference.kinds.contiguous(),
            skips=reference.skips.contiguous(),
            moves=reference.moves.contiguous(),
        )

    def forward(self, labels: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        batch, window = labels.shape
        integers = torch.empty(6, batch, dtype=torch.long)
        emitted, logprob = torch.empty(batch, dtype=torch.bool), torch.empty(batch, dtype=torch.float32)
        inputs = [tensor.contiguous() for tensor in (labels, *others)]
        self.library("advance", self.struct, *inputs, integers, emitted, logprob, batch, window)
        time, symbols, token, label, offset, duration = integers.unbind()
        return time, symbols, token, emitted, label, offset, duration, logprob
