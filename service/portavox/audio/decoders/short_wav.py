"""Reads the most common upload, a short 16-bit WAV file in memory, without libsndfile.

libsndfile gives the same samples. But it opens only one file at a time in the whole process, and calls back
into Python for every few bytes of a header, which on a busy server means a wait for the GIL each time.
"""

import io
import wave
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portavox.audio.source import block_frames

MAX_SECONDS = 30  # the longest single chunk; longer audio is split, which may run the VAD
MAX_SAMPLE_RATE_HZ = 192_000
MAX_HEADER_BYTES = 512  # a longer header is left to libsndfile, so that this never takes long


class ShortWav(NamedTuple):
    samples: NDArray[np.int16]  # [channels, frames]
    rate: int


def read_short_wav(file: IO[bytes]) -> ShortWav | None:
    """Return the samples of a short 16-bit WAV in memory, or None for any other file.

    The samples must end exactly where the file does. Anything else needs the container parsers.
    """
    memory = getattr(file, "_file", file)  # where a SpooledTemporaryFile keeps its bytes
    if type(memory) is not io.BytesIO:
        return None
    data = memory.getvalue()
    header = io.BytesIO(data[:MAX_HEADER_BYTES])
    try:
        with wave.open(header) as wav:
            channels, width, rate, frames, *_ = wav.getparams()
    except (wave.Error, EOFError, RuntimeError):
        return None
    is_whole = width == 2 and header.tell() + 2 * channels * frames == len(data)
    is_short = 0 < frames <= min(MAX_SECONDS * rate, block_frames(rate, channels))
    if not (is_whole and is_short and rate <= MAX_SAMPLE_RATE_HZ):
        return None
    return ShortWav(np.frombuffer(data, "<i2", offset=header.tell()).reshape(frames, channels).T, rate)
