"""Wraps PyTorch's private oneDNN operators, and tests that each works before any kernel relies on it."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from portavox_models.kernels.activations import Activation

# oneDNN and PyTorch each cache compiled code for 1,024 shapes. Clip lengths keep bringing new shapes, so
# memory would grow by hundreds of megabytes. 128 shapes cover one batch. Both are read at first use.
for _variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "128")

# The name, scalars and algorithm by which oneDNN knows each activation.
_FUSED: dict[Activation | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "silu": ("swish", [], ""),
    "gelu": ("gelu", [], "none"),
}
_TYPICAL_ROWS = 512
_NO_OFFSET = torch.zeros(1, dtype=torch.int32)
INT8_ZERO_POINT = 128

Geometry = tuple[tuple[int, int], tuple[int, int], tuple[int, int], int]  # padding, stride, dilation, groups


def pack(weight: Tensor) -> Any:
    """Pack a weight of [out, in] into the blocked layout that oneDNN multiplies without copying."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)


def linear(x: Tensor, packed: Any, bias: Tensor | None, activation: Activation | None = None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, *_FUSED[activation])
    return out


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, activation: Activation | None = None
) -> Tensor:
    """Convolve with an unpacked `weight`.

    oneDNN's packed layout depends on the length of `x`, and converting between two packed layouts takes
    a hundred times as long as the convolution.
    """
    out: Tensor = torch.ops.mkldnn._convolution_pointwise.default(
        x, weight, bias, *geometry, *_FUSED[activation]
    )
    return out


def pack_int8(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.onednn.qlinear_prepack(weight, [_TYPICAL_ROWS, weight.shape[1]])
    return packed


def linear_int8(x: Tensor, packed: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    """Compute (x - INT8_ZERO_POINT) @ weight.T * scales. `x` is unsigned: signed input is very slow."""
    out: Tensor = torch.ops.onednn.qlinear_pointwise.default(
        x, 1.0, INT8_ZERO_POINT, packed, scales, _NO_OFFSET, None, 1.0, 0, dtype, *_FUSED[None]
    )
    return out


def _gives(expected: float, compute: Callable[[], Tensor]) -> bool:
    try:
        return bool((compute() == expected).all())
    except (AttributeError, RuntimeError, TypeError):
        return False


@functools.cache
def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether `pack` and `linear` work on this device and in this type."""
    ones = torch.ones(4, 4, dtype=dtype)
    return device.type == "cpu" and _gives(5, lambda: linear(ones, pack(ones), ones[0], "relu"))


@functools.cache
def can_convolve(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether `convolve` works on this device and in this type."""
    ones, geometry = torch.ones(4, 4, 1, 2, dtype=dtype), ((0, 0), (1, 1), (1, 1), 1)
    return device.type == "cpu" and _gives(8, lambda: convolve(ones, ones, None, geometry, "relu"))


@functools.cache
def max_int8_weight(device: torch.device, dtype: torch.dtype) -> int:
    """Return the largest INT8 weight that oneDNN multiplies exactly, or 0 if it has no usable INT8 product.

    Without VNNI, the sum of two products saturates at 16 bits, which limits weights to 7 bits.
    """

    def product(limit: int) -> Tensor:
        x, weight = torch.full((4, 64), INT8_ZERO_POINT + 64), torch.full((4, 64), limit)
        return linear_int8(x.byte(), pack_int8(weight.char()), torch.ones(4), dtype)

    # For a type that the CPU lacks, oneDNN runs generic code, which is exact but a thousand times slower.
    if not can_pack(device, dtype):
        return 0
    for limit in (127, 63):
        if _gives(64 * 64 * limit, functools.partial(product, limit)):
            return limit
    return 0
