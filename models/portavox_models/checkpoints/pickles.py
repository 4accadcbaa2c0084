"""The index of a state dict that `torch.save` wrote, in its zip format or the one before.

`torch.load` cannot map a file that lies inside an archive, nor the old format at all. This reader
resolves no name in the pickle: it knows dicts and tensors, and refuses everything else.
"""

import io
import pickle
import pickletools
import struct
import zipfile
from collections import OrderedDict
from typing import IO, Any, NamedTuple

import torch

from portavox_models.checkpoints.files import Span
from portavox_models.checkpoints.tensors import Stored
from portavox_models.errors import CheckpointError

_MAX_INDEX_BYTES = 4 << 20  # a model of a billion parameters needs 0.3 MB
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
}


class _View(NamedTuple):
    key: str  # of its storage
    dtype: torch.dtype
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Fresh lambdas, because a pickle can set attributes on whatever it is handed.
        match module, name:
            case "collections", "OrderedDict":
                return lambda *items: OrderedDict(*items)
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, *layout: _View(*storage, *layout[:3])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_TYPES:
                return _STORAGE_TYPES[name]
        raise CheckpointError(f"The weights ask for {module}.{name}. Only plain tensors are loaded.")

    def persistent_load(self, pid: Any) -> tuple[str, torch.dtype]:
        _, dtype, key, *_ = pid
        return key, dtype


def read_state_dict(file: Span) -> dict[str, Stored]:
    with file.path.open("rb") as whole, io.BufferedReader(_Window(whole, file)) as stream:
        is_zip = stream.read(4) == b"PK\x03\x04"
        stream.seek(0)
        views, storages = _read_zip(stream) if is_zip else _read_old(stream)
    tensors = {}
    for name, view in views.items():
        offset, size = storages[view.key]
        skipped = view.start * view.dtype.itemsize
        extent = 1 + sum((length - 1) * step for length, step in zip(view.shape, view.strides, strict=True))
        extent *= view.dtype.itemsize
        if skipped < 0 or skipped + extent > size or offset + size > file.size:
            raise CheckpointError(f"The weight {name} reaches past its data. Download or copy it again.")
        span = Span(file.path, file.offset + offset + skipped, extent)
        tensors[name] = Stored(span, view.dtype, view.shape, view.strides)
    return tensors


def _read_zip(stream: IO[bytes]) -> tuple[dict[str, _View], dict[str, tuple[int, int]]]:
    """The tensors, and the offset and size of each storage."""
    records = {}
    with zipfile.ZipFile(stream) as archive:
        for entry in archive.infolist():
            if entry.compress_type != zipfile.ZIP_STORED:
                raise CheckpointError("The weights were compressed after PyTorch wrote them.")
            stream.seek(entry.header_offset + 26)  # where a local header gives the lengths of its two tails
            offset = entry.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
            records[entry.filename.partition("/")[2]] = offset, entry.file_size
    if "byteorder" in records:
        stream.seek(records["byteorder"][0])
        _check_byte_order(little=stream.read(6) == b"little")
    stream.seek(records["data.pkl"][0])
    return _views(_unpickle(stream)), {name.removeprefix("data/"): place for name, place in records.items()}


def _read_old(stream: IO[bytes]) -> tuple[dict[str, _View], dict[str, tuple[int, int]]]:
    """Five pickles, then each storage after its element count."""
    if _unpickle(stream) != _OLD_MAGIC:
        raise CheckpointError("The weights are not in a format that PyTorch writes.")
    _version, system, state, keys = (_unpickle(stream) for _ in range(4))
    _check_byte_order(little=system["little_endian"])
    views, storages = _views(state), {}
    widths = {view.key: view.dtype.itemsize for view in views.values()}
    for key in keys:
        size = struct.unpack("<Q", stream.read(8))[0] * widths[key]
        storages[key] = stream.tell(), size
        stream.seek(size, io.SEEK_CUR)
    return views, storages


def _unpickle(stream: IO[bytes]) -> Any:
    start = stream.tell()
    data = io.BytesIO(stream.read(_MAX_INDEX_BYTES))
    for count, (operation, argument, _) in enumerate(pickletools.genops(data)):
        # The unpickler allocates its memo up to any index that it is given.
        if operation.name.endswith("PUT") and int(argument or 0) > count:
            raise CheckpointError("The weights' index is damaged.")
    stream.seek(start + data.tell())
    return _Unpickler(io.BytesIO(data.getvalue())).load()


def _views(state: Any) -> dict[str, _View]:
    if not isinstance(state, dict):
        raise CheckpointError("The weights are not a state dict.")
    for name, view in state.items():
        if not isinstance(name, str) or not isinstance(view, _View):
            raise CheckpointError(f"The weights hold {name!r:.80}, which is not a named tensor.")
        if not all(type(number) is int for number in (view.start, *view.shape, *view.strides)):
            raise CheckpointError(f"The weight {name} has a damaged shape.")
    return state


def _check_byte_order(little: bool) -> None:
    if not little:
        raise CheckpointError("The weights are big-endian, which is not supported.")


class _Window(io.RawIOBase):
    """A span as a file of its own."""

    def __init__(self, whole: IO[bytes], span: Span):
        self._whole, self._span, self._position = whole, span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._span.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._whole.seek(self._span.offset + self._position)
        data = self._whole.read(max(0, min(len(buffer), self._span.size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
