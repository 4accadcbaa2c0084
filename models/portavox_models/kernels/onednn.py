"""PyTorch's private oneDNN operators. Each is tried before use, and has a public twin to fall back on."""

import functools
from typing import Any

import torch
from torch import Tensor

from portavox_models.kernels.activations import Activation

# The name, scalars and algorithm by which oneDNN knows each activation.
_FUSED: dict[Activation | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "silu": ("swish", [], ""),
    "gelu": ("gelu", [], "none"),
}
_TYPICAL_ROWS = 512


def pack(weight: Tensor) -> Any:
    """[out, in] -> the blocked layout that the CPU's product reads without copying."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)


def linear(x: Tensor, packed: Any, bias: Tensor | None, activation: Activation | None = None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed, bias, *_FUSED[activation])
    return out


@functools.cache
def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cpu":
        return False
    ones = torch.ones(4, 4, dtype=dtype)
    try:
        return bool((linear(ones, pack(ones), ones[0], "relu") == 5).all())
    except (AttributeError, RuntimeError, TypeError):
        return False
