"""Fused kernels in C: a Conformer's subsampling, its layers, and a transducer's search, all in INT8.

For one short clip, Python would otherwise take a third of the time, between some 400 calls.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn

from portavox_models.accelerator.native import Struct, pointers_to
from portavox_models.kernels.cpu.native import contiguous_fp32
from portavox_models.kernels.cpu.native_kernels import (
    NativeAdvance,
    NativeBestLabel,
    NativeDepthwiseConv,
    NativeGatedConv,
    NativeInt8Linear,
    NativeLayerNorm,
    NativeLstmCell,
    NativeRelativeAttention,
    NativeResidualNorm,
)
from portavox_models.kernels.fusion import (
    ConformerLayerParts,
    ConformerParts,
    FusedKernel,
    SearchParts,
    SubsamplingParts,
    fuses,
)
from portavox_models.kernels.transducer import Prediction


def _are_native_int8(*layers: nn.Module) -> bool:
    """Return whether all are linear layers in native INT8, with results in FP32."""
    return all(isinstance(layer, NativeInt8Linear) and layer.dtype == torch.float32 for layer in layers)


def _struct(kernel: nn.Module) -> Struct:
    """Return the C struct of a native kernel."""
    return cast(Struct, kernel.panels.struct if isinstance(kernel, NativeInt8Linear) else kernel.struct)


def _halves_natively(layer: nn.Module) -> bool:
    if not isinstance(layer, NativeDepthwiseConv):
        return False
    return (layer.taps, layer.stride, layer.padding) == ([3, 3], (2, 2), (1, 1))


def _is_separable(stage: nn.Module) -> bool:
    return isinstance(stage, nn.Sequential) and _halves_natively(stage[0]) and _are_native_int8(stage[1])


@fuses(SubsamplingParts)
class NativeSubsampling(FusedKernel[SubsamplingParts]):
    """Runs the centred, separable subsampling of a FastConformer."""

    @classmethod
    def supports(cls, parts: SubsamplingParts) -> bool:
        return (
            len(parts.stages) > 1
            and _halves_natively(parts.stages[0])
            and all(map(_is_separable, parts.stages[1:]))
        )

    def __init__(self, parts: SubsamplingParts):
        first = cast(NativeDepthwiseConv, parts.stages[0])
        later = [
            Struct(depthwise=_struct(depthwise), pointwise=_struct(pointwise))
            for depthwise, pointwise in cast(list[nn.Sequential], parts.stages[1:])
        ]
        self.library, self.channels, self.factor = first.library, first.channels, 2 ** len(parts.stages)
        self.struct = Struct(first=first.struct, stage_count=len(later), stages=pointers_to(later))

    def __call__(self, features: Tensor) -> Tensor:
        """[batch, frames, mels] -> [batch, frames, bands * channels], for clips without padding."""
        batch, frames, mels = features.shape
        height, bands = math.ceil(frames / self.factor), math.ceil(mels / self.factor)
        out = torch.empty(batch, height, bands * self.channels, dtype=torch.float32)
        for clip in range(batch):
            self.library("subsample", self.struct, contiguous_fp32(features[clip]), out[clip], frames, mels)
        return out


def is_native_layer(parts: ConformerLayerParts, attention: type[nn.Module] = NativeRelativeAttention) -> bool:
    """Return whether the C code can run this layer, with this class of attention kernel."""
    linears = *parts.first, parts.qkv, parts.attention_out, parts.expand, *parts.after_depthwise, *parts.last
    norms = parts.after_first, parts.after_attention, parts.after_convolution, parts.after_last
    return (
        _are_native_int8(*linears)
        and all(isinstance(norm, NativeResidualNorm) for norm in norms)
        and isinstance(parts.before_first, NativeLayerNorm)
        and isinstance(parts.attend, attention)
        and isinstance(parts.depthwise, NativeGatedConv)
    )


def layer_struct(parts: ConformerLayerParts) -> Struct:
    """Return the C code's `struct conformer_layer`."""
    first, last = (Struct(up=_struct(up), down=_struct(down)) for up, down in (parts.first, parts.last))
    [convolution_out] = parts.after_depthwise
    return Struct(
        before_first=_struct(parts.before_first),
        first=first,
        after_first=_struct(parts.after_first),
        qkv=_struct(parts.qkv),
        attend=_struct(parts.attend),
        attention_out=_struct(parts.attention_out),
        after_attention=_struct(parts.after_attention),
        expand=_struct(parts.expand),
        depthwise=_struct(parts.depthwise),
        convolution_out=_struct(convolution_out),
        after_convolution=_struct(parts.after_convolution),
        last=last,
        after_last=_struct(parts.after_last),
    )


