"""Copies tensors between host and device asynchronously. A device without streams gets blocking copies."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

# Held during a graph capture, when some runtimes forbid the event queries that pinning memory makes.
CAPTURE_LOCK = threading.Lock()
# Held during a capture and while a model loads. Loading synchronises the device, which would break a capture.
LOAD_LOCK = threading.RLock()
# A fork waits for it, or the child could never load a model.
os.register_at_fork(
    before=LOAD_LOCK.acquire, after_in_parent=LOAD_LOCK.release, after_in_child=LOAD_LOCK.release
)


def staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Allocate uninitialised host memory, pinned if possible, because a copy from unpinned memory blocks."""
    if _has_streams(device):
        with contextlib.suppress(RuntimeError), _outside_capture(device):
            return torch.empty(shape, dtype=dtype, pin_memory=True)
    return torch.empty(shape, dtype=dtype)


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor into pinned memory, if the device has streams."""
    return staging(tensor.shape, tensor.dtype, device).copy_(tensor) if _has_streams(device) else tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor to the device on the current stream, without blocking."""
    return staged(tensor, device).to(device, non_blocking=_has_streams(device))


class Upload:
    """Copies pinned tensors to a device on a side stream, while it computes. Any thread may start one.

    Keep this object until the device has used the tensors, because the next upload reuses their memory.
    """

    def __init__(self, tensors: Sequence[Tensor], device: torch.device):
        self._staged, self._device, self._done = tensors, device, None
        if _has_streams(device):
            # If this fails, `on_device` copies again, on the device's thread, which handles device errors.
            with contextlib.suppress(RuntimeError), _outside_capture(device):
                stream = _upload_stream(device)
                with torch.get_device_module(device).stream(stream):
                    self._sent = [tensor.to(device, non_blocking=True) for tensor in tensors]
                self._done = stream.record_event()

    def on_device(self) -> list[Tensor]:
        """Return the copies. Work launched from now on waits for them, but the host does not."""
        if self._done is None:
            return [tensor.to(self._device) for tensor in self._staged]
        _current_stream(self._device).wait_event(self._done)
        return self._sent


def fetch(*tensors: Tensor) -> Callable[[], list[NDArray[Any]]]:
    """Queue a copy of these tensors to the host. The returned function waits only for that copy."""
    device = tensors[0].device
    copies = [tensor.to("cpu", non_blocking=_has_streams(device), copy=True) for tensor in tensors]
    done = _current_stream(device).record_event() if _has_streams(device) else None

    def wait() -> list[NDArray[Any]]:
        if done is not None:
            done.synchronize()
        return [copy.numpy() for copy in copies]

    return wait


def current_device(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Make `device` current, as streams, graphs and Triton need. A new thread starts on the first GPU."""
    return (
        torch.get_device_module(device).device(device) if _has_streams(device) else contextlib.nullcontext()
    )


def _has_streams(device: torch.device) -> bool:
    return device.type not in ("cpu", "mps")


@contextlib.contextmanager
def _outside_capture(device: torch.device) -> Iterator[None]:
    with CAPTURE_LOCK, current_device(device):
        yield


def _current_stream(device: torch.device) -> Any:
    return torch.get_device_module(device).current_stream(device)


@cache
def _upload_stream(device: torch.device) -> Any:
    """Return the upload stream. PyTorch pools streams by priority, so this one is never a capture's."""
    return torch.get_device_module(device).Stream(device, priority=-1)
