"""Who said each word. Voice prints are taken as the words come, and live only as long as the request."""

import asyncio
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from anyio import to_thread

from portavox.engine import Ticket
from portavox.pipeline.chunk_transcriber import ChunkResult
from portavox.pipeline.diarization.runs import Run, bounds, even_bounds, split_runs
from portavox.pipeline.options import Options
from portavox.transcript import Segment
from portavox_models.results import Waveform, Word
from portavox_models.tasks import (
    Embed,
    EmbedResult,
)

if TYPE_CHECKING:
    from portavox.pipeline.diarization.registry import Cast

STREAM_STRETCH = 120.0  # seconds of audio that a stream holds back, since a voice takes time to know


class _Heard(NamedTuple):
    """A piece's segments, each with its runs of words, and the prints that are to come."""

    segments: list[tuple[Segment, list[Sequence[Word]]]]
    result: asyncio.Future[EmbedResult]

    async def printed(self) -> list[tuple[Segment, list[Run]]]:
        prints = iter((await self.result).embeddings)
        return [
            (segment, [Run(words, next(prints), segment.channel or 0) for words in runs])
            for segment, runs in self.segments
        ]


class Labeller:
    """Holds a recording's segments until their speakers are known."""

    def __init__(self, ticket: Ticket, options: Options, streamed: bool) -> None:
        self.held_since = math.inf  # the start of the earliest segment that is held
        self._ticket, self._options = ticket, options
        self._stretch = STREAM_STRETCH if streamed else math.inf
        self._heard: list[_Heard] = []

    async def start(self) -> None:
        """Fails before any audio is decoded if the weights cannot be had."""
        self._cast = await to_thread.run_sync(self._load, abandon_on_cancel=True)
        for name, waveform, voice in self._options.known_speakers:
            runs = even_bounds(voice)
            result = await self._submit(waveform, runs)
            self._cast.introduce(name, result.embeddings, [end - start for start, end in runs])

    async def add(self, segments: list[Segment], hearing: ChunkResult) -> list[Segment]:
        """Take the segments that `hearing` completed. A stream gets back all that are held, now and then."""
        if segments:
            split = [(segment, split_runs(segment.words)) for segment in segments]
            runs = bounds([run for _, own in split for run in own], hearing.span)
            self._heard.append(_Heard(split, self._submit(hearing.waveform, runs)))
            self.held_since = min(self.held_since, segments[0].start)
        return await self.release(is_last=False) if hearing.span.end - self.held_since > self._stretch else []

    async def release(self, is_last: bool = True) -> list[Segment]:
        heard, self._heard, self.held_since = self._heard, [], math.inf
        segments = [segment for each in heard for segment in await each.printed()]
        return await asyncio.to_thread(self._cast.label, segments, is_last) if segments else []

    def _load(self) -> "Cast":
        from portavox.pipeline.diarization.registry import Cast  # SciPy would slow the start of every server

        self._ticket.model.speaker_embedder.read()
        return Cast(self._options.speakers if isinstance(self._options.speakers, int) else None)

    def _submit(self, waveform: Waveform, runs: Sequence[tuple[float, ...]]) -> asyncio.Future[EmbedResult]:
        self._ticket.metrics.embedded_speech.inc(sum(run[-1] - run[0] for run in runs))
        return self._ticket.submit(Embed(waveform, tuple(runs)))
