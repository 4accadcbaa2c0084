"""Measures and frees the memory that a device uses."""

import ctypes
import gc
import os
import platform
import resource

import torch

from portavox_models.accelerator import host

MAX_UNTRIMMED_GROWTH_BYTES = 16 << 20


def in_use(device: torch.device) -> int:
    """Return the bytes that PyTorch holds on a GPU, or this process's resident memory on the CPU."""
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    if device.type != "cpu":
        return int(torch.get_device_module(device).memory_reserved(device))
    if pages := host.read(host.ROOT / "proc/self/statm").split():
        return int(pages[1]) * os.sysconf("SC_PAGE_SIZE")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS: the peak, in bytes


def release(device: torch.device) -> None:
    """Free unused device memory. Call it outside any `except` block, whose traceback keeps tensors alive."""
    gc.collect()
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()


def return_to_system(device: torch.device) -> None:
    """Return an unloaded model's memory to the operating system. glibc would otherwise keep most of it."""
    release(device)
    trim_heap()


def trim_heap() -> None:
    """Give the operating system the pages that this process has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class HeapTrimmer:
    """Trims the heap whenever the process has grown by MAX_UNTRIMMED_GROWTH_BYTES from its last low.

    Batches of different sizes leave ever more freed pages behind. Trimming after every batch would cost a
    short clip more, because the next one must have its pages zeroed again.
    """

    def __init__(self) -> None:
        self._lowest_bytes = self._resident_bytes()  # since the last trim

    def trim_if_grown(self) -> None:
        resident_bytes = self._resident_bytes()
        self._lowest_bytes = min(self._lowest_bytes, resident_bytes)  # another model may have been unloaded
        if resident_bytes > self._lowest_bytes + MAX_UNTRIMMED_GROWTH_BYTES:
            trim_heap()
            self._lowest_bytes = self._resident_bytes()

    def _resident_bytes(self) -> int:
        return in_use(torch.device("cpu"))
