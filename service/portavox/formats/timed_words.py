"""Reads a JSON reply back into a transcription, after a person or a program has edited its words."""

import math
import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from portavox.errors import RequestError
from portavox.formats.sentences import split_sentences
from portavox.pacing import paced
from portavox.transcript import Segment, Transcription
from portavox_models.results import Word

Seconds = Annotated[float, msgspec.Meta(ge=0, lt=100 * 3600)]  # a timestamp has two digits for the hour

_STRING_OR_NON_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)', re.DOTALL)


class _Start(msgspec.Struct, kw_only=True):
    start: Seconds
    channel: int | None = None


class _Word(_Start, kw_only=True):
    word: str
    end: Seconds
    speaker: str | None = None


class _Reply(msgspec.Struct):
    words: list[_Word]
    segments: list[_Start] = msgspec.field(default_factory=list)
    duration: Seconds = math.inf


def read_timed_words(content: bytes) -> Transcription:
    """Return the transcription that a JSON document of timed words describes.

    msgspec skips unused fields without building them. pydantic would build the whole document first,
    which takes up to 80 times its size in memory.
    """
    try:
        reply = msgspec.json.decode(_without_non_finite(content), type=_Reply, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise RequestError(f"The file is not UTF-8 JSON with timed words ({cause}).", param="file") from error
    segments = [
        Segment(sentence, channel=run[0].channel)
        for run in _runs(reply)
        for sentence in split_sentences(
            [Word(w.word.strip(), w.start, w.end, 1.0, speaker=w.speaker) for w in paced(run)]
        )
    ]
    return Transcription(sorted(segments, key=lambda segment: segment.start), reply.duration)


def _without_non_finite(content: bytes) -> bytes | bytearray:
    """Replace each NaN and Infinity, which Python writes but JSON forbids, with an empty string.

    In an unused field it is then skipped, and in a time it gets an error that names the field.
    """
    if b"NaN" not in content and b"Infinity" not in content:
        return content
    cleaned = bytearray(content)
    for match in paced(_STRING_OR_NON_FINITE.finditer(content)):
        if match[1]:
            cleaned[match.start() : match.end()] = b'""'.ljust(len(match[1]))
    return cleaned


def _runs(reply: _Reply) -> Iterator[list[_Word]]:
    """Yield the runs of words that may share a cue.

    A run has one channel and one speaker, is in order of time, and lies inside one of the reply's segments.
    """
    starts = {(segment.channel, segment.start) for segment in reply.segments}
    run: list[_Word] = []
    for word in (word for word in paced(reply.words) if word.word.strip()):
        if run and (
            (word.channel, word.speaker) != (run[-1].channel, run[-1].speaker)
            or word.start < run[-1].start
            or (word.start > run[-1].start and (word.channel, word.start) in starts)
        ):
            yield run
            run = []
        run.append(word)
    if run:
        yield run
