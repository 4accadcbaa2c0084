"""What the decoders share: the bytes that they read and the blocks that they give."""

import os
import re
from copy import copy
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import NDArray

from portavox.audio.limits import AudioError
from portavox.audio.warnings import add_warning, damaged
from portavox.transcript import TranscriptWarning

BLOCK_SAMPLES = 1 << 20  # over all channels
BLOCK_SECONDS = 32
SEARCH_BYTES = 1 << 15  # read at a time
LONGEST_PATTERN = 1024  # bytes
LOUDEST = 2.0**31  # float files may be scaled like integers; anything above would overflow when squared

Samples = NDArray[np.float32]  # [channels, frames]


@dataclass(frozen=True, slots=True)
class Block:
    samples: Samples
    rate: int


def block_frames(rate: int, channels: int) -> int:
    """A block length that is small in memory both before and after resampling."""
    return min(BLOCK_SAMPLES // channels, BLOCK_SECONDS * rate)


def to_float(samples: NDArray[np.generic]) -> Samples:
    """Scale integers to [-1, 1), and refuse floats that are not numbers."""
    if samples.dtype.kind == "f":
        if not np.isfinite(samples).all():
            raise AudioError("non_finite_audio", "The audio holds non-finite samples (NaN or infinity).")
        floats: Samples = np.clip(samples, -LOUDEST, LOUDEST).astype(np.float32, copy=False)
        return floats
    floats = samples.astype(np.float32)
    floats *= 2.0 ** (1 - 8 * samples.itemsize)
    if samples.dtype.kind == "u":
        floats -= 1
    return floats


class Source:
    """A seekable file, or a run of its bytes, as the decoders see it.

    It has no name, since both libraries would trust an extension over the content. It never raises,
    since they call it from C: a failed read looks like the end, and `check` raises the error later.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.size = file.seek(0, os.SEEK_END)
        self.warnings: list[TranscriptWarning] = []
        self.run = 0  # bytes read since the last seek, or since a decoder set it back
        self.longest_run = self.size  # past which the file seems to end
        self.stop_at = self.size  # where the file seems to end, for a decoder
        self._file = file
        self._position = 0
        self._start = 0
        self._errors: list[Exception] = []

    def window(self, start: int, end: int) -> "Source":
        """These bytes as a file of their own, with its own warnings."""
        part = copy(self)
        part.size = part.longest_run = part.stop_at = end - start
        part.warnings, part.run = [], 0
        part._start, part._position = self._start + start, 0
        return part

    def find(self, pattern: re.Pattern[bytes], start: int) -> int | None:
        for position in range(start, self.size, SEARCH_BYTES):
            if found := pattern.search(self.read_at(position, SEARCH_BYTES + LONGEST_PATTERN)):
                return position + found.start()
        return None

    @property
    def reached(self) -> int:
        """The position in the whole file."""
        return self._start + self._position

    def read_at(self, position: int, count: int) -> bytes:
        if self._errors or not 0 <= position < self.size:
            return b""
        try:
            self._file.seek(self._start + position)
            return self._file.read(min(count, self.size - position))
        except (OSError, ValueError) as error:  # ValueError: the file's owner gave up and closed it
            self._errors.append(error)
            return b""

    def read(self, count: int) -> bytes:
        if self.run > self.longest_run:
            self.warn(damaged())
            return b""
        data = self.read_at(self._position, max(0, min(count, self.stop_at - self._position)))
        self.run += len(data)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 1 << 62:
            return -1
        self._position, self.run = position, 0
        return position

    def tell(self) -> int:
        return self._position

    def warn(self, warning: TranscriptWarning) -> None:
        add_warning(self.warnings, warning)

    def check(self) -> None:
        if self._errors:
            raise self._errors[0]
