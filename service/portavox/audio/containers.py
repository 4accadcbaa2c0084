"""Where a container ends, and where it is broken. The decoders stop or skip there without a word."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from portavox.audio import mp3
from portavox.audio.signatures import recording_at, signature_at, skip_tags
from portavox.audio.source import Source

MAX_CHUNKS = 10_000
MAX_ELEMENTS = 2_000_000  # hours of Matroska, which has an element for every packet
MAX_HOLES = 1_000  # after which a file is surveyed no further
LEAST_SOUND = 1_024  # bytes; fewer than this behind a recording hold no word
TS_PACKET = 188  # bytes, the first of them a G
TS_PACKETS = re.compile(b"G.{187}G.{187}G", re.DOTALL)

OGG_PAGE = re.compile(b"OggS\0")
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

SEGMENT, CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
# The IDs that may stand at the top of a Matroska file, in its segment, and in a cluster.
ELEMENT = re.compile(
    rb"\x1a\x45\xdf\xa3|\x18\x53\x80\x67"
    rb"|\x11\x4d\x9b\x74|\x15\x49\xa9\x66|\x16\x54\xae\x6b|\x1f\x43\xb6\x75|\x1c\x53\xbb\x6b"
    rb"|\x19\x41\xa4\x69|\x10\x43\xa7\x70|\x12\x54\xc3\x67"
    rb"|[\xa0\xa3\xa7\xab\xaf\xbf\xe7\xec]|\x58\x54"
)


@dataclass(frozen=True, slots=True)
class Layout:
    end: int = 0  # the bytes that the container accounts for: more than there are if it was cut short
    holes: Sequence[int] = ()  # where runs of bytes start that cannot be read
    overruns: bool = False  # the samples go on past their stated length


def survey(source: Source) -> Layout:
    head = source.read_at(0, 48)
    match head[:4]:
        case b"RIFF" if head[8:12] == b"AVI ":
            return Layout(_chunks(source, b"movi", "little").end)
        case b"RIFF":
            return _chunks(source, b"data", "little")
        case b"RIFX":
            return _chunks(source, b"data", "big")
        case b"FORM":
            return _chunks(source, b"SSND", "big")
        case b"RF64" | b"BW64":
            return _chunks(source, b"data", "little", int.from_bytes(head[28:36], "little"))
        case b"riff":
            size = int.from_bytes(head[16:24], "little")
            return Layout(size if size < 1 << 62 else 0)
        case b".snd":
            return _after_sound(source, int.from_bytes(head[4:8]), int.from_bytes(head[8:12]), "big")
        case b"NIST":
            return _sphere(source)
        case b"caff":
            return _caf(source)
        case b"OggS":
            return _ogg(source)
        case b"\x1a\x45\xdf\xa3":
            return _matroska(source)
    if source.read_at(0, 3 * TS_PACKET)[::TS_PACKET] == b"GGG":
        return _transport_stream(source)
    if head[4:8] == b"ftyp":
        return _mp4(source)
    return _mp3(source) if mp3.frames_at(source, skip_tags(source, 0)) else Layout()


def _chunks(
    source: Source, sound: bytes, order: Literal["little", "big"], long_size: int | None = None
) -> Layout:
    position = 12
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        if len(head) < 8:
            return Layout(position + 8)
        size = int.from_bytes(head[4:8], order)
        if head[:4] == sound or (head[:4] == b"LIST" and head[8:] == sound):
            return _after_sound(source, position + 8, size if long_size is None else long_size, order)
        if not head[:4].isascii() or head[0] < 32:
            break  # lost among chunks that are padded wrongly
        position += 8 + size + size % 2
    return Layout()


def _after_sound(source: Source, start: int, size: int, order: Literal["little", "big"]) -> Layout:
    """Chunks and tags may follow the samples. Anything else there is taken for more of them."""
    end = sound_end = start + size
    if end > source.size:
        # Programs that write to a pipe cannot know the length, and put a number near 2 or 4 GiB, or -1.
        unknown = abs(size - (1 << 31)) <= 1 << 24 or 0 < (1 << 32) - size <= 1 << 16 or size >= 1 << 62
        return Layout(0 if unknown else end)
    for _ in range(MAX_CHUNKS):
        # A chunk of odd size may be padded or not. One of 16 MiB is more likely samples that look like text.
        chunk = re.match(rb"(?s)\0?(?!data)\w[\w ]{3}(.{4})", source.read_at(end, 9))
        length = int.from_bytes(chunk[1], order) if chunk else 0
        if not chunk or length >= 1 << 24 or recording_at(source, end):
            break
        end = min(end + chunk.end() + length, source.size)
    if source.size - skip_tags(source, end) < LEAST_SOUND or recording_at(source, end):
        return Layout(end)
    return Layout(end, overruns=True) if end == sound_end else Layout(end, holes=[end])


def _sphere(source: Source) -> Layout:
    header = source.read_at(0, 1024)
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -\w+ (\d{1,18})\n", header)}
    size = fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    return Layout(0 if b"embedded-" in header else 1024 + size)  # embedded: compressed


def _caf(source: Source) -> Layout:
    position = 8
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        size = int.from_bytes(head[4:], signed=True)
        if len(head) < 12 or size < 0 or recording_at(source, position):  # -1: to the end of the file
            break
        position += 12 + size
    return Layout(position)


def _mp4(source: Source) -> Layout:
    position = 0
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 16)
        size = int.from_bytes(head[:4])
        if size == 1:
            size = int.from_bytes(head[8:])
        if size < 8 or (position and signature_at(source, position)):  # under 8: the last box, or the end
            break
        if position + size > source.size and head[4:8] not in (b"mdat", b"moov", b"moof"):
            break  # a tag that was appended
        position += size
    return Layout(position)


def _transport_stream(source: Source) -> Layout:
    position, holes = 0, list[int]()
    while marks := source.read_at(position, 256 * TS_PACKET)[::TS_PACKET]:
        whole = len(marks) - len(marks.lstrip(b"G"))
        position += whole * TS_PACKET
        if not whole:
            if (following := source.find(TS_PACKETS, position)) is None:
                break
            holes.append(position)
            position = following
    return Layout(position, holes)


def _mp3(source: Source) -> Layout:
    position, holes = skip_tags(source, 0), list[int]()
    for _ in range(MAX_ELEMENTS):
        if length := mp3.frame_bytes(source.read_at(position, 4)):
            position += length
            continue
        untagged = skip_tags(source, position)
        if len(holes) > MAX_HOLES or signature_at(source, untagged):
            break
        if (following := mp3.find_frames(source, untagged)) is None:
            break
        if source.read_at(position, 3) not in (b"ID3", b"TAG", b"APE"):
            holes.append(position)
        position = following
    return Layout(min(position, source.size), holes)


def _ogg(source: Source) -> Layout:
    """Check each page's sum and number. Its end-of-stream flag proves nothing: many never set it."""
    position, holes, expected = 0, [], dict[bytes, int]()
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 27 + 255)
        is_page = OGG_PAGE.match(head)
        size = 27 + head[26] + sum(head[27 : 27 + head[26]]) if is_page and len(head) > 26 else 27
        if is_page and _ogg_sum_is_right(source.read_at(position, size)):
            stream, number = head[14:18], int.from_bytes(head[18:22], "little")
            if expected and head[5] & 2:  # the first page of the next recording
                break
            if expected.get(stream, number) < number:
                holes.append(position)
            if any(head[6:14]) or stream in expected:  # a radio's listener joins anywhere after the headers
                expected[stream] = number + 1
            position += size
        elif not head or len(holes) > MAX_HOLES or recording_at(source, position):
            break
        elif (following := source.find(OGG_PAGE, position + 1)) is not None:
            holes.append(position)
            position = following
            expected.clear()  # this hole is not to be counted twice
        else:
            return Layout(source.size + 1 if is_page else position, holes)
    return Layout(position, holes)


