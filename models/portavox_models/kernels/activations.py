"""The activations that a kernel can apply to its own output."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Activation = Literal["relu", "gelu", "silu"]


def activate(x: Tensor, activation: Activation | None) -> Tensor:
    """Apply the activation, if there is one. This may overwrite `x`."""
    if activation == "relu":
        return torch.relu_(x)
    if activation == "silu":
        return F.silu(x, inplace=True)
    return F.gelu(x) if activation == "gelu" else x
