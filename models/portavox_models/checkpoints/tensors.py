"""Tensors that stay in their file until they are used, and leave memory when they are dropped."""

import json
import math
import mmap
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from portavox_models.checkpoints.files import Span
from portavox_models.errors import CheckpointError

_SAFETENSORS_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
}


@dataclass(frozen=True)
class Stored:
    """Where a tensor lies, and how it is laid out there."""

    span: Span
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class MappedTensors(Mapping[str, Tensor]):
    """Each tensor is a view of the file, whose pages are released with it.

    So a model that is cast or moved one layer at a time never holds its FP32 weights all at once.
    """

    def __init__(self, stored: Mapping[str, Stored]):
        self._stored = stored
        # One mapping a file, not one a tensor: each mapping holds a file descriptor.
        self._maps = {path: _map(path) for path in {each.span.path for each in stored.values()}}

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __getitem__(self, name: str) -> Tensor:
        stored = self._stored[name]
        span, mapping, width = stored.span, self._maps[stored.span.path], stored.dtype.itemsize
        # Strides of zero could otherwise make a huge tensor of a few bytes.
        if not 0 < math.prod(stored.shape) * width <= span.size <= len(mapping) - span.offset:
            raise CheckpointError(f"The weight {name} is empty, or reaches past its data.")
        data = np.frombuffer(mapping, np.uint8, span.size, span.offset)
        weakref.finalize(data, _release, mapping, span).atexit = False
        raw = torch.from_numpy(data.copy() if span.offset % width else data)
        return raw.view(stored.dtype).as_strided(stored.shape, stored.strides).contiguous()


def read_safetensors(file: Span) -> dict[str, Stored]:
    """Only the header is read. The safetensors library would keep every page that was ever touched."""
    length = int.from_bytes(Span(file.path, file.offset, 8).read(), "little")
    if length > file.size - 8:
        raise CheckpointError(f"{file.path.name} is not a safetensors file. Download or copy it again.")
    header = json.loads(Span(file.path, file.offset + 8, length).read())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise CheckpointError(f"The weight {name} has the unsupported type {entry['dtype']}.")
        (start, end), shape = entry["data_offsets"], tuple(map(int, entry["shape"]))
        if not 0 <= start <= end <= file.size - 8 - length:
            raise CheckpointError(f"{file.path.name} ends before {name}. Download or copy it again.")
        span = Span(file.path, file.offset + 8 + length + start, end - start)
        strides = torch.empty(shape, device="meta").stride()
        tensors[name] = Stored(span, _SAFETENSORS_TYPES[entry["dtype"]], shape, strides)
    return tensors


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _release(mapping: mmap.mmap, span: Span) -> None:
    """Give back the pages that lie wholly inside `span`. Reading them again brings them back."""
    start = span.offset + -span.offset % mmap.PAGESIZE
    length = (span.offset + span.size - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0 and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED, start, length)
