"""Finds where the frames of an AMR file end (RFC 4867, section 5.3). FFmpeg takes any byte for a frame."""

import re

from portavox.audio.source import Source

MIN_RUN_FRAMES = 8  # other data looks like this many frames in a row once in billions of bytes
BLOCK_BYTES = 1 << 16
OVERLAP_BYTES = 1 << 10  # more than such a run, so that one is found where it crosses two blocks

# The bytes that follow the header, by frame type: speech at each bit rate, comfort noise, and no data.
_NARROWBAND_BYTES = {**dict(enumerate([12, 13, 15, 17, 19, 20, 26, 31, 5])), 15: 0}
_WIDEBAND_BYTES = {**dict(enumerate([17, 23, 32, 36, 40, 46, 50, 58, 60, 5])), 14: 0, 15: 0}
_GOOD_QUALITY_BIT = 4


def _run_of_frames(payload_bytes: dict[int, int]) -> re.Pattern[bytes]:
    frames = (
        re.escape(bytes([frame_type << 3 | _GOOD_QUALITY_BIT])) + b".{%d}" % size
        for frame_type, size in payload_bytes.items()
    )
    return re.compile(b"(?:%s){%d,}+" % (b"|".join(frames), MIN_RUN_FRAMES), re.DOTALL)


_NARROWBAND_RUN = _run_of_frames(_NARROWBAND_BYTES)
_WIDEBAND_RUN = _run_of_frames(_WIDEBAND_BYTES)


def end_of_frames(source: Source, max_gap_bytes: int) -> int | None:
    """Return where the last run of frames ends, or None if there is none. A longer gap ends the search."""
    run = _WIDEBAND_RUN if source.read_at(0, 9) == b"#!AMR-WB\n" else _NARROWBAND_RUN
    end = None
    for position in range(0, source.size, BLOCK_BYTES):
        if position - (end or 0) > max_gap_bytes:
            break
        for found in run.finditer(source.read_at(position, BLOCK_BYTES + OVERLAP_BYTES)):
            end = position + found.end()
    return end
