"""Scaled dot-product attention."""

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.base import Kernel


class Attention(Kernel):
    kind = "attention"

    def __init__(self, dtype: torch.dtype = torch.float32):
        super().__init__()
        self.dtype = dtype

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        """[batch, heads, frames, size] each. `mask` is True where a query may look, or is added to scores.

        Every query must be allowed one key: back ends disagree on what a fully masked row gives.
        """
        if mask is not None and mask.is_floating_point():
            mask = mask.to(self.dtype)
        query, key, value = query.to(self.dtype), key.to(self.dtype), value.to(self.dtype)
        return F.scaled_dot_product_attention(query, key, value, mask)

    def placed(self, placement: Placement) -> Kernel:
        return Attention(placement.dtype_of(self.kind))
