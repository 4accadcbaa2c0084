"""Weights, from safetensors or from what `torch.save` wrote."""

import ctypes
import mmap
import pickle
import re
import weakref
import zipfile
from functools import partial
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from portavox_models.checkpoints.files import File
from portavox_models.checkpoints.pickles import in_default_protocol
from portavox_models.errors import CheckpointError
from portavox_models.nn.weights import Stored

_LARGE_BYTES = 8 << 20


def read_pickles(file: File) -> dict[str, Stored]:
    """All of it is read into memory: PyTorch can map neither a member of an archive nor its old format."""
    with file.open() as stream:
        if (
            zipfile.is_zipfile(stream)
            and sum(e.file_size for e in zipfile.ZipFile(stream).filelist) > file.size
        ):
            raise CheckpointError("The weights were compressed after PyTorch wrote them.")
        try:
            state = torch.load(in_default_protocol(stream), map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError) as error:
            # PyTorch's own message advises running the code.
            if code := re.search(r"GLOBAL (\S+)", str(error)):
                raise CheckpointError(
                    f"The weights ask for {code[1]}. Only plain tensors are loaded."
                ) from error
            if "allocate memory" in str(error):
                raise CheckpointError("There is too little free memory to read the weights.") from error
            raise CheckpointError("The weights' index is damaged, or in pickle protocol 0 or 1.") from error
    if not isinstance(state, dict):
        raise CheckpointError("The weights are not a state dict.")
    for name, tensor in state.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor) or not tensor.is_cpu:
            raise CheckpointError(f"The weights hold {name!r:.80}, which is not a named tensor.")
        if tensor.nbytes > file.size:  # strides of zero make a huge tensor of a few bytes
            raise CheckpointError(f"The weight {name} reaches past its data. Download or copy it again.")
    return {name: tensor.detach().contiguous for name, tensor in state.items()}


def read_safetensors(file: File) -> dict[str, Stored]:
    try:
        opened: Any = safe_open(file.path, "pt")
    except SafetensorError as error:
        raise CheckpointError(f"{file.path.name} is damaged ({error}). Download or copy it again.") from error
    return {name: partial(_mapped, opened, name) for name in opened.offset_keys()}


def _mapped(opened: Any, name: str) -> Tensor:
    """A view of the file, whose pages are released with it.

    So a model that is cast or moved one layer at a time never holds its FP32 weights all at once, as it
    would with the library's `pread` backend.
    """
    tensor = opened.get_tensor(name)
    data = tensor.flatten().view(torch.uint8).numpy()  # it lives as long as any view of the result
    weakref.finalize(data, _release, tensor).atexit = False
    return torch.from_numpy(data).view(tensor.dtype).view(tensor.shape)


def _release(tensor: Tensor) -> None:
    """Give back the pages that lie wholly inside `tensor`. The library keeps all that were ever read."""
    start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
    length = (tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0 and hasattr(mmap, "MADV_DONTNEED"):
        libc = ctypes.CDLL(None)
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
        if length > _LARGE_BYTES and hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)  # glibc would keep the copies that casting and packing it freed
