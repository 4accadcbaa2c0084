"""Where a container ends, and where it is broken. The decoders stop or skip there without a word."""

import re
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from portavox.audio import frames
from portavox.audio.signatures import (
    MIN_UNREAD_BYTES,
    recording_at,
    signature_at,
    skip_tags,
    start_of_end_tags,
    transport_stream_at,
)
from portavox.audio.source import Source

MAX_CHUNKS = 10_000
MAX_ELEMENTS = 2_000_000  # hours of Matroska, which has an element for every packet
MAX_HOLES = 1_000  # after which a file is surveyed no further
MAX_HOLE_BYTES = 1 << 22  # among frames
MAX_FALSE_STARTS = 1_000  # in the search for the frame behind a hole
MP4_BOX_NAME = re.compile(rb"[ -~\xa9]{4}")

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
    search_from: int | None = None  # the length is in doubt: another recording may start anywhere from here
    stops_at_end: bool = False  # the decoder must not see what follows, since it could take it for frames


def survey(source: Source) -> Layout:
    head = source.read_at(0, 48)
    match head[:4]:
        case b"RIFF" if head[8:12] == b"AVI ":
            return _avi(source)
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
            return _stated_end(source, size if size < 1 << 62 else 0, 16)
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
        case b"fLaC":
            return _flac(source)
        case b"#!AM":
            return Layout(search_from=1)
        case b"\x30\x26\xb2\x75":
            return _asf(source)
        case b"MAC " if signature_at(source, 0):
            *sizes, high_half, trailer = struct.unpack("<7I", head[8:36].ljust(28, b"\0"))
            return Layout(sum(sizes) + (high_half << 32) + trailer)
    if head.startswith(frames.MXF_HEADER_KEY) and len(head) > frames.HEADER_BYTES:
        return _frames(source, frames.MXF, frames.MXF.frame_bytes(head))
    if packets := transport_stream_at(source, 0):
        return _transport_stream(source, *packets)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):  # early QuickTime files have no ftyp
        return _mp4(source)
    start = skip_tags(source, 0)
    framing = frames.framing_at(source, start)
    return _frames(source, framing, start) if framing else Layout()


def _stated_end(source: Source, end: int, sound_start: int) -> Layout:
    """Trust the length of bare samples only if the file ends there, or another recording starts there."""
    is_confirmed = end == source.size or (end > sound_start and recording_at(source, end))
    return Layout(end, search_from=None if is_confirmed else sound_start)


def _avi(source: Source) -> Layout:
    """A file of over 1 GB goes on in further RIFF chunks."""
    position = 0
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        end = position + 8 + int.from_bytes(head[4:8], "little")
        if (position and head[8:] != b"AVIX") or end > source.size:
            break
        position = end + end % 2
    return Layout(max(min(position, source.size), _chunks(source, b"movi", "little").end))


def _flac(source: Source) -> Layout:
    """Frames state no length. The metadata before them may quote the header of a WAV, so step over it."""
    position = 4
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 4)
        position += 4 + int.from_bytes(head[1:])
        if not head or head[0] & 0x80:  # the last block
            break
    return Layout(search_from=position if position < source.size else 1)


def _asf(source: Source) -> Layout:
    """Step over the header, the data and the indexes."""
    position = 0
    for count in range(MAX_CHUNKS):
        size = int.from_bytes(source.read_at(position + 16, 8), "little")
        is_whole = 24 <= size <= source.size - position
        if count == 1 and not (
            is_whole and size > 50
        ):  # a broadcast's data states no length, or its header's
            return Layout()
        if not is_whole or (count and signature_at(source, position)):
            break
        position += size
    return Layout(position)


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
    """Chunks and tags may follow the samples. Anything else there may be more of them."""
    end = sound_end = start + size
    if end > source.size:
        # Programs that write to a pipe cannot know the length, and put a number near 2 or 4 GiB, or -1.
        unknown = abs(size - (1 << 31)) <= 1 << 24 or 0 < (1 << 32) - size <= 1 << 16 or size >= 1 << 62
        return Layout(0 if unknown else end, search_from=start)
    for _ in range(MAX_CHUNKS):
        # A chunk of odd size may be padded or not. One of 16 MiB is more likely samples that look like text.
        chunk = re.match(rb"(?s)\0?(?!data)\w[\w ]{3}(.{4})", source.read_at(end, 9))
        length = int.from_bytes(chunk[1], order) if chunk else 0
        if not chunk or length >= 1 << 24 or recording_at(source, end):
            break
        end = min(end + chunk.end() + length, source.size)
    if start_of_end_tags(source) - skip_tags(source, end) < MIN_UNREAD_BYTES or recording_at(source, end):
        return Layout(end)
    return Layout(end, overruns=end == sound_end, search_from=start)


