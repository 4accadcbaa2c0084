"""Reads weights from safetensors, or from the pickles that `torch.save` writes."""

import ctypes
import mmap
import pickle
import re
import weakref
import zipfile
from functools import partial
from typing import IO, Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from portavox_models.checkpoints.files import File
from portavox_models.errors import CheckpointError
from portavox_models.nn.weights import Stored

MIN_TRIMMED_BYTES = 8 << 20  # releasing a larger tensor also trims the heap
_RESAVE_ADVICE = (
    "If you trust the file, save it again with torch.save(torch.load(FILE, weights_only=False), FILE). "
    "In a .nemo archive, FILE is model_weights.ckpt."
)


def read_pickles(file: File) -> dict[str, Stored]:
    """Read a state dict without running any code in it.

    All of it is read into memory: PyTorch can map neither a member of an archive nor its old format.
    """
    with file.open() as stream:
        if _is_compressed(stream, file.size):
            raise CheckpointError("The weights were compressed after PyTorch wrote them.")
        protocol = _pickle_protocol(stream)
        if protocol in (4, 5):
            raise CheckpointError(
                f"The weights are in pickle protocol {protocol}, which PyTorch cannot read safely. "
                + _RESAVE_ADVICE
            )
        stream.seek(0)
        try:
            state = torch.load(stream, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError) as error:
            # PyTorch's own message advises `weights_only=False`, which would run the code.
            if code := re.search(r"GLOBAL (\S+)", str(error)):
                raise CheckpointError(
                    f"The weights ask for {code[1]}. Only plain tensors are loaded."
                ) from error
            if "allocate memory" in str(error):
                raise CheckpointError("There is too little free memory to read the weights.") from error
            raise CheckpointError(
                f"The weights' index is damaged, or in pickle protocol 0 or 1. {_RESAVE_ADVICE}"
            ) from error
    if not isinstance(state, dict):
        raise CheckpointError("The weights are not a state dict.")
    for name, tensor in state.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor) or not tensor.is_cpu:
            raise CheckpointError(f"The weights hold {name!r:.80}, which is not a named tensor.")
        if tensor.nbytes > file.size:  # with strides of zero, a few bytes can claim to be a huge tensor
            raise CheckpointError(f"The weight {name} reaches past its data. Download or copy it again.")
    return {name: tensor.detach().contiguous for name, tensor in state.items()}


def _is_compressed(stream: IO[bytes], size: int) -> bool:
    """Return whether a file is a zip that holds more than its `size`, and so may be a decompression bomb."""
    if not zipfile.is_zipfile(stream):
        return False
    return sum(member.file_size for member in zipfile.ZipFile(stream).filelist) > size


def _pickle_protocol(stream: IO[bytes]) -> int | None:
    """Return the pickle protocol that a file of weights declares. Protocols 0 and 1 declare none."""
    stream.seek(0)
    header = stream.read(2)
    if zipfile.is_zipfile(stream):
        archive = zipfile.ZipFile(stream)
        for name in archive.namelist():
            if name.endswith("/data.pkl"):
                header = archive.open(name).read(2)
    return header[1] if len(header) == 2 and header.startswith(pickle.PROTO) else None


def read_safetensors(file: File) -> dict[str, Stored]:
    """Return a function for each tensor that maps it from the file."""
    try:
        opened: Any = safe_open(file.path, "pt")
    except SafetensorError as error:
        raise CheckpointError(f"{file.path.name} is damaged ({error}). Download or copy it again.") from error
    return {name: partial(_mapped, opened, name) for name in opened.offset_keys()}


def _mapped(opened: Any, name: str) -> Tensor:
    """Return a tensor that is mapped from the file, and whose pages are released when it is freed.

    So a model that is cast or moved one layer at a time never holds all its FP32 weights at once, as it
    would with safetensors' `pread` backend.
    """
    tensor = opened.get_tensor(name)
    data = tensor.flatten().view(torch.uint8).numpy()  # this array lives as long as any view of the result
    weakref.finalize(data, _release, tensor).atexit = False
    return torch.from_numpy(data).view(tensor.dtype).view(tensor.shape)


def _release(tensor: Tensor) -> None:
    """Release the pages that lie wholly inside `tensor`. safetensors would keep every page it has read."""
    start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
    length = (tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0 and hasattr(mmap, "MADV_DONTNEED"):
        libc = ctypes.CDLL(None)
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
        if length > MIN_TRIMMED_BYTES and hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)  # return the memory that was freed while the tensor was cast and packed
