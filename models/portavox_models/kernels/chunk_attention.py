"""The reference attention of cache-aware streaming: a chunk's queries attend to keys in a paged cache."""

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.kernels.registry import Kernel


class ChunkAttention(Kernel):
    """Computes what `RelativeAttention` does, for queries that are the last frames of their keys.

    The biases are those of `RelativeAttention`, [heads, 1, size]. They are trained there, not here.
    """

    kind = "attention"
    key_bias: Tensor
    distance_bias: Tensor

    def __init__(self, key_bias: Tensor, distance_bias: Tensor):
        super().__init__()
        self.register_buffer("key_bias", key_bias.detach(), persistent=False)
        self.register_buffer("distance_bias", distance_bias.detach(), persistent=False)

    def forward(self, query: Tensor, cache: Tensor, rows: Tensor, valid: Tensor, distances: Tensor) -> Tensor:
        """Attend: [streams, queries, dim] -> [streams, queries, dim].

        Args:
            query: the queries of each stream's chunk.
            cache: [any, 2 * dim]. Each row is one frame's key and then its value.
            rows: [streams, keys]. The rows of the cache that hold each stream's frames, oldest first.
            valid: [streams, keys]. Which of those frames exist. Each stream needs at least one.
            distances: [heads, keys + queries - 1, size], from keys - 1 down to 1 - queries.
        """
        heads, _, size = distances.shape
        queries, keys = query.shape[1], rows.shape[1]
        query = query.unflatten(2, (heads, size)).transpose(1, 2)
        frames = cache.index_select(0, rows.flatten()).to(self.dtype)
        key, value = frames.view(*rows.shape, 2, heads, size).permute(2, 0, 3, 1, 4)
        scores = ((query + self.distance_bias) * size**-0.5).to(self.dtype) @ distances.to(self.dtype).mT
        # Relative shift: query i needs the columns from queries - 1 - i on, so each row starts one earlier.
        scores = scores.flatten(2)[..., queries - 1 :].unfold(2, keys, max(keys, keys + queries - 2))
        scores = torch.where(valid[:, None, None], scores, -torch.inf)
        out = F.scaled_dot_product_attention((query + self.key_bias).to(self.dtype), key, value, scores)
        return out.transpose(1, 2).flatten(2)
