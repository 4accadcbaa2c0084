"""Copies between host and device that stall neither. A device without streams gets plain copies."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

# Held during a capture, when some runtimes refuse every thread the event queries that pinning makes.
CAPTURE_LOCK = threading.Lock()
# Held by a capture and by a model's loading, whose waits for the whole device would spoil another thread's.
LOAD_LOCK = threading.RLock()
# A fork waits for it, or the child could never load a model.
os.register_at_fork(
    before=LOAD_LOCK.acquire, after_in_parent=LOAD_LOCK.release, after_in_child=LOAD_LOCK.release
)


def staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Uninitialised host memory, pinned if possible: a copy from any other waits for the device."""
    if _has_streams(device):
        with contextlib.suppress(RuntimeError), _beside(device):
            return torch.empty(shape, dtype=dtype, pin_memory=True)
    return torch.empty(shape, dtype=dtype)


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    return staging(tensor.shape, tensor.dtype, device).copy_(tensor) if _has_streams(device) else tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A host tensor on the device, in order with the work around it."""
    return staged(tensor, device).to(device, non_blocking=_has_streams(device))


class Upload:
    """Staged tensors on their way to a device, beside whatever it is computing. Start one on any thread.

    Keep it until the device has used them: their memory goes to the next upload at once.
    """

    def __init__(self, tensors: Sequence[Tensor], device: torch.device):
        self._staged, self._device, self._done = tensors, device, None
        if _has_streams(device):
            # After a failure `arrive` copies again, on the thread that knows what to do about a sick device.
            with contextlib.suppress(RuntimeError), _beside(device):
                stream = _upload_stream(device)
                with torch.get_device_module(device).stream(stream):
                    self._sent = [tensor.to(device, non_blocking=True) for tensor in tensors]
                self._done = stream.record_event()

    def arrive(self) -> list[Tensor]:
        """Work that is launched from now on waits for the copies. The host does not."""
        if self._done is None:
            return [tensor.to(self._device) for tensor in self._staged]
        _current_stream(self._device).wait_event(self._done)
        return self._sent


def fetch(*tensors: Tensor) -> Callable[[], list[NDArray[Any]]]:
    """Start to copy what these will hold once the work so far is done. The function waits for that alone."""
    device = tensors[0].device
    copies = [tensor.to("cpu", non_blocking=_has_streams(device), copy=True) for tensor in tensors]
    done = _current_stream(device).record_event() if _has_streams(device) else None

    def wait() -> list[NDArray[Any]]:
        if done is not None:
            done.synchronize()
        return [copy.numpy() for copy in copies]

    return wait


def current(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Streams, graphs and Triton follow the thread's current card. A new thread's is the first one."""
    return (
        torch.get_device_module(device).device(device) if _has_streams(device) else contextlib.nullcontext()
    )


def _has_streams(device: torch.device) -> bool:
    return device.type not in ("cpu", "mps")


@contextlib.contextmanager
def _beside(device: torch.device) -> Iterator[None]:
    with CAPTURE_LOCK, current(device):
        yield


def _current_stream(device: torch.device) -> Any:
    return torch.get_device_module(device).current_stream(device)


@cache
def _upload_stream(device: torch.device) -> Any:
    """PyTorch deals out a few streams of each priority in turn, so this is never one that captures."""
    return torch.get_device_module(device).Stream(device, priority=-1)
