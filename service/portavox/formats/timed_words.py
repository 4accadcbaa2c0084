"""Reads a JSON reply back into a transcription, after a person or a program has edited its words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from portavox.errors import RequestError
from portavox.formats.sentences import split_sentences
from portavox.pacing import paced
from portavox.transcript import Segment, Transcription
from portavox_models.results import Word

Seconds = Annotated[float, Field(ge=0, lt=100 * 3600)]  # a subtitle's timestamp has two digits for the hour


@dataclass(slots=True, kw_only=True)  # a pydantic model would take several times the memory
class _Start:
    start: Seconds
    channel: int | None = None


@dataclass(slots=True, kw_only=True)
class _Word(_Start):
    word: str
    end: Seconds
    speaker: str | None = None


class _Reply(BaseModel):
    words: list[_Word] = Field(fail_fast=True)
    segments: list[_Start] = Field([], fail_fast=True)
    duration: Seconds = math.inf


def read_timed_words(content: bytes) -> Transcription:
    """Parse JSON that has `words` with times. If it is invalid, a `RequestError` names the first fault."""
    try:
        reply = _Reply.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
        raise RequestError(f"The file is not UTF-8 JSON with timed words ({cause}).", param="file") from error
    segments = [
        Segment(sentence, channel=run[0].channel)
        for run in _runs(reply)
        for sentence in split_sentences(
            [Word(w.word.strip(), w.start, w.end, 1.0, speaker=w.speaker) for w in paced(run)]
        )
    ]
    return Transcription(sorted(segments, key=lambda segment: segment.start), reply.duration)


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
