"""Who said each word. Voice prints are taken as the words come, and live only as long as the request."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from anyio import to_thread

from portavox.engine import Ticket
from portavox.pipeline.chunking import ChunkResult
from portavox.pipeline.diarization.runs import Run, bounds, even_bounds, split_runs
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import Stage, StageConfig
from portavox.transcript import Segment
from portavox_models.results import Waveform, Word
from portavox_models.tasks import Embed, EmbedResult

if TYPE_CHECKING:
    from portavox.pipeline.diarization.registry import Cast


@dataclass(frozen=True)
class DiarizationConfig(StageConfig):
    """The thresholds of the diarization stage."""

    stream_hold_seconds: float = 120.0  # of audio that a stream holds back, since a voice takes time to know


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


class Diarization(Stage[DiarizationConfig]):
    """Holds a recording's segments until their speakers are known."""

    def __init__(
        self, config: DiarizationConfig, ticket: Ticket, resolved: ResolvedRequest, is_live: bool
    ) -> None:
        super().__init__(config, ticket, resolved, is_live)
        self._stretch = config.stream_hold_seconds if resolved.request.stream else math.inf
        self._heard: list[_Heard] = []

    async def start(self) -> None:
        """Fails before any audio is decoded if the weights cannot be had."""
        self._cast = await to_thread.run_sync(self._load, abandon_on_cancel=True)
        for name, waveform, voice in self.resolved.known_speakers:
            runs = even_bounds(voice)
            result = await self._submit(waveform, runs)
            self._cast.introduce(name, result.embeddings, [end - start for start, end in runs])

    async def process_segments(self, segments: list[Segment], hearing: ChunkResult | None) -> list[Segment]:
        """Take the segments that `hearing` completed. A stream gets back all that are held, now and then."""
        if segments and hearing:
            split = [(segment, split_runs(segment.words)) for segment in segments]
            runs = bounds([run for _, own in split for run in own], hearing.span)
            self._heard.append(_Heard(split, self._submit(hearing.waveform, runs)))
            self.held_since = min(self.held_since, segments[0].start)
        if hearing is None:
            return await self.release()
        return await self.release(is_last=False) if hearing.span.end - self.held_since > self._stretch else []

    async def release(self, is_last: bool = True) -> list[Segment]:
        heard, self._heard, self.held_since = self._heard, [], math.inf
        segments = [segment for each in heard for segment in await each.printed()]
        return await asyncio.to_thread(self._cast.label, segments, is_last) if segments else []

    def _load(self) -> "Cast":
        from portavox.pipeline.diarization.registry import Cast  # SciPy would slow the start of every server

        self.ticket.model.speaker_embedder.read()
        speakers = self.resolved.request.speakers
        return Cast(speakers if isinstance(speakers, int) else None)

    def _submit(self, waveform: Waveform, runs: Sequence[tuple[float, ...]]) -> asyncio.Future[EmbedResult]:
        self.ticket.metrics.embedded_speech.inc(sum(run[-1] - run[0] for run in runs))
        return self.ticket.submit(Embed(waveform, tuple(runs)))
