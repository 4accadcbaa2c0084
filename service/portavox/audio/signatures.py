"""How a recording's first bytes look, and the tags and padding that may stand around one."""

import re

from portavox.audio import mp3
from portavox.audio.source import Source

# Each is too long to turn up in sound by chance, so a file can be searched for it.
SIGNATURES = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"RIFF.{4}(?:WAVE|AVI )",
        rb"RIFX.{4}WAVE",
        rb"RF64.{4}WAVE",
        rb"BW64.{4}WAVE",
        rb"riff\x2e\x91\xcf\x11",
        rb"FORM.{4}AIF[FC]",
        rb"\.snd\0\0..{5}\0\0\0",
        rb"NIST_1A\n",
        rb"caff\0\x01\0\0",
        rb"fLaC[\0\x80]\0\0\x22",
        rb"OggS\0\x02\0{8}",
        rb"\x1a\x45\xdf\xa3.{1,8}\x42[\x82\x86]",
        rb"\0\0\0.ftyp",
        rb"#!AMR(?:-WB)?\n",
        rb"FLV\x01.\0\0\0\x09",
        rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    )
]
MAX_TAGS = 256  # and runs of padding, in a row
PADDING_BYTES = 1 << 16  # read at a time


def signature_at(source: Source, position: int) -> re.Pattern[bytes] | None:
    head = source.read_at(position, 16)
    return next((signature for signature in SIGNATURES if signature.match(head)), None)


def recording_at(source: Source, position: int) -> bool:
    """Whether one starts here, or behind the tags that do."""
    position = skip_tags(source, position)
    return bool(signature_at(source, position)) or mp3.frames_at(source, position)


def skip_tags(source: Source, position: int) -> int:
    """The first place from here on that is neither in an ID3 or APE tag nor padding."""
    for _ in range(MAX_TAGS):
        head = source.read_at(position, 16)
        if length := mp3.id3_bytes(head):
            position += length
        elif head.startswith(b"TAG"):
            position += 128
        elif head.startswith(b"APETAGEX"):
            position += 32 + int.from_bytes(head[12:], "little")
        elif head.startswith((b"\0", b"\r", b"\n")) and not signature_at(source, position):
            data = source.read_at(position, PADDING_BYTES)
            position += len(data) - len(data.lstrip(b"\0\r\n"))
            position -= 3 * (source.read_at(position + 1, 4) == b"ftyp")  # an MP4 itself starts with zeros
        else:
            break
    return min(position, source.size)
