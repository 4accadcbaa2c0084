"""Defines what every decoder shares: the `Source` of bytes that it reads, and the `Block` that it yields."""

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

MAX_BLOCK_SAMPLES = 1 << 20  # summed over all channels
MAX_BLOCK_SECONDS = 32
SEARCH_BYTES = 1 << 15  # a search reads this much at a time
MAX_PATTERN_BYTES = 1024  # a search's reads overlap by this much, so that a match may span two
MAX_AMPLITUDE = 2.0**31  # float files may be scaled like integers; far larger values overflow when squared

Samples = NDArray[np.float32]  # [channels, frames]


@dataclass(frozen=True, slots=True)
class Block:
    """Holds consecutive decoded samples, with their sample rate in Hz."""

    samples: Samples
    rate: int


def block_frames(rate: int, channels: int) -> int:
    """Return the length of a block in frames, chosen to take little memory before and after resampling."""
    return min(MAX_BLOCK_SAMPLES // channels, MAX_BLOCK_SECONDS * rate)


def to_float(samples: NDArray[np.generic]) -> Samples:
    """Convert samples to float32, scaling integers to [-1, 1). Raise `AudioError` for NaN or infinity."""
    if samples.dtype.kind == "f":
        if not np.isfinite(samples).all():
            raise AudioError("non_finite_audio", "The audio holds non-finite samples (NaN or infinity).")
        floats: Samples = np.clip(samples, -MAX_AMPLITUDE, MAX_AMPLITUDE).astype(np.float32, copy=False)
        return floats
    floats = samples.astype(np.float32)
    floats *= 2.0 ** (1 - 8 * samples.itemsize)
    if samples.dtype.kind == "u":
        floats -= 1
    return floats


class Source:
    """Presents a seekable file, or a range of its bytes, to the decoders, and collects their warnings.

    It has no `name`, because FFmpeg and libsndfile would trust an extension over the content. Its methods do
    not raise, because they are called from C: a failed read looks like the end of the file, and
    `raise_read_error` raises the error later.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.size = file.seek(0, os.SEEK_END)
        self.warnings: list[TranscriptWarning] = []
        self.run_bytes = 0  # read since the last seek, or since a decoder reset the count
        self.max_run_bytes = self.size  # after a longer run, `read` reports damage and returns nothing
        self.stop_at = self.size  # `read` returns nothing from this position on
        self._file = file
        self._position = 0
        self._start = 0
        self._errors: list[Exception] = []

    def window(self, start: int, end: int) -> "Source":
        """Return the bytes from `start` to `end` as a source of their own, with its own warnings."""
        part = copy(self)
        part.size = part.max_run_bytes = part.stop_at = end - start
        part.warnings = []
        part.run_bytes = 0
        part._start = self._start + start
        part._position = 0
        return part

    def find(self, pattern: re.Pattern[bytes], start: int) -> int | None:
        """Return the position of the first match from `start` on, or None."""
        for position in range(start, self.size, SEARCH_BYTES):
            if found := pattern.search(self.read_at(position, SEARCH_BYTES + MAX_PATTERN_BYTES)):
                return position + found.start()
        return None

    @property
    def file_position(self) -> int:
        """Return the read position, counted from the start of the file and not of this window."""
        return self._start + self._position

    def read_at(self, position: int, count: int) -> bytes:
        """Return up to `count` bytes from `position`, without moving the read position."""
        if self._errors or not 0 <= position < self.size:
            return b""
        try:
            self._file.seek(self._start + position)
            return self._file.read(min(count, self.size - position))
        except (OSError, ValueError) as error:  # ValueError: the caller has closed the file
            self._errors.append(error)
            return b""

    def read(self, count: int) -> bytes:
        if self.run_bytes > self.max_run_bytes:
            self.warn(damaged())
            return b""
        data = self.read_at(self._position, max(0, min(count, self.stop_at - self._position)))
        self.run_bytes += len(data)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        position = origins[whence] + offset
        if not 0 <= position < 1 << 62:
            return -1
        self._position = position
        self.run_bytes = 0
        return position

    def tell(self) -> int:
        return self._position

    def warn(self, warning: TranscriptWarning) -> None:
        add_warning(self.warnings, warning)

    def raise_read_error(self) -> None:
        """Raise the error of the first read that failed, if any did."""
        if self._errors:
            raise self._errors[0]