def _sphere(source: Source) -> Layout:
    header = source.read_at(0, 1024)
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -\w+ (\d{1,18})\n", header)}
    size = fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    return _stated_end(source, 0 if b"embedded-" in header else 1024 + size, 1024)  # embedded: compressed


def _caf(source: Source) -> Layout:
    position = 8
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        size = int.from_bytes(head[4:], signed=True)
        if head.startswith(b"data") and not 0 <= size <= source.size - position - 12:  # -1: to the end
            return Layout(0 if size < 0 else position + 12 + size, search_from=position)
        if (
            len(head) < 12
            or not head[:4].isalnum()
            or not 0 <= size < 1 << 40
            or recording_at(source, position)
        ):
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
        if size == 0 and head[4:8] == b"mdat":  # it runs to the end of the file
            return Layout()
        if size < 8 or not MP4_BOX_NAME.match(head, 4) or (position and signature_at(source, position)):
            break
        if position + size > source.size and head[4:8] not in (b"mdat", b"moov", b"moof"):
            break  # a tag that was appended
        position += size
    return Layout(position)


def _transport_stream(source: Source, packet_bytes: int, position: int) -> Layout:
    """`position` is that of a packet's G, which may have a timestamp before it."""
    timestamp_bytes, holes = packet_bytes - 188, list[int]()
    packets = re.compile(b"G(?:.{%d}G){2}" % (packet_bytes - 1), re.DOTALL)
    while marks := source.read_at(position, 256 * packet_bytes)[::packet_bytes]:
        whole = len(marks) - len(marks.lstrip(b"G"))
        position += whole * packet_bytes
        if not whole:
            untagged = skip_tags(source, position - timestamp_bytes)
            resumes = transport_stream_at(source, untagged)
            if recording_at(source, untagged) and not (resumes and resumes[0] == packet_bytes):
                break
            if (following := source.find(packets, position)) is None:
                break
            holes.append(position)
            position = following
    return Layout(position - timestamp_bytes, holes)


def _frames(source: Source, framing: frames.Framing, position: int) -> Layout:
    """Follow a chain of frames across its tags and holes, up to its end or to another recording."""
    holes = list[int]()
    for _ in range(MAX_ELEMENTS):
        position = framing.skip(source, position)
        untagged = skip_tags(source, position)
        following: int | None = untagged
        if not framing.is_at(source, untagged):
            if recording_at(source, untagged):
                break
            near = source.window(0, min(source.size, untagged + MAX_HOLE_BYTES))
            following = framing.find(near, untagged, MAX_FALSE_STARTS)
        if following is None:
            is_searched = source.size - untagged <= MAX_HOLE_BYTES
            is_sizeable = source.size - position >= MIN_UNREAD_BYTES
            return Layout(min(position, source.size), holes, stops_at_end=is_searched and is_sizeable)
        is_tag = source.read_at(position, 3) in (b"ID3", b"TAG", b"APE")
        is_padding = following == untagged and framing is not frames.MP3  # as between a Video CD's packs
        if not is_tag and not is_padding:
            holes.append(position)
        if len(holes) > MAX_HOLES:
            return Layout(0, holes)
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
            is_wiped = head.startswith(b"\0") and unread >= MIN_UNREAD_BYTES
            if position < min(stated_end, source.size) or is_wiped:
                holes.append(position)
            break
    # Bytes that are missing from a hole are not missing from the end as well.
    return Layout(position if holes else max(position, stated_end), holes)
