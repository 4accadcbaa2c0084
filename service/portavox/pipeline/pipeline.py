"""A recording's way through the engine: decode, cut, hear, stitch, label.

Decoding stays only a little ahead of the device, so memory does not grow with a recording's length.
"""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, suppress
from typing import Any

from portavox.audio import AudioLimits, Recording
from portavox.audio.source import Samples
from portavox.engine import Ticket
from portavox.pipeline.chunk_transcriber import ChunkResult
from portavox.pipeline.chunking import Chunk, Chunker
from portavox.pipeline.diarization.stage import Labeller
from portavox.pipeline.ensemble import listener_for
from portavox.pipeline.language.detection import main_language, other_languages, with_languages
from portavox.pipeline.language.low_confidence import find_low_confidence, low_confidence_warnings
from portavox.pipeline.language.neighbours import Neighbours
from portavox.pipeline.options import Options
from portavox.pipeline.stitching import Segmenter, missed_speech
from portavox.settings import PipelineSettings
from portavox.telemetry import tracing
from portavox.transcript import UNDETERMINED, Segment, Span, Transcription

ChannelPiece = tuple[int | None, Chunk]  # the channel is None where they are mixed


def audio_limits(settings: PipelineSettings) -> AudioLimits:
    return AudioLimits(
        settings.max_audio_seconds,
        settings.max_sample_rate,
        settings.max_channels,
        settings.max_separate_channels,
    )


class Pipeline:
    def __init__(
        self,
        recording: Recording,
        ticket: Ticket,
        options: Options,
        detects: bool = False,
        streamed: bool = False,
    ) -> None:
        """`detects` is for a result that shows its language. If `streamed`, speakers come in stretches."""
        self._recording, self._ticket, self._options, self._detects = recording, ticket, options, detects
        self._language = options.language
        self._labeller = Labeller(ticket, options, streamed) if options.speakers else None
        self._heard_until = 0.0
        self._segments: list[Segment] = []
        self._warnings = options.warnings
        self._missed: list[Span] = []

    @property
    def transcription(self) -> Transcription:
        """All that `stream` has given so far."""
        warnings = self._warnings + self._recording.warnings + missed_speech(self._missed)
        return Transcription(tuple(self._segments), self._recording.duration, warnings, self._language)

    @property
    def progress(self) -> float:
        """Roughly how much of the recording has been heard, from 0 to 1. Its length is not yet known."""
        if not self._heard_until:
            return 0.0
        return min(self._heard_until / self._recording.duration, 1) * self._recording.progress

    async def run(self) -> Transcription:
        async for _ in self.stream():
            pass
        return self.transcription

    async def stream(self) -> AsyncGenerator[list[Segment]]:
        """After each piece, the segments that it settles, in order of time. There may be none."""
        segmenter, labeller, recording = Segmenter(), self._labeller, self._recording
        if labeller:
            await labeller.start()
        async with aclosing(self._hearings()) as hearings:
            async for channel, hearing in hearings:
                self._missed += hearing.missed
                self._ticket.metrics.missed_speech.inc(sum(stretch.seconds for stretch in hearing.missed))
                self._ticket.metrics.audio.inc(hearing.next_start - hearing.span.start)
                segments, before = segmenter.split(hearing, channel), math.inf
                self._heard_until = max([self._heard_until, *(segment.end for segment in segments)])
                if labeller:
                    segments, before = await labeller.add(segments, hearing), labeller.held_since
                apart = recording.channels if recording.separate else 0
                self._segments += (ready := segmenter.order(segments, apart, before))
                if self._ticket.started:  # until then the engine may still refuse, and nothing is to be sent
                    yield ready
        self._segments += (ready := segmenter.order(await labeller.release() if labeller else []))
        await self._name_languages()
        yield ready

    async def _name_languages(self) -> None:
        model, options = self._ticket.model, self._options
        self._warnings += await other_languages(model, (each.words for each in self._segments), options)
        unreliable = await find_low_confidence(model, self._segments, options)
        self._warnings += low_confidence_warnings(unreliable)
        if self._segments and (self._detects or self._language != UNDETERMINED):
            self._segments = await with_languages(model, self._segments, options, unreliable)
            self._language = main_language(self._segments)

    async def _hearings(self) -> AsyncGenerator[tuple[int | None, ChunkResult]]:
        """In order, though a piece that is heard again ends after those behind it."""
        window: deque[tuple[int | None, asyncio.Task[ChunkResult]]] = deque()
        neighbours: defaultdict[int | None, Neighbours] = defaultdict(lambda: Neighbours(looks_ahead=True))
        reader, more = _pieces(self._recording), True
        try:
            while more:
                with tracing.span("decode"):
                    if self._recording.is_instant:
                        pieces, more = next(reader)
                    else:
                        pieces, more = await asyncio.get_running_loop().run_in_executor(None, next, reader)
                for channel, piece in pieces:
                    while window and (window[0][1].done() or not self._ticket.has_room):
                        if window[0][1].done():
                            oldest, task = window.popleft()
                            yield oldest, task.result()
                        else:  # not for the tasks alone, which may be waiting for this very piece
                            running: list[asyncio.Future[Any]] = [window[0][1], *self._ticket.pending]
                            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    listener = listener_for(self._ticket, self._options, neighbours[channel])
                    window.append((channel, listener.hear(piece, self._ticket.lane)))
            for each in neighbours.values():
                each.end()
            for channel, task in window:
                yield channel, await task
        finally:
            for _, task in window:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # a request stops at its first error and never reads the others
            with suppress(ValueError):  # still running on its thread, which lets go of it after this step
                reader.close()


def _pieces(recording: Recording) -> Generator[tuple[list[ChannelPiece], bool]]:
    """The next few pieces, and whether more follow. A short clip takes one step."""
    cutters: defaultdict[int | None, Chunker] = defaultdict(Chunker)
    for block in _blocks(recording):
        rows = enumerate(block) if recording.separate else [(None, block[0])]
        if pieces := [(channel, piece) for channel, row in rows for piece in cutters[channel].feed(row)]:
            yield pieces, True
    yield [(channel, piece) for channel, cutter in cutters.items() for piece in cutter.finish()], False


def _blocks(recording: Recording) -> Iterator[Samples]:
    """The decoded audio, with the echoes between separate channels removed."""
    if not recording.separate:
        return recording.blocks()
    from portavox.pipeline.echo import without_echo  # SciPy would slow the start of every server

    return without_echo(recording.blocks())
