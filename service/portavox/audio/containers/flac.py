"""Finds the frames of a FLAC file by their headers (RFC 9639, section 9.1).

A frame does not state its length, so a parser must search for the next header. Near a hole, FFmpeg's parser
drops intact frames and gives others the wrong time. Each header states its frame's position in the audio, so
neither is necessary.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from portavox.audio.source import SEARCH_BYTES, Source

SYNC = re.compile(rb"\xff(?=[\xf8\xf9][\x10-\xff][\0-\xaf])")
MAX_HEADER_BYTES = 16
MAX_FRAME_BYTES = 1 << 22  # twice the size of the longest frame with no compression
# A search gives up on a file that is dense with false sync codes, because parsing them all would be slow.
# It allows MAX_FALSE_STARTS, and one more for every BYTES_PER_FALSE_START that it has searched.
MAX_FALSE_STARTS = 1_000
BYTES_PER_FALSE_START = 256

# Both are indexed by a 4-bit code. With 0, the value is in another field, or the code is invalid.
BLOCK_SAMPLES = (0, 192, 576, 1152, 2304, 4608, 0, 0, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768)
RATES_HZ = (0, 88_200, 176_400, 192_000, 8_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000)
RATE_FIELD_BYTES = {12: 1, 13: 2, 14: 2}  # these rate codes add a field to the header


class Header(NamedTuple):
    """Holds the fields of a frame's header that locate the frame and identify its stream."""

    number: int  # of the frame, or of its first sample if `is_variable`
    is_variable: bool  # the stream's frames differ in length
    samples: int
    rate: int  # in Hz; 0 for a rate that has no code of its own
    channels: int

    def first_sample(self, block_samples: int) -> int:
        """Return the index of the frame's first sample, given the usual length of the stream's frames."""
        return self.number if self.is_variable else self.number * block_samples

    def follows(self, previous: "Header") -> bool:
        """Return whether this frame comes directly after `previous`, with no audio missing between them."""
        return self.number == previous.number + (previous.samples if self.is_variable else 1)


class Frame(NamedTuple):
    """Locates a frame in the file."""

    header: Header
    start: int
    end: int  # where the next frame starts, so any damage that follows is included


def find_frames(source: Source, start: int, rate: int, channels: int) -> Iterator[Frame]:
    """Yield each frame from `start` on that has a valid header. The rest of the frame may be damaged.

    Compressed audio can look like a header by chance. So a frame counts only if it follows the previous
    one, or else has the stream's sample rate and channels.
    """
    previous: Frame | None = None
    false_starts = 0
    for position, data in _find_sync_codes(source, start):
        header = parse_header(data)
        is_next = header and previous and header.follows(previous.header)
        if header and (is_next or (header.rate in (0, rate) and header.channels == channels)):
            if previous:
                yield previous._replace(end=min(position, previous.end))
            previous = Frame(header, position, min(position + MAX_FRAME_BYTES, source.size))
        else:
            false_starts += 1
            if false_starts > MAX_FALSE_STARTS + (position - start) // BYTES_PER_FALSE_START:
                break
    if previous:
        yield previous


def parse_header(data: bytes) -> Header | None:
    """Return the frame header at the start of `data`, or None if there is no valid one."""
    if len(data) < 6 or not SYNC.match(data):
        return None
    size_code, rate_code = divmod(data[2], 16)
    channel_code = data[3] >> 4

    # The number is coded as in UTF-8: the leading ones of its first byte give its length.
    leading_ones = 8 - (data[4] ^ 0xFF).bit_length()
    if leading_ones in (1, 8) or rate_code == 15:
        return None
    end = 4 + max(leading_ones, 1)
    number = data[4] & (0x7F >> leading_ones)
    for byte in data[5:end]:
        number = number << 6 | byte & 0x3F

    samples = BLOCK_SAMPLES[size_code]
    if not samples:  # the codes 6 and 7 add a field of one or two bytes
        field_bytes = size_code - 5
        samples = int.from_bytes(data[end : end + field_bytes]) + 1
        end += field_bytes
    end += RATE_FIELD_BYTES.get(rate_code, 0)
    if len(data) <= end or _crc8(data[:end]) != data[end]:
        return None
    rate = RATES_HZ[rate_code] if rate_code < len(RATES_HZ) else 0
    channels = channel_code + 1 if channel_code < 8 else 2  # the higher codes are kinds of joint stereo
    return Header(number, data[1] == 0xF9, samples, rate, channels)


def _find_sync_codes(source: Source, start: int) -> Iterator[tuple[int, bytes]]:
    """Yield the position of each sync code from `start` on, and the bytes that may be its header."""
    for position in range(start, source.size, SEARCH_BYTES):
        block = source.read_at(position, SEARCH_BYTES + MAX_HEADER_BYTES)
        for found in SYNC.finditer(block):
            offset = found.start()
            if offset < SEARCH_BYTES:  # the rest is searched again with the next block
                yield position + offset, block[offset : offset + MAX_HEADER_BYTES]


def _crc8_of_byte(value: int) -> int:
    for _ in range(8):
        value = (value << 1) ^ 0x107 if value & 0x80 else value << 1
    return value


_CRC8_TABLE = [_crc8_of_byte(value) for value in range(256)]


def _crc8(data: bytes) -> int:
    """Return the CRC with the polynomial x^8 + x^2 + x + 1, which ends a frame's header."""
    crc = 0
    for byte in data:
        crc = _CRC8_TABLE[crc ^ byte]
    return crc
