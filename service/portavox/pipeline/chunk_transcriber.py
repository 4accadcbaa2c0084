"""The one way from a piece of audio to its words, for a file or a live turn."""

import asyncio
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from portavox.engine import Lane, Ticket
from portavox.pipeline.chunking import Chunk
from portavox.pipeline.language.bias import HearAlone, steer
from portavox.pipeline.language.dropped_letters import restore_letters
from portavox.pipeline.language.neighbours import Around, Neighbours
from portavox.pipeline.options import Options
from portavox.pipeline.repair import PADDING, hear_part, review
from portavox.pipeline.words import placed
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Bias, Frames, Waveform, Word
from portavox_models.tasks import (
    Transcribe,
    TranscribeResult,
)

_NOTHING: Waveform = np.empty(0, np.float32)


class ChunkResult(NamedTuple):
    """What a piece came to, on its recording's clock."""

    span: Span
    next_start: float  # of the next piece, which is before the end of `span` where the two overlap
    words: Sequence[Word] = ()
    missed: Sequence[Span] = ()  # voice that got no words
    waveform: Waveform = _NOTHING


class ChunkTranscriber:
    has_partials = True  # whether a live turn is worth hearing while it is spoken

    def __init__(self, ticket: Ticket, options: Options, neighbours: Neighbours) -> None:
        self.ticket, self.options, self.model = ticket, options, options.model or ticket.model
        self._neighbours = neighbours.of(self.model.name)
        self._steers = self.model.capabilities.language_bias

    def submit(self, waveform: Waveform, lane: Lane) -> asyncio.Future[TranscribeResult]:
        keep = self._steers or bool(self.options.archive)
        job = Transcribe(
            waveform, self.options.keywords, keep_frames=keep, with_entropies=self.options.is_member
        )
        return self.ticket.submit(job, lane, self.model)

    def hear(self, piece: Chunk, lane: Lane) -> asyncio.Task[ChunkResult]:
        """The piece is in the queue, or has been refused, by the time this returns."""
        return asyncio.create_task(
            self.review(piece, None if piece.is_pause else self.submit(piece.waveform, lane), lane)
        )

    def review(
        self, piece: Chunk, result: asyncio.Future[TranscribeResult] | None, lane: Lane
    ) -> Coroutine[None, None, ChunkResult]:
        """The words of a submitted piece, held to its language and its voice. Call it in order of time."""
        return self.mend(piece, result, self.place(piece, result, lane), lane)

    def place(self, piece: Chunk, result: asyncio.Future[TranscribeResult] | None, lane: Lane) -> Around:
        """The first half of `review`, which puts a piece among its neighbours."""
        around = Around()
        if result is None:
            self._neighbours.pause(piece.span.seconds)
        elif self._steers:
            around = self._neighbours.so_far() if lane is Lane.PARTIAL else self._neighbours.add(result)
        return around

    async def mend(
        self, piece: Chunk, result: asyncio.Future[TranscribeResult] | None, around: Around, lane: Lane
    ) -> ChunkResult:
        span, next_start = piece.span, piece.span.end - piece.shared / SAMPLE_RATE
        if result is None:
            return ChunkResult(span, next_start, waveform=piece.waveform)
        if self.options.archive:
            self.options.archive.add(piece, await result)
        again = alone = None
        if lane is not Lane.PARTIAL:  # which is not worth hearing twice
            again = partial(self._hear_again, around.within(), lane)
            alone = partial(self._hear_alone, piece.waveform, lane)
        words = await self._steered(piece.waveform, await result, around, lane, alone)
        words, wordless = await review(piece.waveform, words, again, piece.known / SAMPLE_RATE)
        if self._steers:
            words = await restore_letters(self.model, self.options, words)
        stretches = (Span(span.start + start, span.start + end) for start, end in wordless)
        missed = [stretch.within(piece.own) for stretch in stretches if stretch.meets(piece.own)]
        return ChunkResult(span, next_start, placed(words, span), missed, piece.waveform)

    async def _hear_again(self, around: Around, lane: Lane, waveform: Waveform) -> Sequence[Word]:
        self.ticket.metrics.retried_audio.inc(len(waveform) / SAMPLE_RATE)
        return await self._steered(waveform, await self.submit(waveform, lane), around, lane)

    async def _steered(
        self,
        waveform: Waveform,
        first: TranscribeResult,
        around: Around,
        lane: Lane,
        alone: HearAlone | None = None,
    ) -> Sequence[Word]:
        if not self._steers:
            return first.transcript.words
        search = partial(self._search, waveform, lane, frames=first.frames)
        return await steer(self.model, self.options, first.transcript.words, around, search, alone)

    async def _hear_alone(self, waveform: Waveform, lane: Lane, span: Span, bias: Bias) -> Sequence[Word]:
        span = span.within(Span(0, len(waveform) / SAMPLE_RATE))
        self.ticket.metrics.retried_audio.inc(span.seconds + 2 * PADDING)
        return await hear_part(lambda part: self._search(part, lane, bias), waveform, span, PADDING)

    async def _search(
        self, waveform: Waveform, lane: Lane, bias: Bias, frames: Frames | None = None
    ) -> Sequence[Word]:
        job = Transcribe(waveform, self.options.keywords, bias=bias, frames=frames)
        return (await self.ticket.submit(job, lane, self.model)).transcript.words