def _ogg_sum_is_right(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits the other way round, and with no inversion at either end."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(REVERSED_BITS)
    crc = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(REVERSED_BITS) == page[22:26]


def _matroska(source: Source) -> Layout:
    """Step into the segment and its clusters, and over the rest. Like FFmpeg, resume at the next cluster."""
    position, stated_end, holes = 0, 0, list[int]()
    previous = 0  # where the last element began: bytes may be missing from inside it
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 12)
        element = ELEMENT.match(head)
        # Chrome ends a whole recording with the first byte of one more block.
        if 0 <= source.size - position < 2 or (position and head.startswith(b"\x1a\x45\xdf\xa3")):
            break
        if element and any(field := head[element.end() : element.end() + 1]):
            length = 9 - field[0].bit_length()
            unknown = (1 << 7 * length) - 1
            size = int.from_bytes(head[element.end() : element.end() + length]) & unknown
            previous, position = position, position + element.end() + length
            if element[0] == SEGMENT and size != unknown:
                stated_end = position + size
            position += 0 if element[0] in (SEGMENT, CLUSTER) else size
        elif position == stated_end or len(holes) > MAX_HOLES or recording_at(source, position):
            break
        elif (following := source.find(re.compile(CLUSTER), previous + 1)) is not None:
            holes.append(min(position, following))
            previous = position = following
        else:
            unread = source.size - position if skip_tags(source, position) < source.size else 0
            if position < min(stated_end, source.size) or unread >= LEAST_SOUND:
                holes.append(position)
            break
    # Bytes that are missing from a hole are not missing from the end as well.
    return Layout(position if holes else max(position, stated_end), holes)
