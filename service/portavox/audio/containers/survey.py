"""Walks a container's structure to find where it ends and where it is damaged.

A hole is a run of bytes inside a recording that cannot be parsed, or a point at which bytes are missing.
"""

import re
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from portavox.audio.containers import amr, frames
from portavox.audio.containers.signatures import (
    MIN_UNREAD_BYTES,
    recording_at,
    signature_at,
    skip_tags,
    start_of_end_tags,
    transport_stream_at,
)
from portavox.audio.source import Source

# These limits bound the time that a malformed file can take.
MAX_CHUNKS = 10_000
MAX_ELEMENTS = 2_000_000  # hours of Matroska, which has an element for every packet
MAX_HOLES = 1_000  # the survey stops after this many
MAX_HOLE_BYTES = 1 << 22  # how far to search for the next frame after a hole
MAX_FALSE_STARTS = 1_000  # that search gives up after this many false sync words

MP4_BOX_NAME = re.compile(rb"[ -~\xa9]{4}")

OGG_PAGE = re.compile(b"OggS\0")
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

EBML_HEADER = b"\x1a\x45\xdf\xa3"  # starts a Matroska or WebM file
SEGMENT = b"\x18\x53\x80\x67"
CLUSTER = b"\x1f\x43\xb6\x75"
# The IDs that may stand at the top of a Matroska file, in its segment, and in a cluster.
MATROSKA_ID = re.compile(
    rb"\x1a\x45\xdf\xa3|\x18\x53\x80\x67"
    rb"|\x11\x4d\x9b\x74|\x15\x49\xa9\x66|\x16\x54\xae\x6b|\x1f\x43\xb6\x75|\x1c\x53\xbb\x6b"
    rb"|\x19\x41\xa4\x69|\x10\x43\xa7\x70|\x12\x54\xc3\x67"
    rb"|[\xa0\xa3\xa7\xab\xaf\xbf\xe7\xec]|\x58\x54"
)


@dataclass(frozen=True, slots=True)
class Layout:
    """Describes the extent of a recording and the damage in it. Positions are in bytes."""

    end: int = 0  # where the container ends: past the end of a truncated file, and 0 if unknown
    holes: Sequence[int] = ()  # where each hole starts
    overruns: bool = False  # the samples go on past their stated length
    search_from: int | None = None  # if `end` is unreliable, where to start looking for another recording
    stops_at_end: bool = False  # hide the bytes after `end` from the decoder, which could take them for audio


def survey(source: Source) -> Layout:
    """Return the layout of the recording at the start of `source`, or an empty one for an unknown format."""
    head = source.read_at(0, 48)
    match head[:4]:
        case b"RIFF" if head[8:12] == b"AVI ":
            return _avi(source)
        case b"RIFF":
            return _riff_chunks(source, b"data", "little")
        case b"RIFX":
            return _riff_chunks(source, b"data", "big")
        case b"FORM":
            return _riff_chunks(source, b"SSND", "big")
        case b"RF64" | b"BW64":
            return _riff_chunks(source, b"data", "little", int.from_bytes(head[28:36], "little"))
        case b"riff":  # Wave64
            size = int.from_bytes(head[16:24], "little")
            return _stated_end(source, size if size < 1 << 62 else 0, 16)
        case b".snd":  # AU
            return _after_samples(source, int.from_bytes(head[4:8]), int.from_bytes(head[8:12]), "big")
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
            return _amr(source)
        case b"\x30\x26\xb2\x75":
            return _asf(source)
        case b"MAC " if signature_at(source, 0):  # Monkey's Audio (APE)
            *sizes, high_half, trailer = struct.unpack("<7I", head[8:36].ljust(28, b"\0"))
            return Layout(sum(sizes) + (high_half << 32) + trailer)
    if head.startswith(frames.MXF_HEADER_KEY) and len(head) > frames.MAX_HEADER_BYTES:
        return _frames(source, frames.MXF, frames.MXF.frame_bytes(head))
    if packets := transport_stream_at(source, 0):
        return _transport_stream(source, *packets)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):  # early QuickTime files have no ftyp
        return _mp4(source)
    start = skip_tags(source, 0)
    framing = frames.framing_at(source, start)
    return _frames(source, framing, start) if framing else Layout()


def _stated_end(source: Source, end: int, samples_start: int) -> Layout:
    """Return a layout that trusts the stated end only if the file ends there or another recording starts."""
    is_confirmed = end == source.size or (end > samples_start and recording_at(source, end))
    return Layout(end, search_from=None if is_confirmed else samples_start)


