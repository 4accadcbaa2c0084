"""16-bit WAV with the bare 44-byte header, as most programs send short clips.

Its bytes are its samples, and opening it with libsndfile would cost more than reading it.
"""

import struct
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from portavox.audio.limits import Limits
from portavox.audio.source import Block, Source, block_frames, to_float

_HEADER = struct.Struct("<4s4x14sHI4xHH4sI")
_TAGS = (b"RIFF", b"WAVEfmt \x10\0\0\0\1\0", b"data")  # a format chunk of 16 bytes, for integer PCM


class Layout(NamedTuple):
    rate: int
    channels: int
    frames: int


def find_layout(source: Source) -> Layout | None:
    """None for any other file, and for one whose header is at all doubtful."""
    header = source.read_at(0, _HEADER.size).ljust(_HEADER.size)
    riff, kind, channels, rate, frame_bytes, bits, data, size = _HEADER.unpack(header)
    is_plain = (riff, kind, data) == _TAGS and bits == 16 and frame_bytes == 2 * channels
    if is_plain and 0 < frame_bytes <= size <= source.size - _HEADER.size:
        return Layout(rate, channels, size // frame_bytes)
    return None


def read_blocks(layout: Layout, source: Source, limits: Limits) -> Generator[Block]:
    rate, channels, frames = layout
    limits.check_format(rate, channels)
    limits.check_length(frames / rate)
    source.seek(_HEADER.size)
    step = block_frames(rate, channels)
    for left in range(frames, 0, -step):
        data = source.read(2 * channels * min(left, step))
        if not (count := len(data) // (2 * channels)):
            return
        samples = np.frombuffer(data, "<i2", count * channels).reshape(count, channels)
        yield Block(to_float(samples).T, rate)
