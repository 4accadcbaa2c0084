"""Turns a path, bytes, an open file or an array into a seekable file for `Recording`."""

import io
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile
from anyio import to_thread
from numpy.typing import ArrayLike

from portavox_models.errors import InputError
from portavox_models.results import MAX_ARRAY_CHANNELS

Audio = str | os.PathLike[str] | bytes | IO[bytes] | ArrayLike

MAX_IN_MEMORY_BYTES = 16 << 20  # a larger copy spills to a temporary file
_SUBTYPES = {"float32": "FLOAT", "int16": "PCM_16", "int32": "PCM_32"}  # NumPy's names to libsndfile's


@asynccontextmanager
async def opened(audio: Audio, sample_rate: int | None = None) -> AsyncIterator[IO[bytes]]:
    """Open the audio as a seekable file. A file that the caller opened is left open afterwards."""
    with ExitStack() as owned:
        # Copying a pipe may never end, so cancellation abandons the thread. Writing an array is quick.
        yield await to_thread.run_sync(
            _open, audio, sample_rate, owned, abandon_on_cancel=sample_rate is None
        )


def snapshot(audio: Any) -> Any:
    """Return a copy of the current contents of a file or an array. Return anything else unchanged.

    The generator that yielded it may go on to close the file or refill the array, and the members of an
    archive cannot be read concurrently.
    """
    if hasattr(audio, "read") and not isinstance(audio, io.TextIOBase):
        if _is_seekable(audio):
            audio.seek(0)
        return audio.read()
    return _as_array(audio).copy() if hasattr(audio, "shape") else audio


def size_of(audio: Audio) -> int:
    """Return the size in bytes, or 0 if it is unknown until the audio has been read."""
    if isinstance(audio, str | os.PathLike):
        with suppress(OSError, ValueError):  # `opened` will report the error
            return Path(audio).stat().st_size
    return len(audio) if isinstance(audio, bytes) else getattr(audio, "nbytes", 0)


def _is_seekable(file: Any) -> bool:
    return hasattr(file, "seekable") and bool(file.seekable())


def _open(audio: Any, sample_rate: int | None, owned: ExitStack) -> IO[bytes]:
    """Return the audio as a seekable file, copying it if need be. `owned` closes whatever is opened here."""
    if isinstance(audio, str | os.PathLike):
        # Unbuffered, because a buffered file holds a lock while it reads, and a pipe could not be closed.
        audio = owned.enter_context(Path(audio).open("rb", buffering=0))  # noqa: SIM115
    elif isinstance(audio, bytes | bytearray | memoryview):
        audio = io.BytesIO(audio)
    elif isinstance(audio, io.TextIOBase):
        raise InputError("The file is open as text. Open it with mode 'rb'.")
    is_file = hasattr(audio, "read")
    if is_file and sample_rate is not None:
        raise InputError("`sample_rate` is for arrays: a file states its own. Pass raw samples as an array.")
    if is_file and _is_seekable(audio):
        return audio  # type: ignore[no-any-return]
    copy = owned.enter_context(tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BYTES))  # noqa: SIM115
    if is_file:
        shutil.copyfileobj(audio, copy)
    else:
        _write_samples(_as_array(audio), sample_rate, copy)
    return copy


def _as_array(audio: Any) -> np.ndarray[Any]:
    try:
        return np.asarray(audio)
    except (ValueError, TypeError, RuntimeError) as error:  # a ragged list, or a tensor that NumPy refuses
        raise InputError(f"Audio is a path, bytes, a file, or one array of samples: {error}") from error


def _write_samples(samples: np.ndarray[Any], sample_rate: Any, file: IO[bytes]) -> None:
    """Write the array as a WAV file, so that it is mixed, resampled and checked exactly as a file is."""
    dtype = "float32" if samples.dtype.kind == "f" else samples.dtype.name
    if (
        dtype not in _SUBTYPES
        or samples.ndim not in (1, 2)
        or not all(0 < n <= MAX_ARRAY_CHANNELS for n in samples.shape[1:])
    ):
        raise InputError(
            "Audio is a path, bytes, a file, or an array of floats, int16 or int32 as [frames] or "
            f"[frames, channels], not {samples.dtype} of shape {samples.shape}."
        )
    if (
        not isinstance(sample_rate, int | float | np.integer)
        or not 0 < sample_rate < 2**31
        or sample_rate % 1
    ):
        raise InputError(f"An array needs its `sample_rate`, a whole number of Hz, not {sample_rate!r}.")
    channels = samples.shape[1] if samples.ndim == 2 else 1
    step = MAX_IN_MEMORY_BYTES // 4 // channels  # frames converted at a time, at 4 bytes a sample
    with soundfile.SoundFile(file, "w", int(sample_rate), channels, _SUBTYPES[dtype], format="RF64") as sound:
        for start in range(0, len(samples), step):
            sound.write(samples[start : start + step].astype(dtype, copy=False))