def _avi(source: Source) -> Layout:
    """Survey an AVI. A file of over 1 GB continues in further RIFF chunks."""
    position = 0
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        end = position + 8 + int.from_bytes(head[4:8], "little")
        if (position and head[8:] != b"AVIX") or end > source.size:
            break
        position = end + end % 2
    return Layout(max(min(position, source.size), _riff_chunks(source, b"movi", "little").end))


def _flac(source: Source) -> Layout:
    """Survey a FLAC. Its frames state no length, so its end must be searched for.

    The search starts after the metadata, which may quote the header of a WAV.
    """
    position = 4
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 4)
        position += 4 + int.from_bytes(head[1:])
        if not head or head[0] & 0x80:  # the last block
            break
    return Layout(search_from=position if position < source.size else 1)


def _amr(source: Source) -> Layout:
    """Survey an AMR file. It states no length, so it ends where its frames do."""
    end = amr.end_of_frames(source, MAX_HOLE_BYTES)
    if end is None or source.size - end < MIN_UNREAD_BYTES:
        return Layout(search_from=1)
    return Layout(end, search_from=1, stops_at_end=True)


def _asf(source: Source) -> Layout:
    """Survey an ASF (WMA) file by stepping over its header, data and index objects."""
    position = 0
    for count in range(MAX_CHUNKS):
        size = int.from_bytes(source.read_at(position + 16, 8), "little")
        is_whole = 24 <= size <= source.size - position
        # The second object holds the data. In a broadcast it states no size, or only its 50-byte header's.
        if count == 1 and not (is_whole and size > 50):
            return Layout()
        if not is_whole or (count and signature_at(source, position)):
            break
        position += size
    return Layout(position)


def _riff_chunks(
    source: Source, sound: bytes, order: Literal["little", "big"], long_size: int | None = None
) -> Layout:
    """Survey a WAV, AIFF or AVI by stepping over its chunks to the one named `sound`, which has the samples.

    `long_size` is the 64-bit size from an RF64 header, which replaces that chunk's own.
    """
    position = 12
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        if len(head) < 8:
            return Layout(position + 8)
        size = int.from_bytes(head[4:8], order)
        if head[:4] == sound or (head[:4] == b"LIST" and head[8:] == sound):
            return _after_samples(source, position + 8, size if long_size is None else long_size, order)
        if not head[:4].isascii() or head[0] < 32:
            break  # not a chunk's name, so an earlier chunk was padded wrongly
        position += 8 + size + size % 2
    return Layout()


def _after_samples(source: Source, start: int, size: int, order: Literal["little", "big"]) -> Layout:
    """Survey what follows `size` bytes of samples: chunks and tags, or else perhaps more samples."""
    end = samples_end = start + size
    if end > source.size:
        # Programs that write to a pipe cannot know the length, and put a number near 2 or 4 GiB, or -1.
        unknown = abs(size - (1 << 31)) <= 1 << 24 or 0 < (1 << 32) - size <= 1 << 16 or size >= 1 << 62
        return Layout(0 if unknown else end, search_from=start)
    for _ in range(MAX_CHUNKS):
        # A padding byte may come first. A supposed chunk of 16 MiB or more is probably samples.
        chunk = re.match(rb"(?s)\0?(?!data)\w[\w ]{3}(.{4})", source.read_at(end, 9))
        length = int.from_bytes(chunk[1], order) if chunk else 0
        if not chunk or length >= 1 << 24 or recording_at(source, end):
            break
        end = min(end + chunk.end() + length, source.size)
    if start_of_end_tags(source) - skip_tags(source, end) < MIN_UNREAD_BYTES or recording_at(source, end):
        return Layout(end)
    return Layout(end, overruns=end == samples_end, search_from=start)


def _sphere(source: Source) -> Layout:
    """Survey a NIST SPHERE file, whose text header states the number of samples."""
    header = source.read_at(0, 1024)
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -\w+ (\d{1,18})\n", header)}
    size = fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    is_compressed = b"embedded-" in header
    return _stated_end(source, 0 if is_compressed else 1024 + size, 1024)


