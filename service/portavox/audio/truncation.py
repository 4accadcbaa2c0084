"""Whether a file ends before its container says that it does. Both decoders stop there without a word."""

import re
from typing import Literal

from portavox.audio.source import Source

MAX_CHUNKS = 10_000
MAX_ELEMENTS = 1_000_000  # hours of a browser's recording, which has an element for every packet
LONGEST_OGG_PAGE = 65_307  # bytes
TS_PACKET = 188  # bytes, the first of them a G
MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
MP3_COUNT = rb"(?s)(?:(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})"

ByteOrder = Literal["little", "big"]


def ends_early(source: Source) -> bool:
    head = source.read_at(0, 48)
    match head[:4]:
        case b"RIFF":
            return _chunk_ends_early(source, b"movi" if head[8:12] == b"AVI " else b"data", "little")
        case b"RIFX":
            return _chunk_ends_early(source, b"data", "big")
        case b"FORM":
            return _chunk_ends_early(source, b"SSND", "big")
        case b"RF64" | b"BW64":
            return source.size < int.from_bytes(head[20:28], "little") < 1 << 62
        case b"riff":
            return source.size < int.from_bytes(head[16:24], "little") < 1 << 62
        case b".snd":
            size = int.from_bytes(head[8:12])
            return not _is_placeholder(size) and source.size < int.from_bytes(head[4:8]) + size
        case b"NIST":
            return _sphere_ends_early(source)
        case b"caff":
            return _caf_ends_early(source)
        case b"OggS":
            return _ogg_ends_early(source)
        case b"\x1a\x45\xdf\xa3":
            return _matroska_ends_early(source)
    if source.read_at(0, 3 * TS_PACKET)[::TS_PACKET] == b"GGG":
        return source.size % TS_PACKET != 0
    return head[4:8] == b"ftyp" and _mp4_ends_early(source)


def mp3_stated_frames(source: Source) -> int:
    """The count in the first frame, which follows any ID3 tag, or 0 if there is none."""
    head = source.read_at(0, 10)
    tag_size = sum(byte << 7 * place for place, byte in enumerate(head[:5:-1])) if head[:3] == b"ID3" else 0
    found = re.search(MP3_COUNT, source.read_at(tag_size, 80))
    return int.from_bytes(found[1]) if found else 0


def mp3_frame_ends_early(frame: bytes) -> bool:
    """Whether a frame is shorter than its bit rate makes it. FFmpeg decodes such a frame all the same."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2:  # not layer III
        return False
    version = frame[1] >> 3 & 3  # 3: MPEG-1; 2: MPEG-2; 0: MPEG-2.5
    kilobits = (MPEG1_KILOBITS if version == 3 else MPEG2_KILOBITS)[frame[2] >> 4]
    rate = (44_100, 48_000, 32_000, 48_000)[frame[2] >> 2 & 3]  # MPEG-2 halves both the rate and the frame
    return len(frame) < (2 if version == 0 else 1) * 144_000 * kilobits // rate


def _is_placeholder(size: int) -> bool:
    """Programs that write to a pipe cannot know the length, and put a number near 2 or 4 GiB."""
    return abs(size - (1 << 31)) <= 1 << 24 or size >= (1 << 32) - (1 << 16)


def _chunk_ends_early(source: Source, sound: bytes, order: ByteOrder) -> bool:
    position = 12
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        if len(head) < 8:
            return True
        size = int.from_bytes(head[4:8], order)
        if head[:4] == sound or (head[:4] == b"LIST" and head[8:] == sound):
            return not _is_placeholder(size) and source.size < position + 8 + size
        if not head[:4].isascii() or head[0] < 32:
            return False  # lost among chunks that are padded wrongly
        position += 8 + size + size % 2
    return False


def _sphere_ends_early(source: Source) -> bool:
    header = source.read_at(0, 1024)
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -\w+ (\d{1,18})\n", header)}
    size = fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    return b"embedded-" not in header and source.size < 1024 + size  # embedded: compressed


def _caf_ends_early(source: Source) -> bool:
    position = 8
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        size = int.from_bytes(head[4:], signed=True)
        if len(head) < 12 or size < 0:  # -1: to the end of the file
            break
        position += 12 + size
    return position > source.size


def _ogg_ends_early(source: Source) -> bool:
    """The last page must be whole. Its end-of-stream flag proves nothing: many recorders never set it."""
    tail = source.read_at(max(0, source.size - LONGEST_OGG_PAGE), LONGEST_OGG_PAGE)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if not page.startswith(b"OggS"):
        return False
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


def _mp4_ends_early(source: Source) -> bool:
    position = 0
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 16)
        size = int.from_bytes(head[:4])
        if size == 1:
            size = int.from_bytes(head[8:])
        if size < 8:  # the last box, or the end
            break
        position += size
        if position > source.size:
            return head[4:8] in (b"mdat", b"moov", b"moof")  # and not a tag that was appended
    return False


def _matroska_ends_early(source: Source) -> bool:
    """Step over each element of known size, and into each of unknown size, as a live recorder writes them."""
    position = 0
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 12)
        id_length = 9 - head[0].bit_length() if head else 0
        if id_length not in (1, 4):  # the end, or bytes that follow it
            break
        if len(head) <= id_length:  # Chrome ends a whole recording with the first byte of one more block
            break
        length = 9 - head[id_length].bit_length()
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(head[id_length : id_length + length]) & unknown
        position += id_length + length + (0 if size == unknown else size)
        if head.startswith(b"\x18\x53\x80\x67") and size != unknown:  # the segment, which holds all the rest
            break
    return position > source.size
