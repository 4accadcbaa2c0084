"""Recognises streams that are a chain of frames or packets, such as MP3, AAC and MPEG-PS."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from portavox.audio import mp3
from portavox.audio.source import SEARCH_BYTES, Source

HEADER_BYTES = 32  # enough to tell the length of any frame
CHAIN_FRAMES = 4  # any bytes can look like one frame, but not like this many in a row
AC3_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512, 576, 640)
MXF_HEADER_KEY = b"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x02"


@dataclass(frozen=True, slots=True)
class Framing:
    """How a format marks the start of a frame, and how it states the frame's length."""

    sync: re.Pattern[bytes]
    frame_bytes: Callable[[bytes], int]  # takes a header that `sync` has matched; 0 if it is not valid
    pack_header: re.Pattern[bytes] | None = None  # if set, only this starts a stream, and it needs no chain

    def is_at(self, source: Source, position: int) -> bool:
        """Return whether a chain of frames starts here."""
        if self.pack_header:
            return bool(self.pack_header.match(source.read_at(position, HEADER_BYTES)))
        start = position
        for _ in range(CHAIN_FRAMES):
            header = source.read_at(position, HEADER_BYTES)
            if not self.sync.match(header) or not (length := self.frame_bytes(header)):
                return False
            position += length
        chain = source.read_at(start, position - start)
        return chain.count(chain[:4]) <= CHAIN_FRAMES  # or it is a steady tone, which repeats any bytes

    def find(self, source: Source, start: int, max_false_starts: int) -> int | None:
        """Return where the next chain of frames starts."""
        if self.pack_header:
            return source.find(self.pack_header, start)
        for block in range(start, source.size, SEARCH_BYTES):
            for found in self.sync.finditer(source.read_at(block, SEARCH_BYTES + HEADER_BYTES)):
                if self.is_at(source, block + found.start()):
                    return block + found.start()
                max_false_starts -= 1
                if max_false_starts <= 0:
                    return None
        return None

    def skip(self, source: Source, position: int) -> int:
        """Return where the chain of frames ends. That is past the end of a file that was cut short."""
        while block := source.read_at(position, SEARCH_BYTES + HEADER_BYTES):
            offset = 0
            while offset < SEARCH_BYTES:
                header = block[offset : offset + HEADER_BYTES]
                if not self.sync.match(header) or not (length := self.frame_bytes(header)):
                    return position + offset
                offset += length
            position += offset
        return position


def _adts_bytes(header: bytes) -> int:
    length = int.from_bytes(header[3:6]) >> 5 & 0x1FFF
    is_valid = header[2] >> 2 & 15 <= 12 and length > 7  # the index of the sample rate; the header's size
    return length if is_valid else 0


def _ac3_bytes(header: bytes) -> int:
    if header[5] >> 3 > 10:  # the version of E-AC-3, which counts 16-bit words
        return 2 * (int.from_bytes(header[2:4]) & 0x7FF) + 2
    rate_index, size_index = header[4] >> 6, header[4] & 63
    if rate_index == 3 or size_index >= 2 * len(AC3_KILOBITS):
        return 0
    words = AC3_KILOBITS[size_index // 2] * 96_000 // (48_000, 44_100, 32_000)[rate_index]
    return 2 * (words + size_index % 2 if rate_index == 1 else words)


def _program_stream_bytes(header: bytes) -> int:
    if header[3] == 0xB9:  # the end code
        return 4
    if header[3] != 0xBA:  # a packet
        return 6 + int.from_bytes(header[4:6])
    is_mpeg2 = len(header) > 13 and header[4] >> 6 == 1
    return 14 + (header[13] & 7) if is_mpeg2 else 12  # a pack header


def _mxf_bytes(header: bytes) -> int:
    if header[16] < 0x80:
        return 17 + header[16]
    width = header[16] & 0x7F
    return 17 + width + int.from_bytes(header[17 : 17 + width])


def _framing(sync: bytes, frame_bytes: Callable[[bytes], int]) -> Framing:
    return Framing(re.compile(sync, re.DOTALL), frame_bytes)


MP3 = _framing(rb"\xff(?=[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xef])", mp3.frame_bytes)  # and MP2
ADTS = _framing(rb"\xff(?=[\xf0\xf1\xf8\xf9][\x01-\xf3]...)", _adts_bytes)
AC3 = _framing(rb"\x0b\x77(?=...[\0-\x87])", _ac3_bytes)
PROGRAM_STREAM = Framing(
    re.compile(rb"\0\0\x01[\xb9-\xff]"),
    _program_stream_bytes,
    re.compile(rb"\0\0\x01\xba(?:[\x21-\x2f].{7}|[\x44-\x7f].{9,16})\0\0\x01[\xbb-\xff]", re.DOTALL),
)
MXF = _framing(b"(?!" + re.escape(MXF_HEADER_KEY) + rb")\x06\x0e\x2b\x34.{13}", _mxf_bytes)

# A file of these kinds has no header of its own, and may start at any frame.
HEADERLESS = (MP3, ADTS, AC3, PROGRAM_STREAM)


def framing_at(source: Source, position: int) -> Framing | None:
    """Return the kind of headerless stream that starts here, if any does."""
    return next((framing for framing in HEADERLESS if framing.is_at(source, position)), None)