def _caf(source: Source) -> Layout:
    """Survey a Core Audio file by stepping over its chunks."""
    position = 8
    for _ in range(MAX_CHUNKS):
        head = source.read_at(position, 12)
        size = int.from_bytes(head[4:], signed=True)
        # A size of -1 means that the data runs to the end of the file.
        if head.startswith(b"data") and not 0 <= size <= source.size - position - 12:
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
    """Survey an MP4 or QuickTime file by stepping over its top-level boxes."""
    position = 0
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 16)
        size = int.from_bytes(head[:4])
        if size == 1:  # a 64-bit size follows the name
            size = int.from_bytes(head[8:])
        if size == 0 and head[4:8] == b"mdat":  # it runs to the end of the file
            return Layout()
        if size < 8 or not MP4_BOX_NAME.match(head, 4) or (position and signature_at(source, position)):
            break
        if position + size > source.size and head[4:8] not in (b"mdat", b"moov", b"moof"):
            break  # an appended tag, and not a truncated box
        position += size
    return Layout(position)


def _transport_stream(source: Source, packet_bytes: int, position: int) -> Layout:
    """Survey an MPEG-TS by checking each packet's sync byte, "G". `position` is that of the first."""
    timestamp_bytes = packet_bytes - 188
    holes: list[int] = []
    packets = re.compile(b"G(?:.{%d}G){2}" % (packet_bytes - 1), re.DOTALL)
    while sync_bytes := source.read_at(position, 256 * packet_bytes)[::packet_bytes]:
        whole = len(sync_bytes) - len(sync_bytes.lstrip(b"G"))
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
    """Survey a chain of frames, across its tags and holes, up to its end or to another recording."""
    holes: list[int] = []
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
    """Survey an Ogg file by checking each page's CRC and sequence number.

    The end-of-stream flag is ignored, because many encoders never set it.
    """
    position = 0
    holes: list[int] = []
    expected: dict[bytes, int] = {}  # the next sequence number of each stream
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 27 + 255)
        is_page = OGG_PAGE.match(head)
        size = 27  # the fixed header, whose last byte is the length of a table of segment sizes
        if is_page and len(head) > 26:
            size += head[26] + sum(head[27 : 27 + head[26]])
        if is_page and _has_valid_ogg_crc(source.read_at(position, size)):
            stream, number = head[14:18], int.from_bytes(head[18:22], "little")
            if expected and head[5] & 2:  # the first page of the next recording
                break
            if expected.get(stream, number) < number:
                holes.append(position)
            # Start counting at the first page of audio: a captured radio stream jumps after its headers.
            if any(head[6:14]) or stream in expected:
                expected[stream] = number + 1
            position += size
        elif not head or len(holes) > MAX_HOLES or recording_at(source, position):
            break
        elif (following := source.find(OGG_PAGE, position + 1)) is not None:
            holes.append(position)
            position = following
            expected.clear()  # or the jump in sequence numbers would count this hole again
        else:
            return Layout(source.size + 1 if is_page else position, holes)
    return Layout(position, holes)


def _has_valid_ogg_crc(page: bytes) -> bool:
    """Return whether a page's CRC is right. Ogg's CRC is zlib's with reversed bits and no inversion."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(REVERSED_BITS)
    crc = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(REVERSED_BITS) == page[22:26]


def _matroska(source: Source) -> Layout:
    """Survey a Matroska or WebM file: step into its segment and clusters, and over all other elements.

    After a hole, resume at the next cluster, as FFmpeg does.
    """
    position = stated_end = 0
    holes: list[int] = []
    previous = 0  # where the last element began; if it lost bytes, the next cluster starts before `position`
    for _ in range(MAX_ELEMENTS):
        head = source.read_at(position, 12)
        element = MATROSKA_ID.match(head)
        # Chrome ends a whole recording with the first byte of one more block.
        if 0 <= source.size - position < 2 or (position and head.startswith(EBML_HEADER)):
            break
        if element and any(field := head[element.end() : element.end() + 1]):
            # The size is a variable-length integer. Its leading zeros give its length; all ones is "unknown".
            length = 9 - field[0].bit_length()
            unknown = (1 << 7 * length) - 1
            size = int.from_bytes(head[element.end() : element.end() + length]) & unknown
            previous = position
            position += element.end() + length
            if element[0] == SEGMENT and size != unknown:
                stated_end = position + size
            if element[0] not in (SEGMENT, CLUSTER):
                position += size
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
    # A hole explains why the file is shorter than stated, so do not report it as truncated too.
    return Layout(position if holes else max(position, stated_end), holes)
