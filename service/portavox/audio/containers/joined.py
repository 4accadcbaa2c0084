"""Splits a file into its recordings. There is one, unless several files were joined end to end."""

import re
from collections.abc import Iterator

import numpy as np

from portavox.audio.containers import frames
from portavox.audio.containers.signatures import (
    MAGIC_NUMBERS,
    MAX_SIGNATURE_BYTES,
    SIGNATURES,
    recording_at,
    signature_at,
    skip_tags,
)
from portavox.audio.containers.survey import Layout, survey
from portavox.audio.source import Source

SEARCH_BLOCK_BYTES = 1 << 17
TAIL_BYTES = 20_000  # enough for a chain of the longest frames, which are AC-3's
MAX_FALSE_STARTS = 100_000  # a search for frames gives up after this many false sync words
MAX_TAIL_FALSE_STARTS = 1_000

LATER_OGG_PAGE = re.compile(b"OggS\0[^\2]")  # any page but the first of a stream
ID3_HEADER = re.compile(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", re.DOTALL)
# Five MPEG-TS packets in a row. A steady tone in PCM can also repeat the sync byte "G" at that spacing,
# so the packets' headers must be valid, and the first two must differ.
TRANSPORT_STREAMS = [
    re.compile(rb"(?s)G([\0-\x7f].[\x10-\x3f]).{%d}(?!G\1)(?:G[\0-\x7f].[\x10-\x3f].{%d}){4}" % (rest, rest))
    for rest in (184, 188)
]
ANY_SIGNATURE = re.compile(b"|".join(signature.pattern for signature in SIGNATURES), re.DOTALL)
_MAGIC_VALUES = np.frombuffer(b"".join(MAGIC_NUMBERS), np.uint32)
# Wherever a magic number starts, its bytes 0-1 or its bytes 1-2 are an aligned 16-bit word of the file.
# This table marks those words.
_IS_MAGIC_WORD = np.zeros(1 << 16, bool)
_IS_MAGIC_WORD[np.frombuffer(b"".join(magic[:2] + magic[1:3] for magic in MAGIC_NUMBERS), np.uint16)] = True


def split_recordings(file: Source) -> Iterator[tuple[Source, Layout]]:
    """Yield each recording in the file, as a source of its own, with its layout."""
    start = 0
    while start < file.size:
        untagged = skip_tags(file, start)
        # Skip leading tags, except before an MP3: only its decoder expects them.
        if untagged > start and recording_at(file, untagged) and not frames.MP3.is_at(file, untagged):
            start = untagged
        part, layout = _first_recording(file.window(start, file.size), is_joined=start > 0)
        yield part, layout
        start += part.size


def _first_recording(rest: Source, is_joined: bool) -> tuple[Source, Layout]:
    """Return the first recording in `rest`, and its layout. `is_joined` says that another came before it."""
    # A file whose container accounts for all of its bytes needs no search. In a joined file the search comes
    # before the survey, because surveying all that remains for each part would take quadratic time.
    layout = None if is_joined else survey(rest)
    if layout and layout.end == rest.size and not layout.holes:
        return rest, layout
    has_uncertain_length = layout is not None and layout.search_from is not None
    if not has_uncertain_length and (end := _find_same_format(rest)):
        rest = rest.window(0, end)
        layout = None
    layout = layout or survey(rest)
    if layout.search_from is not None and (end := _find_recording(rest, layout.search_from)):
        rest = rest.window(0, end)
        layout = survey(rest)
    if 0 < layout.end < rest.size and recording_at(rest, layout.end):
        rest = rest.window(0, layout.end)
    return rest, layout


def _find_same_format(source: Source) -> int | None:
    """Return where the next recording of the same format starts, whatever length the first one states."""
    signature = signature_at(source, 0)
    start = 1
    if source.read_at(0, 4) == b"OggS":  # skip the first page of each stream: they all match the signature
        start = source.find(LATER_OGG_PAGE, 0) or source.size
    return source.find(signature, start) if signature else None


def _find_recording(source: Source, start: int) -> int | None:
    """Return where the next recording of any format starts, or its ID3 tag if it has one.

    This finds the end of a recording whose length is unknown, such as a FLAC or a streamed WAV.
    """
    end = _find_signature(source, start) or source.size
    before = source.window(0, end)
    # Searching for a headerless stream is slow. One would run up to `end`, so check just before there first.
    if _find_headerless(before, max(start, end - TAIL_BYTES), MAX_TAIL_FALSE_STARTS) is not None:
        end = _find_headerless(before, start, MAX_FALSE_STARTS) or end
    if end == source.size:
        return None
    tag = source.window(0, end).find(ID3_HEADER, start)
    return tag if tag and skip_tags(source, tag) == end else end


def _find_signature(source: Source, start: int) -> int | None:
    """Return the position of the first signature of any format from `start` on, or None."""
    for position in range(start, source.size, SEARCH_BLOCK_BYTES):
        block = source.read_at(position, SEARCH_BLOCK_BYTES + MAX_SIGNATURE_BYTES)
        if _has_magic_number(block) and (found := ANY_SIGNATURE.search(block)):
            return position + found.start()
    return None


def _has_magic_number(block: bytes) -> bool:
    """Return whether the block holds a magic number. This is many times faster than `ANY_SIGNATURE`."""
    if len(block) < 4:
        return False
    words = np.frombuffer(block, np.uint16, len(block) // 2)
    offsets = 2 * np.flatnonzero(_IS_MAGIC_WORD.take(words))
    at_every_offset = np.ndarray(len(block) - 3, np.uint32, block, strides=(1,))
    candidates = np.concatenate([offsets, offsets - 1]).clip(0, len(block) - 4)
    return bool((at_every_offset[candidates, None] == _MAGIC_VALUES).any())


def _find_headerless(source: Source, start: int, max_false_starts: int) -> int | None:
    """Return where the first MP3, AAC, AC-3, MPEG-PS or MPEG-TS stream from `start` on begins, or None."""
    starts = [framing.find(source, start, max_false_starts) for framing in frames.HEADERLESS]
    starts += [source.find(packets, start) for packets in TRANSPORT_STREAMS]
    return min((found for found in starts if found is not None), default=None)
