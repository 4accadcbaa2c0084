"""An MP3's frames and tags. FFmpeg reads them, but does not tell what it skipped."""

import re

from portavox.audio.source import Source

MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
FRAME_START = re.compile(b"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
LONGEST_HOLE = 1 << 22  # bytes
MAX_FALSE_STARTS = 1_000
FRAME_COUNT = rb"(?s)(?:(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})"


def id3_bytes(head: bytes) -> int:
    """The length of the ID3v2 tag that starts with these bytes, or 0 if none does."""
    if not re.match(rb"(?s)ID3[\2-\4]..[\0-\x7f]{4}", head):
        return 0
    footer = 10 if head[5] & 0x10 else 0
    return 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1])) + footer


def stated_frames(source: Source) -> int:
    """The count in the first frame, which follows any ID3 tag, or 0 if there is none."""
    found = re.search(FRAME_COUNT, source.read_at(id3_bytes(source.read_at(0, 10)), 70))
    return int.from_bytes(found[1]) if found else 0


def frames_at(source: Source, position: int) -> bool:
    """Whether several frames follow each other from here. Any bytes can look like one."""
    for _ in range(4):
        if not (length := frame_bytes(source.read_at(position, 4))):
            return False
        position += length
    return True


def find_frames(source: Source, position: int) -> int | None:
    near = source.window(0, min(source.size, position + LONGEST_HOLE))
    for _ in range(MAX_FALSE_STARTS):
        found = near.find(FRAME_START, position)
        if found is None or frames_at(source, found):
            return found
        position = found + 1
    return None


def frame_bytes(head: bytes) -> int:
    """The length of the layer III frame that starts with these bytes, or 0 if none does."""
    if len(head) < 4 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return 0
    version = head[1] >> 3 & 3  # 3: MPEG-1; 2: MPEG-2; 0: MPEG-2.5
    kilobits = (MPEG1_KILOBITS if version == 3 else MPEG2_KILOBITS)[head[2] >> 4]
    rate = (44_100, 48_000, 32_000, 48_000)[head[2] >> 2 & 3]  # MPEG-2 halves both the rate and the frame
    return kilobits and (2 if version == 0 else 1) * 144_000 * kilobits // rate + (head[2] >> 1 & 1)
