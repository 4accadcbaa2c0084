"""The reference attention: scaled dot-product, and with relative positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.kernels.registry import Kernel

NO_GLOBAL_TOKENS = range(0)


class Attention(Kernel):
    """Computes scaled dot-product attention."""

    kind = "attention"

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attend over tensors of [batch, heads, frames, size].

        A boolean `mask` is True where a query may attend to a key, and a float one is added to the scores.
        Every query must be allowed one key, because back ends disagree on what a fully masked row gives.
        """
        if mask is not None and mask.is_floating_point():
            mask = mask.to(self.dtype)
        query, key, value = query.to(self.dtype), key.to(self.dtype), value.to(self.dtype)
        return F.scaled_dot_product_attention(query, key, value, mask)


class CachedAttention(Attention):
    """Attends from a decoder's few queries to the keys and values of its KV cache.

    A mask must be boolean, and the same for all heads.
    """

    @property
    def cache_dtype(self) -> torch.dtype:
        """The type in which this kernel reads keys and values fastest."""
        return self.dtype


class RelativeAttention(Kernel):
    """Computes attention whose scores also depend on the distance from query to key (Dai et al., 2019).

    Both biases are [heads, 1, size]. `key_bias` is added to a query before it is multiplied by the keys,
    and `distance_bias` before it is multiplied by the distance embeddings. With `tolerates_bf16`, a table of
    those may be stored in BF16 beside INT8.
    """

    kind = "attention"

    def __init__(self, key_bias: Tensor, distance_bias: Tensor, tolerates_bf16: bool = False):
        super().__init__()
        self.tolerates_bf16 = tolerates_bf16
        self.key_bias, self.distance_bias = nn.Parameter(key_bias), nn.Parameter(distance_bias)
        self.attend = Attention()

    def forward(
        self, qkv: Tensor, distances: Tensor, mask: Tensor | None, global_tokens: range = NO_GLOBAL_TOKENS
    ) -> Tensor:
        """Attend: [3, batch, heads, frames, size] -> [batch, heads, frames, size].

        `distances` is [heads, 2 * frames - 1, size], from frames - 1 down to 1 - frames. `mask` is True
        where a query may attend. Every query also attends to the `global_tokens` frames, by content alone.
        """
        return self.attend.forward(*self.operands(qkv, distances, mask, global_tokens))

    def arrange_distances(self, distances: Tensor) -> Tensor:
        """Return a table of distance embeddings in the memory layout that this kernel reads fastest."""
        return distances.contiguous()

    def operands(
        self, qkv: Tensor, distances: Tensor, mask: Tensor | None, global_tokens: range
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the query, key, value and additive position scores of the equivalent ordinary attention."""
        query, key, value = qkv.to(self.dtype)
        frames, scale = query.shape[2], query.shape[3] ** -0.5
        scores = ((query + self.distance_bias) * scale) @ distances.to(self.dtype).mT
        # Relative shift: query i needs the columns from frames - 1 - i on, so each row starts one earlier.
        scores = scores.flatten(2)[..., frames - 1 :].unfold(2, frames, max(1, 2 * frames - 2))
        if mask is not None:
            scores = torch.where(mask[..., :frames], scores, -torch.inf)
        if global_tokens:
            picked = slice(global_tokens.start, global_tokens.stop, global_tokens.step)
            # These scores cancel `key_bias`, which does not apply to global tokens.
            unbiased = (-scale * self.key_bias @ key[:, :, picked].mT).expand(-1, -1, frames, -1)
            if mask is not None:
                unbiased = torch.where(mask[..., frames:], unbiased, -torch.inf)
            scores = torch.cat([scores, unbiased], 3)
            key = torch.cat([key, key[:, :, picked]], 2)
            value = torch.cat([value, value[:, :, picked]], 2)
        return query + self.key_bias, key, value, scores
