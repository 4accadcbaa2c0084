"""Parses formats that are a chain of frames or packets: MP3, AAC (ADTS), AC-3, MPEG-PS and MXF."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from portavox.audio.source import SEARCH_BYTES, Source

MAX_HEADER_BYTES = 32  # enough to tell the length of any frame
MIN_CHAIN_FRAMES = 4  # random bytes can look like one frame, but not like this many in a row
MPEG1_LAYER3_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG1_LAYER2_KILOBITS = (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 0)
MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
MP3_FRAME_COUNT = rb"(?s)(?:(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})"
AC3_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512, 576, 640)
MXF_HEADER_KEY = b"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x02"


@dataclass(frozen=True, slots=True)
class Framing:
    """Describes how a format marks the start of a frame, and how it states the frame's length."""

    sync: re.Pattern[bytes]
    frame_bytes: Callable[[bytes], int]  # the frame's length from its header, or 0 if that is invalid
    # If set, a stream starts only where this matches, and one match is enough to recognise it.
    pack_header: re.Pattern[bytes] | None = None

    def is_at(self, source: Source, position: int) -> bool:
        """Return whether a chain of frames starts here."""
        if self.pack_header:
            return bool(self.pack_header.match(source.read_at(position, MAX_HEADER_BYTES)))
        start = position
        for _ in range(MIN_CHAIN_FRAMES):
            header = source.read_at(position, MAX_HEADER_BYTES)
            if not self.sync.match(header) or not (length := self.frame_bytes(header)):
                return False
            position += length
        chain = source.read_at(start, position - start)
        # A steady tone in PCM can repeat bytes that look like a header, but then more than once a frame.
        return chain.count(chain[:4]) <= MIN_CHAIN_FRAMES

    def find(self, source: Source, start: int, max_false_starts: int) -> int | None:
        """Return where the next chain of frames starts. Give up after `max_false_starts` false sync words."""
        if self.pack_header:
            return source.find(self.pack_header, start)
        for block in range(start, source.size, SEARCH_BYTES):
            for found in self.sync.finditer(source.read_at(block, SEARCH_BYTES + MAX_HEADER_BYTES)):
                if self.is_at(source, block + found.start()):
                    return block + found.start()
                max_false_starts -= 1
                if max_false_starts <= 0:
                    return None
        return None

    def skip(self, source: Source, position: int) -> int:
        """Return where the chain of frames ends. That is past the end of a file that was cut short."""
        while block := source.read_at(position, SEARCH_BYTES + MAX_HEADER_BYTES):
            offset = 0
            while offset < SEARCH_BYTES:
                header = block[offset : offset + MAX_HEADER_BYTES]
                if not self.sync.match(header) or not (length := self.frame_bytes(header)):
                    return position + offset
                offset += length
            position += offset
        return position


def id3_bytes(head: bytes) -> int:
    """Return the length of the ID3v2 tag that starts with these bytes, or 0 if none does."""
    if not re.match(rb"(?s)ID3[\2-\4]..[\0-\x7f]{4}", head):
        return 0
    size = head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]  # seven bits in each byte
    footer = 10 if head[5] & 0x10 else 0
    return 10 + size + footer


def mp3_stated_frames(source: Source) -> int:
    """Return the number of frames that an MP3's Xing or VBRI header states, or 0 if it has none."""
    first_frame = id3_bytes(source.read_at(0, 10))
    found = re.search(MP3_FRAME_COUNT, source.read_at(first_frame, 70))
    return int.from_bytes(found[1]) if found else 0


def mp3_frame_bytes(header: bytes) -> int:
    """Return the length of the layer II or III frame that starts with these bytes, or 0 if none does."""
    if len(header) < 4 or header[0] != 0xFF or header[1] & 0xE6 not in (0xE2, 0xE4):
        return 0
    version = header[1] >> 3 & 3  # 3: MPEG-1; 2: MPEG-2; 0: MPEG-2.5
    is_layer2 = header[1] & 4
    if version != 3:
        bit_rates = MPEG2_KILOBITS
    elif is_layer2:
        bit_rates = MPEG1_LAYER2_KILOBITS
    else:
        bit_rates = MPEG1_LAYER3_KILOBITS
    kilobits = bit_rates[header[2] >> 4]
    if not kilobits:
        return 0
    rate = (44_100, 48_000, 32_000, 48_000)[header[2] >> 2 & 3] // (4, 2, 2, 1)[version]
    samples = 1152 if version == 3 or is_layer2 else 576
    padding = header[2] >> 1 & 1
    return samples * kilobits * 1000 // 8 // rate + padding


def _adts_frame_bytes(header: bytes) -> int:
    length = int.from_bytes(header[3:6]) >> 5 & 0x1FFF
    rate_index = header[2] >> 2 & 15
    is_valid = rate_index <= 12 and length > 7  # the header alone has 7 bytes
    return length if is_valid else 0


def _ac3_frame_bytes(header: bytes) -> int:
    if header[5] >> 3 > 10:  # E-AC-3, whose header states the length in 16-bit words
        return 2 * (int.from_bytes(header[2:4]) & 0x7FF) + 2
    rate_index, size_index = header[4] >> 6, header[4] & 63
    if rate_index == 3 or size_index >= 2 * len(AC3_KILOBITS):
        return 0
    words = AC3_KILOBITS[size_index // 2] * 96_000 // (48_000, 44_100, 32_000)[rate_index]
    if rate_index == 1:  # at 44.1 kHz, an odd size index adds one word of padding
        words += size_index % 2
    return 2 * words


def _program_stream_packet_bytes(header: bytes) -> int:
    if header[3] == 0xB9:  # the end code
        return 4
    if header[3] != 0xBA:  # a packet
        return 6 + int.from_bytes(header[4:6])
    is_mpeg2 = len(header) > 13 and header[4] >> 6 == 1
    return 14 + (header[13] & 7) if is_mpeg2 else 12  # a pack header


def _mxf_packet_bytes(header: bytes) -> int:
    if header[16] < 0x80:
        return 17 + header[16]
    width = header[16] & 0x7F
    return 17 + width + int.from_bytes(header[17 : 17 + width])


def _framing(sync: bytes, frame_bytes: Callable[[bytes], int]) -> Framing:
    return Framing(re.compile(sync, re.DOTALL), frame_bytes)


MP3 = _framing(rb"\xff(?=[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xef])", mp3_frame_bytes)  # also matches MP2
ADTS = _framing(rb"\xff(?=[\xf0\xf1\xf8\xf9][\x01-\xf3]...)", _adts_frame_bytes)
AC3 = _framing(rb"\x0b\x77(?=...[\0-\x87])", _ac3_frame_bytes)
PROGRAM_STREAM = Framing(
    re.compile(rb"\0\0\x01[\xb9-\xff]"),
    _program_stream_packet_bytes,
    re.compile(rb"\0\0\x01\xba(?:[\x21-\x2f].{7}|[\x44-\x7f].{9,16})\0\0\x01[\xbb-\xff]", re.DOTALL),
)
MXF = _framing(b"(?!" + re.escape(MXF_HEADER_KEY) + rb")\x06\x0e\x2b\x34.{13}", _mxf_packet_bytes)

# These formats have no file header, so a file may start at any frame.
HEADERLESS = (MP3, ADTS, AC3, PROGRAM_STREAM)


def framing_at(source: Source, position: int) -> Framing | None:
    """Return the format of the headerless stream that starts here, or None."""
    return next((framing for framing in HEADERLESS if framing.is_at(source, position)), None)
