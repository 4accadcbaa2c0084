"""The optimised kernel that calls `native/chunk_attention.c`."""

import torch
from torch import Tensor

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.chunk_attention import ChunkAttention
from portavox_models.kernels.cpu.native import contiguous_fp32
from portavox_models.kernels.cpu.native_kernels import NativeKernel
from portavox_models.kernels.registry import copy_weight, implements


@implements(ChunkAttention, backend="native")
class NativeChunkAttention(NativeKernel[ChunkAttention]):
    """Reads keys and values where they lie in the cache, which the reference must first gather."""

    @classmethod
    def supports(cls, reference: ChunkAttention, placement: Placement) -> bool:
        return placement.native is not None and placement.dtype_of(reference.kind) == torch.float32

    def __init__(self, reference: ChunkAttention, placement: Placement):
        super().__init__(reference, placement)
        self.biases = [
            contiguous_fp32(copy_weight(bias, placement.device, self.dtype))
            for bias in (reference.key_bias, reference.distance_bias)
        ]

    def forward(self, query: Tensor, cache: Tensor, rows: Tensor, valid: Tensor, distances: Tensor) -> Tensor:
        heads, _, size = self.biases[0].shape
        streams, queries, dim = query.shape
        keys = rows.shape[1]
        lowest_row, highest_row = rows.aminmax()
        if not (
            cache.shape[1:] == (2 * dim,)
            and dim == heads * size
            and rows.shape == valid.shape == (streams, keys)
            and distances.shape == (heads, keys + queries - 1, size)
            and 0 <= int(lowest_row) <= int(highest_row) < len(cache)
        ):
            raise RuntimeError(
                f"Queries of {query.shape} do not suit these rows of a cache of {cache.shape}."
            )
        query, cache, distances = map(contiguous_fp32, (query, cache, distances))
        inputs = query, cache, rows.long().contiguous(), valid.bool().contiguous(), distances, *self.biases
        out = torch.empty_like(query)
        self.library("chunk_attention", *inputs, out, streams, queries, keys, heads, size)
        return out
