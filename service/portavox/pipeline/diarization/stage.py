"""The diarization stage: embed each run of words as it is transcribed, then label the words with speakers.

Speaker embeddings are never stored: they last only as long as the request.
"""

import asyncio
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from anyio import to_thread

from portavox.engine import Lane, Ticket
from portavox.formats.sentences import split_sentences
from portavox.pipeline.chunking import ChunkResult
from portavox.pipeline.diarization.config import DiarizationConfig
from portavox.pipeline.diarization.runs import (
    END_PADDING_SECONDS,
    Run,
    even_boundaries,
    split_runs,
    word_boundaries,
)
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import Stage
from portavox.transcript import Segment, Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word
from portavox_models.tasks import Embed, EmbedResult

if TYPE_CHECKING:
    from portavox.pipeline.diarization.registry import SpeakerRegistry


class _HeldChunk(NamedTuple):
    """A chunk's segments, each with its runs of words, and the queued task that embeds those runs."""

    segments: list[tuple[Segment, list[Sequence[Word]]]]
    embedding: asyncio.Future[EmbedResult]

    async def with_embeddings(self) -> list[tuple[Segment, list[Run]]]:
        """Wait for the embeddings, and return each segment with its embedded runs."""
        embeddings = iter((await self.embedding).embeddings)
        return [
            (segment, [Run(words, next(embeddings), segment.channel or 0) for words in runs])
            for segment, runs in self.segments
        ]


class Diarization(Stage[DiarizationConfig]):
    """Holds a recording's segments back until their speakers are known."""

    def __init__(
        self, config: DiarizationConfig, ticket: Ticket, resolved: ResolvedRequest, is_live: bool
    ) -> None:
        super().__init__(config, ticket, resolved, is_live)
        self._max_hold_seconds = config.stream_hold_seconds if resolved.request.stream else math.inf
        self._held: list[_HeldChunk] = []
        self._labelling = asyncio.Lock()  # the channels of a live session share the registry

    async def start(self) -> None:
        """Load the speaker embedding model, and enroll the request's known speakers."""
        self._registry = await to_thread.run_sync(self._load, abandon_on_cancel=True)
        for name, waveform, speech in self.resolved.known_speakers:
            runs = even_boundaries(speech)
            result = await self._embed(waveform, runs)
            self._registry.enroll(name, result.embeddings, [end - start for start, end in runs])

    async def process_segments(self, segments: list[Segment], result: ChunkResult | None) -> list[Segment]:
        """Hold the segments. Return all that are held at the end, or when a stream has waited long enough."""
        if result is None:
            return await self._release(is_last=True)
        if segments:
            with_runs = [(segment, split_runs(segment.words)) for segment in segments]
            boundaries = word_boundaries([run for _, runs in with_runs for run in runs], result.span)
            self._held.append(_HeldChunk(with_runs, self._embed(result.waveform, boundaries)))
            self.held_since = min(self.held_since, segments[0].start)
        if result.span.end - self.held_since > self._max_hold_seconds:
            return await self._release(is_last=False)
        return []

    async def label_turn(
        self, words: Sequence[Word], waveform: Waveform, channel: int | None, lane: Lane
    ) -> Sequence[Word]:
        """Label a live turn at once. Each sentence is embedded by itself, since a turn may last minutes."""
        queued = []
        for sentence in split_sentences(words):
            runs = split_runs(sentence)
            # It begins early too, so that a word at the very end of the turn still has some audio.
            span = Span(
                max(0, sentence[0].start - END_PADDING_SECONDS), sentence[-1].end + END_PADDING_SECONDS
            )
            excerpt = waveform[round(span.start * SAMPLE_RATE) : round(span.end * SAMPLE_RATE)]
            embedding = self._embed(excerpt, word_boundaries(runs, span), lane)
            queued.append(_HeldChunk([(Segment(sentence, channel=channel), runs)], embedding))
        embedded = [segment for each in queued for segment in await each.with_embeddings()]
        if not embedded:
            return words
        async with self._labelling:
            self._registry.forget_old_runs(self.config.max_live_runs)
            labelled = await asyncio.to_thread(self._registry.label, embedded, is_last=False)
        return [word for segment in labelled for word in segment.words]

    async def _release(self, is_last: bool) -> list[Segment]:
        """Label and return all the segments that are held."""
        held = self._held
        self._held = []
        self.held_since = math.inf
        segments = [segment for chunk in held for segment in await chunk.with_embeddings()]
        if not segments:
            return []
        return await asyncio.to_thread(self._registry.label, segments, is_last)

    def _load(self) -> "SpeakerRegistry":
        # Imported here because clustering needs SciPy, which would slow the start of every server.
        from portavox.pipeline.diarization.registry import SpeakerRegistry

        self.ticket.model.speaker_embedder.read()
        speakers = self.resolved.request.speakers
        return SpeakerRegistry(speakers if isinstance(speakers, int) else None, self.config)

    def _embed(
        self, waveform: Waveform, runs: Sequence[tuple[float, ...]], lane: Lane | None = None
    ) -> asyncio.Future[EmbedResult]:
        self.ticket.metrics.embedded_speech.inc(sum(run[-1] - run[0] for run in runs))
        return self.ticket.submit(Embed(waveform, tuple(runs)), lane)
