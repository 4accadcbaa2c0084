"""Decodes a live stream of interleaved samples that has no header."""

from collections.abc import AsyncIterator
from typing import Literal

import numpy as np

from portavox.audio.raw import g711_table
from portavox.audio.source import Block, to_float

PcmEncoding = Literal["linear16", "linear32", "mulaw", "alaw"]

_SAMPLE_TYPES = {"linear16": "<i2", "linear32": "<f4", "mulaw": "u1", "alaw": "u1"}
_G711_LAWS = {"mulaw": "ULAW", "alaw": "ALAW"}


class PcmDecoder:
    """Decodes little-endian 16-bit integers or 32-bit floats, or G.711."""

    def __init__(self, encoding: PcmEncoding, rate: int, channels: int) -> None:
        self._sample_type = np.dtype(_SAMPLE_TYPES[encoding])
        self._law = _G711_LAWS.get(encoding)
        self._rate = rate
        self._channels = channels
        self._partial_frame = b""

    async def decode(self, data: bytes | None) -> AsyncIterator[Block]:
        """Yield the next bytes as blocks of at most a second. None ends the stream."""
        data = self._partial_frame + (data or b"")
        frame_bytes = self._channels * self._sample_type.itemsize
        count = len(data) // frame_bytes
        self._partial_frame = data[count * frame_bytes :]
        frames = np.frombuffer(data, self._sample_type, count * self._channels).reshape(count, self._channels)
        for start in range(0, count, self._rate):
            codes = frames[start : start + self._rate].T
            yield Block(g711_table(self._law)[codes] if self._law else to_float(codes), self._rate)

    def close(self) -> None:
        """Do nothing. A container's decoder has a thread to end."""
