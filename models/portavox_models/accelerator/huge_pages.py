"""Allocates weights on huge pages, from which a CPU reads them faster than from ordinary ones."""

import contextlib
import math
import mmap
import threading
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

HUGE_PAGE_BYTES = 2 << 20
# Tensors lie end to end in mappings of this size, so that no huge page is left partly used.
SLAB_BYTES = 64 << 20
MIN_BYTES = 256 << 10  # a smaller tensor is not worth keeping a huge page in memory for
CACHE_LINE_BYTES = 64


def _map_slab(size: int) -> mmap.mmap:
    """Map `size` bytes, on huge pages if the system has them."""
    try:
        slab = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"{size >> 20} MiB could not be mapped: {error.strerror}") from error
    with contextlib.suppress(OSError):  # Linux may be built without huge pages
        slab.madvise(mmap.MADV_HUGEPAGE)
    return slab


class _Slabs:
    """Cuts pieces from the latest mapping. A mapping is freed with the last of its pieces."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: weakref.ref[mmap.mmap] | None = None
        self._used_bytes = 0

    def take(self, size: int) -> Tensor:
        """Return `size` bytes."""
        with self._lock:
            slab = self._latest() if self._latest else None
            if slab is None or self._used_bytes + size > len(slab):
                slab = _map_slab(max(SLAB_BYTES, size + HUGE_PAGE_BYTES))
                self._latest = weakref.ref(slab)
                self._used_bytes = -torch.frombuffer(slab, dtype=torch.uint8).data_ptr() % HUGE_PAGE_BYTES
            piece = torch.frombuffer(slab, dtype=torch.uint8, count=size, offset=self._used_bytes)
            self._used_bytes += size + -size % CACHE_LINE_BYTES
            return piece


_slabs = _Slabs()


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return an uninitialised tensor, on huge pages if it is large and the system has them."""
    size = math.prod(shape) * dtype.itemsize
    if size < MIN_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.empty(shape, dtype=dtype)
    return _slabs.take(size).view(dtype).view(*shape)
