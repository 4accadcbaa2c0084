"""Recognises the first bytes of a recording, and the tags and padding that may surround one."""

import re

from portavox.audio.containers import frames
from portavox.audio.source import Source

# The first bytes of each format. They are too long to occur in audio by chance, so they can be searched for.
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
        rb"MAC [\x8c\x96]\x0f..\x34\0\0\0",
        rb"wvpk.{5}\x04.{6}\0{4}(?!\0{4}).{5}[\x08-\x0f\x18-\x1f]",  # the first block with samples
        re.escape(frames.MXF_HEADER_KEY),
    )
]
MAX_SIGNATURE_BYTES = 32
# Four fixed bytes from each signature, which are quicker to search for.
MAGIC_NUMBERS = (
    *(b"RIFF", b"RIFX", b"RF64", b"BW64", b"riff", b"FORM", b".snd", b"NIST", b"caff", b"fLaC", b"OggS"),
    *(b"\x1a\x45\xdf\xa3", b"ftyp", b"#!AM", b"FLV\x01", b"\x30\x26\xb2\x75", b"MAC ", b"wvpk"),
    frames.MXF_HEADER_KEY[:4],
)
# Patterns for MPEG-TS, by packet length. A packet has 188 bytes and starts with the sync byte "G".
# Camcorders put a 4-byte timestamp before each.
TRANSPORT_STREAMS = {
    length: re.compile(rb"G(?:.{%d}G){3}" % (length - 1), re.DOTALL) for length in (188, 192)
}
MAX_TAGS = 256  # at most this many tags or runs of padding are skipped in a row
PADDING_READ_BYTES = 1 << 16
MIN_UNREAD_BYTES = 1_024  # less trailing data than this cannot hold a spoken word
MAX_FILLER_BYTES = 1 << 20  # more trailing data than this is reported without being inspected
FILLER = b"\0\xff\r\n "


def signature_at(source: Source, position: int) -> re.Pattern[bytes] | None:
    """Return the signature that matches at this position, or None."""
    head = source.read_at(position, MAX_SIGNATURE_BYTES)
    return next((signature for signature in SIGNATURES if signature.match(head)), None)


def recording_at(source: Source, position: int) -> bool:
    """Return whether a recording starts at this position, after any tags and padding."""
    position = skip_tags(source, position)
    return bool(
        signature_at(source, position)
        or frames.framing_at(source, position)
        or transport_stream_at(source, position)
    )


def transport_stream_at(source: Source, position: int) -> tuple[int, int] | None:
    """Return the packet length and the position of the first sync byte, if an MPEG-TS starts here."""
    head = source.read_at(position, 1_024)
    for length, packets in TRANSPORT_STREAMS.items():
        # The first timestamp may be shorter, because its leading zeros were skipped as padding.
        for timestamp_bytes in range(length - 188, -1, -1):
            if packets.match(head, timestamp_bytes):
                return length, position + timestamp_bytes
    return None


def has_data_from(source: Source, position: int) -> bool:
    """Return whether the rest of the file, without its tags and padding, is large enough to hold a word."""
    if source.size - position < MIN_UNREAD_BYTES:
        return False
    start = skip_tags(source, position)
    size = start_of_end_tags(source) - start
    if size > MAX_FILLER_BYTES:
        return True
    return len(source.read_at(start, max(size, 0)).translate(None, FILLER)) >= MIN_UNREAD_BYTES


def start_of_end_tags(source: Source) -> int:
    """Return where the ID3v1, Lyrics3 and APE tags at the end of the file start."""
    end = source.size
    for _ in range(MAX_TAGS):
        footer = source.read_at(end - 32, 32)
        if footer.startswith(b"APETAGEX"):
            end -= int.from_bytes(footer[12:16], "little")
        elif lyrics := re.search(rb"(\d{6})LYRICS200\Z", footer):
            end -= int(lyrics[1]) + len(lyrics[0])
        elif source.read_at(end - 128, 3) == b"TAG":
            end -= 128
        else:
            break
    return end


def skip_tags(source: Source, position: int) -> int:
    """Return the first position from here on that is not in an ID3 tag, an APE tag or padding."""
    for _ in range(MAX_TAGS):
        head = source.read_at(position, 16)
        if length := frames.id3_bytes(head):
            position += length
        elif head.startswith(b"TAG"):
            position += 128
        elif head.startswith(b"APETAGEX"):
            position += 32 + int.from_bytes(head[12:], "little")
        elif head.startswith((b"\0", b"\r", b"\n")) and not _starts_with_zeros(source, position):
            data = source.read_at(position, PADDING_READ_BYTES)
            position += len(data) - len(data.lstrip(b"\0\r\n"))
            for zeros in (3, 2):  # the last zeros may be the start of the next recording
                if _starts_with_zeros(source, position - zeros):
                    position -= zeros
                    break
        else:
            break
    return min(position, source.size)


def _starts_with_zeros(source: Source, position: int) -> bool:
    """Return whether an MP4 or an MPEG-PS starts here. Their first bytes are zeros, but not padding."""
    return bool(re.match(rb"(?s)\0\0(?:\0.ftyp|\x01\xba)", source.read_at(position, 8)))
