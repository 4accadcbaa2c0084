"""A recording's pieces, kept on disk until the whole transcript says which words of a text belong to each."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self, TypeVar

import numpy as np

from portavox.engine import Ticket
from portavox.pipeline.chunking import Chunk
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import ChunkText, ChunkWork, Stage, StageConfig
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Frames, Style, Token, Word
from portavox_models.tasks import (
    Score,
    Transcribe,
    TranscribeResult,
)
from portavox_models.text.word_alignment import Link

IN_MEMORY_BYTES = 8 << 20
LONGEST_WORD = 0.5  # seconds by which a cut in speech may move to the start of a word
EARLY = 0.04  # seconds before that start, so that its first frame is on its side

Timed = TypeVar("Timed", Word, Token)


class _Kept(NamedTuple):
    span: Span
    own: Span
    position: int  # in the file


class Passage(NamedTuple):
    """A piece without what it shares with its neighbours."""

    kept: _Kept
    span: Span
    heard: Sequence[Word]


class Archive:
    def __init__(self, folder: Path | None = None) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(folder) if folder else None)  # noqa: SIM115
        self._kept: list[_Kept] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, piece: Chunk, result: TranscribeResult) -> None:
        """Its frames, or where the device keeps none its waveform."""
        if len(values := piece.waveform if result.frames is None else result.frames):
            self._kept.append(_Kept(piece.span, piece.own, self._file.seek(0, os.SEEK_END)))
            np.save(self._file, values.astype(np.float16))

    def passages(self, heard: Sequence[Word]) -> list[Passage]:
        """In order. Where two pieces overlap, the cut is between two words."""
        kept, starts = sorted(self._kept), [word.start for word in heard]

        def cut(time: float, edge: float) -> float:
            following = bisect_left(starts, time)
            is_near = following < len(starts) and starts[following] - time < LONGEST_WORD
            return starts[following] - EARLY if time != edge and is_near else time

        spans = [Span(*map(cut, piece.own, piece.span)) for piece in kept]
        firsts = [0, *(bisect_left(starts, span.start) for span in spans[1:]), len(heard)]
        return [
            Passage(*each, heard[firsts[n] : firsts[n + 1]])
            for n, each in enumerate(zip(kept, spans, strict=True))
        ]

    def frames_of(self, span: Span) -> Frames | None:
        """Return the encoder's frames for exactly this span, if one piece covers it and they were kept."""
        for kept in self._kept:
            if kept.span == span:
                self._file.seek(kept.position)
                values: Frames = np.load(self._file).astype(np.float32)
                return values if values.ndim == 2 else None
        return None

    def job(self, passage: Passage, text: str, style: Style) -> Score:
        """To score `text` on the passage's own clock."""
        self._file.seek(passage.kept.position)
        values, whole = np.load(self._file), passage.kept.span
        first, last = (round((time - whole.start) / whole.seconds * len(values)) for time in passage.span)
        values, heard = values[first:last].astype(np.float32), moved(passage.heard, -passage.span.start)
        job = Score(values, (text,), style, heard)
        if values.ndim == 1:
            return job
        return replace(
            job, waveform=np.zeros(round(passage.span.seconds * SAMPLE_RATE), np.float32), frames=values
        )


class Archiving(Stage[StageConfig]):
    """The stage that puts each chunk into an archive, so that texts can be scored on it later."""

    def __init__(self, archive: Archive, ticket: Ticket, resolved: ResolvedRequest) -> None:
        super().__init__(StageConfig(), ticket, resolved, is_live=False)
        self._archive = archive

    def prepare_task(self, task: Transcribe, resolved: ResolvedRequest) -> Transcribe:
        return replace(task, keep_frames=True)

    async def process_chunk(self, work: ChunkWork, text: ChunkText) -> ChunkText:
        # Only the chunks of the request's own model: another model's frames would not fit its scorer.
        if work.first_pass and not work.retry_of and work.resolved is self.resolved:
            self._archive.add(work.chunk, work.first_pass.result())
        return text


def moved(words: Sequence[Word], seconds: float) -> tuple[Word, ...]:
    def move(timed: Timed) -> Timed:
        return replace(timed, start=round(timed.start + seconds, 4), end=round(timed.end + seconds, 4))

    return tuple(replace(move(word), tokens=tuple(map(move, word.tokens))) for word in words)


def room(link: Link, heard: Sequence[Word], passages: Sequence[Passage]) -> Span:
    """When a link's words were spoken, or would have been."""
    first, stop = link.transcript.start, link.transcript.stop
    if link.transcript:
        return Span(heard[first].start, heard[stop - 1].end)
    start = heard[first - 1].end if first else passages[0].span.start
    return Span(start, max(start, heard[stop].start if stop < len(heard) else passages[-1].span.end))


def spread(link: Link, heard: Sequence[Word], passages: Sequence[Passage]) -> list[int]:
    """The passage of each of a link's words of text: that of a word in its place, or else by time."""
    shares, span = (
        [(index + 0.5) / len(link.text) for index in range(len(link.text))],
        room(link, heard, passages),
    )
    if link.transcript:
        times = [heard[link.transcript[int(share * len(link.transcript))]].start for share in shares]
    else:
        times = [span.start + span.seconds * share for share in shares]
    return [passage_at(time, passages) for time in times]


def passage_at(time: float, passages: Sequence[Passage]) -> int:
    return max(bisect_right(passages, time, key=lambda passage: passage.span.start) - 1, 0)
