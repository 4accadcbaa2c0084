"""Finds the next recording behind one whose length is not known, such as a FLAC or a streamed WAV."""

import re

import numpy as np

from portavox.audio import frames
from portavox.audio.signatures import MAGIC_NUMBERS, SIGNATURE_BYTES, SIGNATURES, skip_tags
from portavox.audio.source import Source

BLOCK_BYTES = 1 << 17  # searched at a time
TAIL_BYTES = 20_000  # holds a chain of the longest frames, which are AC-3's
MAX_FALSE_STARTS = 100_000
MAX_TAIL_FALSE_STARTS = 1_000

ID3_HEADER = re.compile(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", re.DOTALL)
# A steady tone can have a G at every stride too, so the packets' headers must be valid, and two must differ.
TRANSPORT_STREAMS = [
    re.compile(rb"(?s)G([\0-\x7f].[\x10-\x3f]).{%d}(?!G\1)(?:G[\0-\x7f].[\x10-\x3f].{%d}){4}" % (rest, rest))
    for rest in (184, 188)
]
ANY_SIGNATURE = re.compile(b"|".join(signature.pattern for signature in SIGNATURES), re.DOTALL)
_MAGIC_VALUES = np.frombuffer(b"".join(MAGIC_NUMBERS), np.uint32)
# Every magic number holds one of these 16-bit words at an even offset, wherever it starts.
_IS_MAGIC_WORD = np.zeros(1 << 16, bool)
_IS_MAGIC_WORD[np.frombuffer(b"".join(magic[:2] + magic[1:3] for magic in MAGIC_NUMBERS), np.uint16)] = True


def find_recording(source: Source, start: int) -> int | None:
    """Return where the first recording of any format starts, or its ID3 tag, from `start` on."""
    end = _find_signature(source, start) or source.size
    before = source.window(0, end)
    # A headerless stream would run up to that point, so an ordinary file is searched only near its end.
    if _find_headerless(before, max(start, end - TAIL_BYTES), MAX_TAIL_FALSE_STARTS) is not None:
        end = _find_headerless(before, start, MAX_FALSE_STARTS) or end
    if end == source.size:
        return None
    tag = source.window(0, end).find(ID3_HEADER, start)
    return tag if tag and skip_tags(source, tag) == end else end


def _find_signature(source: Source, start: int) -> int | None:
    for position in range(start, source.size, BLOCK_BYTES):
        block = source.read_at(position, BLOCK_BYTES + SIGNATURE_BYTES)
        if _has_magic_number(block) and (found := ANY_SIGNATURE.search(block)):
            return position + found.start()
    return None


def _has_magic_number(block: bytes) -> bool:
    """Rule out nearly every block, many times faster than the regular expression could."""
    if len(block) < 4:
        return False
    words = np.frombuffer(block, np.uint16, len(block) // 2)
    offsets = 2 * np.flatnonzero(_IS_MAGIC_WORD.take(words))
    at_every_offset = np.ndarray(len(block) - 3, np.uint32, block, strides=(1,))
    candidates = np.concatenate([offsets, offsets - 1]).clip(0, len(block) - 4)
    return bool((at_every_offset[candidates, None] == _MAGIC_VALUES).any())


def _find_headerless(source: Source, start: int, max_false_starts: int) -> int | None:
    starts = [framing.find(source, start, max_false_starts) for framing in frames.HEADERLESS]
    starts += [source.find(packets, start) for packets in TRANSPORT_STREAMS]
    return min((found for found in starts if found is not None), default=None)