@fuses(ConformerParts)
class NativeConformer(FusedKernel[ConformerParts]):
    """Runs consecutive layers with full attention on packed clips."""

    @classmethod
    def supports(cls, parts: ConformerParts) -> bool:
        return bool(parts.layers) and all(map(is_native_layer, parts.layers))

    def __init__(self, parts: ConformerParts):
        self.attend = cast(NativeRelativeAttention, parts.layers[0].attend)
        self.dim = self.attend.heads * self.attend.size
        self.layers = [layer_struct(layer) for layer in parts.layers]

    def __call__(self, x: Tensor, clip_rows: Sequence[int], distances: Mapping[int, Tensor]) -> Tensor:
        """[rows, dim] -> [rows, dim]. `distances` has the index of each layer to run, and its table."""
        if x.shape != (sum(clip_rows), self.dim) or min(clip_rows) < 1:
            raise RuntimeError(f"A layer of {self.dim} inputs was given {x.shape} as clips of {clip_rows}.")
        longest, starts = max(clip_rows), torch.tensor([0, *accumulate(clip_rows)])
        layers = pointers_to(self.layers[index] for index in distances)
        tables = pointers_to(self.attend.distances_struct(table, longest) for table in distances.values())
        x = contiguous_fp32(x)
        out = torch.empty_like(x)
        self.attend.library(
            "conformer_layers", layers, tables, len(distances), x, out, starts, len(clip_rows)
        )
        return out


@fuses(SearchParts)
class NativeGreedySearch(FusedKernel[SearchParts]):
    """Takes many steps of the search, without keywords."""

    @classmethod
    def supports(cls, parts: SearchParts) -> bool:
        return (
            isinstance(parts.prediction, Prediction)
            and _are_native_int8(*parts.prediction.linears, parts.joint)
            and parts.activation == "relu"
            and isinstance(parts.prediction.cell, NativeLstmCell)
            and isinstance(parts.best, NativeBestLabel)
            and isinstance(parts.advance, NativeAdvance)
        )

    def __init__(self, parts: SearchParts):
        prediction, joint = cast(Prediction, parts.prediction), cast(NativeInt8Linear, parts.joint)
        *gates, project = map(_struct, prediction.linears)
        self.library, self.width = joint.library, joint.panels.inputs
        self.layers, self.hidden = len(gates), prediction.hidden
        self.labels = cast(NativeBestLabel, parts.best).labels
        self.struct = Struct(
            embedding=contiguous_fp32(prediction.embedding),
            embedding_size=prediction.embedding.shape[1],
            layers=self.layers,
            hidden_size=self.hidden,
            labels=self.labels,
            gates=pointers_to(gates),
            project=project,
            joint=_struct(joint),
            rules=_struct(parts.advance),
        )

    def __call__(
        self,
        frames: Tensor,
        lengths: Tensor,
        bias: Tensor | None,
        cursor: Tensor,
        state: Tensor,
        record: Tensor,
        logprobs: Tensor,
    ) -> None:
        """Update the last four in place, as the decoder's loop does. `record` has only the steps' lines."""
        clips, max_frames, width = frames.shape
        if width != self.width or lengths.shape != (clips,) or lengths.max() > max_frames:
            raise RuntimeError(f"A joint of {self.width} inputs was given {frames.shape} for {lengths}.")
        steps = len(logprobs)
        _check_buffer("cursor", cursor, torch.long, 4, clips)
        _check_buffer("state", state, torch.float32, self.layers, 2, clips, self.hidden)
        _check_buffer("record", record, torch.long, 4 * steps, clips)
        _check_buffer("logprobs", logprobs, torch.float32, steps, clips)
        time, symbols, token, _ = cursor
        search = Struct(
            clips=clips,
            max_frames=max_frames,
            steps=steps,
            frames=contiguous_fp32(frames),
            lengths=lengths.long().contiguous(),
            bias=None if bias is None else contiguous_fp32(bias.expand(clips, self.labels)),
            time=time,
            symbols=symbols,
            token=token,
            state=state,
            record=record,
            logprobs=logprobs,
        )
        self.library("greedy_search", self.struct, search)


def _check_buffer(name: str, buffer: Tensor, dtype: torch.dtype, *shape: int) -> None:
    """Raise unless the C code can write to this buffer in place."""
    if (buffer.dtype, buffer.shape) != (dtype, shape) or not buffer.is_contiguous():
        raise RuntimeError(f"The search's {name} must be a contiguous {dtype} of {shape}.")
