"""PyTorch's private oneDNN operators. Each is tried before use, and has a public twin to fall back on."""

import functools
from collections.abc import Callable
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

Geometry = tuple[tuple[int, int], tuple[int, int], tuple[int, int], int]  # padding, stride, dilation, groups


def pack(weight: Tensor) -> Any:
    """[out, in] -> the blocked layout that the CPU's product reads without copying."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)


def linear(x: Tensor, packed: Any, bias: Tensor | None, activation: Activation | None = None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed, bias, *_FUSED[activation])
    return out


def pack_convolution(weight: Tensor, geometry: Geometry) -> Tensor:
    typical = [1, weight.shape[1] * geometry[3], 1 if weight.shape[2] == 1 else _TYPICAL_ROWS, _TYPICAL_ROWS]
    packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, typical)
    return packed


def convolve(
    x: Tensor, packed: Tensor, bias: Tensor | None, geometry: Geometry, activation: Activation | None = None
) -> Tensor:
    out: Tensor = torch.ops.mkldnn._convolution_pointwise(x, packed, bias, *geometry, *_FUSED[activation])
    return out


def _gives(expected: float, compute: Callable[[], Tensor]) -> bool:
    try:
        return bool((compute() == expected).all())
    except (AttributeError, RuntimeError, TypeError):
        return False


@functools.cache
def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    ones = torch.ones(4, 4, dtype=dtype)
    return device.type == "cpu" and _gives(5, lambda: linear(ones, pack(ones), ones[0], "relu"))


@functools.cache
def can_convolve(device: torch.device, dtype: torch.dtype) -> bool:
    ones, plain = torch.ones(4, 4, 1, 2, dtype=dtype), ((0, 0), (1, 1), (1, 1), 1)
    return device.type == "cpu" and _gives(
        8, lambda: convolve(ones, pack_convolution(ones, plain), None, plain, "relu")
    )
