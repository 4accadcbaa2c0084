"""An MP3's frames and tags. FFmpeg reads them, but does not tell what it skipped."""

import re

from portavox.audio.source import Source

MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG1_LAYER2_KILOBITS = (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 0)
MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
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


def frame_bytes(head: bytes) -> int:
    """Return the length of the layer II or III frame that starts with these bytes, or 0 if none does."""
    if len(head) < 4 or head[0] != 0xFF or head[1] & 0xE6 not in (0xE2, 0xE4):
        return 0
    version = head[1] >> 3 & 3  # 3: MPEG-1; 2: MPEG-2; 0: MPEG-2.5
    is_layer2 = head[1] & 4
    table = MPEG2_KILOBITS if version != 3 else MPEG1_LAYER2_KILOBITS if is_layer2 else MPEG1_KILOBITS
    kilobits = table[head[2] >> 4]
    rate = (44_100, 48_000, 32_000, 48_000)[head[2] >> 2 & 3] // (4, 2, 2, 1)[version]
    samples = 1152 if version == 3 or is_layer2 else 576
    return kilobits and samples * 125 * kilobits // rate + (head[2] >> 1 & 1)
