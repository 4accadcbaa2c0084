"""The native kernels of a streaming Conformer's step: its attention, and in INT8 all its layers at once."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from portavox_models.accelerator.native import Struct, pointers_to
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.chunk_attention import ChunkAttention
from portavox_models.kernels.cpu.native import contiguous_fp32
from portavox_models.kernels.cpu.native_fused import is_native_layer, layer_struct
from portavox_models.kernels.cpu.native_kernels import (
    NativeKernel,
    NativeLayerNorm,
    NativeNorm,
    attention_struct,
)
from portavox_models.kernels.fusion import ChunkParts, ConformerLayerParts, FusedKernel, fuses
from portavox_models.kernels.norm import Silu
from portavox_models.kernels.registry import implements


@implements(Silu, backend="native")
class NativeSilu(NativeNorm[Silu]):
    """Applies SiLU, with the same bits as a fused layer does."""

    def forward(self, x: Tensor) -> Tensor:
        out = torch.empty(x.shape, dtype=torch.float32)
        self.library("silu", contiguous_fp32(x), out, x.shape[:-1].numel(), x.shape[-1])
        return out


@implements(ChunkAttention, backend="native")
class NativeChunkAttention(NativeKernel[ChunkAttention]):
    """Reads keys and values where they lie in the cache, which the reference must first gather."""

    @classmethod
    def supports(cls, reference: ChunkAttention, placement: Placement) -> bool:
        return placement.native is not None and placement.dtype_of(reference.kind) == torch.float32

    def __init__(self, reference: ChunkAttention, placement: Placement):
        super().__init__(reference, placement)
        self.heads, _, self.size = reference.key_bias.shape
        self.struct = attention_struct(reference.key_bias, reference.distance_bias, self.dtype)

    def forward(self, query: Tensor, cache: Tensor, rows: Tensor, valid: Tensor, distances: Tensor) -> Tensor:
        streams, queries, dim = query.shape
        if dim != self.heads * self.size or len(rows) != streams:
            raise RuntimeError(f"Queries of {query.shape} do not suit rows of {rows.shape}.")
        cache = contiguous_fp32(cache)
        _check_cache(cache, rows, 2 * dim)
        keys = self.cache_struct(queries, cache, rows, valid, distances)
        out = torch.empty(query.shape, dtype=torch.float32)
        self.library("chunk_attention", self.struct, keys, contiguous_fp32(query), out, streams)
        return out

    def cache_struct(
        self, queries: int, cache: Tensor, rows: Tensor, valid: Tensor, distances: Tensor
    ) -> Struct:
        """Return the C code's `struct key_cache`. The caller has checked `cache` and `rows`."""
        keys = rows.shape[1]
        if valid.shape != rows.shape or distances.shape != (self.heads, keys + queries - 1, self.size):
            raise RuntimeError(
                f"Distances of {distances.shape} do not suit {queries} queries and {keys} keys."
            )
        return Struct(
            queries=queries,
            keys=keys,
            frames=cache,
            rows=rows,
            valid=valid.bool().contiguous(),
            distances=contiguous_fp32(distances),
        )


@fuses(ChunkParts)
class NativeChunkLayers(FusedKernel[ChunkParts]):
    """Runs all layers on one chunk of each stream, and writes the chunk to the caches."""

    @classmethod
    def supports(cls, parts: ChunkParts) -> bool:
        return all(is_native_layer(_without_norm(layer), NativeChunkAttention) for layer in parts.layers)

    def __init__(self, parts: ChunkParts):
        self.attend = cast(NativeChunkAttention, parts.layers[0].attend)
        self.layers = [layer_struct(_without_norm(layer)) for layer in parts.layers]
        norms = (layer.after_depthwise[0] for layer in parts.layers)
        self.norms = [norm.struct if isinstance(norm, NativeLayerNorm) else None for norm in norms]

    def __call__(
        self,
        x: Tensor,
        keys: Tensor,
        key_rows: Tensor,
        is_key: Tensor,
        distances: Sequence[Tensor],
        inputs: Tensor,
        input_rows: Tensor,
    ) -> Tensor:
        """[streams * frames, dim] -> the same. `keys` and `inputs` are the values of two `RingCache`s."""
        streams, dim = len(key_rows), self.attend.heads * self.attend.size
        frames = len(x) // streams
        _check_cache(keys, key_rows, 2 * dim)
        _check_cache(inputs, input_rows, 2 * dim)
        is_within_rows = len(input_rows) == streams and frames <= min(key_rows.shape[1], input_rows.shape[1])
        if x.shape != (streams * frames, dim) or not frames or not is_within_rows:
            raise RuntimeError(f"Frames of {x.shape} do not suit rows of {key_rows.shape}.")
        layers = pointers_to(
            Struct(
                layer=layer,
                convolution_norm=norm,
                keys=self.attend.cache_struct(frames, own_keys, key_rows, is_key, table),
                inputs=own_inputs,
                input_rows=input_rows,
                input_frames=input_rows.shape[1],
            )
            for layer, norm, own_keys, table, own_inputs in zip(
                self.layers, self.norms, keys, distances, inputs, strict=True
            )
        )
        out = torch.empty(x.shape, dtype=torch.float32)
        self.attend.library("chunk_layers", layers, len(self.layers), contiguous_fp32(x), out, streams)
        return out


def _without_norm(parts: ConformerLayerParts) -> ConformerLayerParts:
    """Leave out the convolution module's LayerNorm and SiLU, if it has them and they are native."""
    match parts.after_depthwise:
        case [NativeLayerNorm(), NativeSilu(), linear]:
            return parts._replace(after_depthwise=[linear])
    return parts


def _check_cache(cache: Tensor, rows: Tensor, size: int) -> None:
    """Raise unless the C code can use these rows of a cache of [..., rows, size] in place."""
    lowest, highest = rows.aminmax()
    is_laid_out = cache.is_contiguous() and rows.is_contiguous() and cache.shape[-1] == size
    has_types = (cache.dtype, rows.dtype) == (torch.float32, torch.long)
    if not (is_laid_out and has_types and 0 <= int(lowest) <= int(highest) < cache.shape[-2]):
        raise RuntimeError(f"Rows of {rows.shape} do not suit a cache of {cache.shape}.")
