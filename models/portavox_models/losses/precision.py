"""Softmax from half-precision logits to FP32. No other step of a loss reads half precision."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

_unsupported: set[tuple[str, torch.device, torch.dtype]] = set()


def log_softmax(logits: Tensor) -> Tensor:
    return _to_fp32("log_softmax", torch.log_softmax, logits)


def softmax(logits: Tensor) -> Tensor:
    return _to_fp32("softmax", torch.softmax, logits)


def _to_fp32(name: str, operation: Callable[..., Tensor], logits: Tensor) -> Tensor:
    """Use the kernel that reads half precision and writes FP32, or upcast first on a device without one."""
    key = (name, logits.device, logits.dtype)
    if logits.dtype not in (torch.float16, torch.bfloat16) or key in _unsupported:
        return operation(logits.float(), -1)
    try:
        return operation(logits, -1, dtype=torch.float32)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, TypeError) as error:
        result = operation(logits.float(), -1)  # if this fails too, precision was not the cause
        _unsupported.add(key)
        message = f"{logits.device} cannot do {name} in {logits.dtype}, so it is upcast to FP32: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return result
