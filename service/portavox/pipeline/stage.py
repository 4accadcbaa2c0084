"""The pipeline's extension point: a stage, and the data that its hooks receive."""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from portavox.audio.source import Samples
from portavox.engine import Lane, Ticket
from portavox.pipeline.chunking import Chunk, ChunkResult
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.transcript import UNDETERMINED, Segment, Span, Transcription
from portavox_models.results import SAMPLE_RATE, Waveform, Word
from portavox_models.tasks import Transcribe, TranscribeResult


@dataclass(frozen=True)
class StageConfig:
    """The base of each stage's thresholds and switches."""

    enabled: bool = True


Config = TypeVar("Config", bound=StageConfig)
WordUpdates = AsyncGenerator[Sequence[Word]]  # a live turn's words as they become stable; some are empty


class ChunkText(NamedTuple):
    """A chunk's text as it passes from stage to stage. Times count from the start of the chunk."""

    words: Sequence[Word]
    missed: Sequence[Span] = ()  # speech that has no words


class Stage(Generic[Config]):
    """One feature of the pipeline. An instance serves one recording or one live session.

    Every hook does nothing by default, so a stage overrides only those that it needs. Live turns pass through
    `prepare_task`, `on_queued`, `process_chunk` and `finish`, and through three hooks that files skip:
    `process_turn`, `process_interim` and `label_turn`.
    """

    held_since = math.inf  # the start of the earliest segment that `process_segments` is holding back

    def __init__(self, config: Config, ticket: Ticket, resolved: ResolvedRequest, is_live: bool) -> None:
        self.config = config
        self.ticket = ticket
        self.resolved = resolved  # a live session can change it later, so chunks and `finish` bring their own
        self.is_live = is_live

    async def start(self) -> None:
        """Load what the stage needs. An error here refuses the request before any audio is decoded."""

    def process_audio(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        """Change the decoded [channels, samples] before they are cut into chunks, usually on a thread."""
        return blocks

    def prepare_task(self, task: Transcribe, resolved: ResolvedRequest) -> Transcribe:
        """Change the task for a chunk before it is queued."""
        return task

    def on_queued(self, work: "ChunkWork") -> None:
        """Note a chunk or a pause. For each channel and model, this is called in order of time."""

    def on_audio_end(self) -> None:
        """Note that no more chunks will be queued."""

    async def process_chunk(self, work: "ChunkWork", text: ChunkText) -> ChunkText:
        """Change the words of one chunk. Several chunks may be in this hook at once.

        It also gets the excerpts that later stages retry. Those have `retry_of`, and no `on_queued` call.
        """
        return text

    async def process_segments(self, segments: list[Segment], result: ChunkResult | None) -> list[Segment]:
        """Change or hold back the segments that a chunk completed. The last call has no `result`."""
        return segments

    async def process_text(self, segments: list[Segment], is_last: bool) -> list[Segment]:
        """Change or hold back a file's segments just before they are sent, all channels in order."""
        return segments

    def process_turn(
        self, updates: WordUpdates, resolved: ResolvedRequest, channel: int | None = None
    ) -> WordUpdates:
        """Change or hold back a live turn's words just before they are sent. Close `updates` at the end."""
        return updates

    async def process_interim(self, words: Sequence[Word], channel: int | None) -> Sequence[Word]:
        """Return what to show for now after an open turn's sent words, given its unstable ones.

        It may begin with words that `process_turn` holds back, and must not affect what that yields later.
        """
        return words

    async def label_turn(
        self, words: Sequence[Word], waveform: Waveform, channel: int | None, lane: Lane
    ) -> Sequence[Word]:
        """Give the words of a finished turn their speakers. It is called only if those were asked for."""
        return words

    async def finish(self, transcription: Transcription, resolved: ResolvedRequest) -> Transcription:
        """Add warnings or labels to a whole recording or live turn. Its text may have been sent already."""
        return transcription


Stages = Sequence[Stage[Any]]


@dataclass(eq=False)
class ChunkWork:
    """One chunk on its way through the stages, with the means to transcribe parts of it again."""

    chunk: Chunk
    channel: int | None  # None where the channels are mixed
    first_pass: asyncio.Future[TranscribeResult] | None  # the model's own result; None for a pause
    resolved: ResolvedRequest
    ticket: Ticket
    lane: Lane
    stages: Stages
    retry_of: "ChunkWork | None" = None
    # From the spoken language stage, which may have corrected those of `first_pass`.
    language_probabilities: Mapping[str, float] = field(default_factory=dict, init=False)

    @property
    def is_partial(self) -> bool:
        """Return whether this is for a partial result, which is not worth a retry."""
        return self.lane is Lane.PARTIAL

    async def run(self) -> ChunkText:
        """Wait for the model's words, and pass them through each stage."""
        if self.first_pass is None:
            return ChunkText(())
        text = ChunkText((await self.first_pass).transcript.words)
        for stage in self.stages:
            text = await stage.process_chunk(self, text)
        return text

    def submit(self, task: Transcribe) -> asyncio.Future[TranscribeResult]:
        """Queue a task for this chunk's model, in this chunk's lane."""
        return self.ticket.submit(task, self.lane, self.resolved.model)

    async def retry(self, stage: Stage[Any], waveform: Waveform) -> Sequence[Word]:
        """Transcribe a waveform for `stage`, and pass its words through the stages before that one."""
        self.ticket.metrics.retried_audio.inc(len(waveform) / SAMPLE_RATE)
        return (await self.queue_excerpt(stage, waveform, self.resolved).run()).words

    def queue_excerpt(self, stage: Stage[Any], waveform: Waveform, resolved: ResolvedRequest) -> "ChunkWork":
        """Queue a waveform for the model of `resolved`. Its `run` takes the stages before `stage`."""
        earlier = self.stages[: self.stages.index(stage)]
        first_pass = self.ticket.submit(task_for(waveform, resolved, earlier), self.lane, resolved.model)
        chunk = Chunk(waveform, 0)
        return replace(
            self, chunk=chunk, first_pass=first_pass, resolved=resolved, stages=earlier, retry_of=self
        )


def task_for(waveform: Waveform, resolved: ResolvedRequest, stages: Stages) -> Transcribe:
    """Build the task that transcribes a waveform, with what each stage adds to it."""
    task = Transcribe(
        waveform,
        resolved.keywords,
        language=None if resolved.language == UNDETERMINED else resolved.language,
        prompt=resolved.prompt.text,
        translate=resolved.translates,
    )
    for stage in stages:
        task = stage.prepare_task(task, resolved)
    return task
