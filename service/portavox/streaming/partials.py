"""Partial results (interim results) of a live turn that is still open, and how often they are requested.

An open turn is transcribed speculatively in two ways. A *partial* is a cheap pass, made at intervals while
the speaker talks. An *early final* is made at a pause, with all the checks of a final transcript, and becomes
the final transcript unless speech resumes. Either may fail or be cancelled without losing any words, because
the final transcript covers the same audio.
"""

import asyncio
import math
import time
from collections.abc import Callable

from portavox.engine import DroppedError, Lane, OverloadedError, UnavailableError
from portavox.pipeline import levels
from portavox.pipeline.chunk_transcriber import ChunkTranscriber
from portavox.pipeline.chunking import Chunk, ChunkResult
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE

# The bounds on the new audio between two partials.
MIN_INTERVAL_SECONDS = 0.5
MAX_INTERVAL_SECONDS = 5.0
# With interim results, partials come this often early in a turn: they are cheap, and the first may be wrong.
OPENING_INTERVAL_SECONDS = 0.25
OPENING_SECONDS = Span(0.75, 1.5)
BUSY_INTERVAL_SECONDS = 3.0  # from this interval up the device counts as busy; one session on a CPU is below
INTERVAL_PER_LATENCY = 2  # the interval is this many times a partial's latency, to leave a device half free
# A busy device is forgotten after this long, since turns shorter than the interval never measure it again.
BUSY_EXPIRY_SECONDS = 15.0


class PartialPacer:
    """Sets the interval between a session's partials, from how long the last one took.

    It belongs to the session and not to a turn, or else each new turn would crowd a busy device again.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic, sends_interim: bool = False) -> None:
        self._sends_interim = sends_interim
        self._affordable_seconds = 0.0  # the interval that the last partial's latency allows, without bounds
        self.interval_seconds = MIN_INTERVAL_SECONDS
        self._clock = clock
        self._recorded_at = -math.inf

    @property
    def is_busy(self) -> bool:
        return self.interval_seconds >= BUSY_INTERVAL_SECONDS

    def is_due(self, new_seconds: float, turn_seconds: float = math.inf) -> bool:
        """Return whether this much audio since the last partial calls for another, this far into a turn."""
        if self._sends_interim and OPENING_SECONDS.start <= turn_seconds < OPENING_SECONDS.end:
            return new_seconds >= min(
                max(OPENING_INTERVAL_SECONDS, self._affordable_seconds), self.interval_seconds
            )
        return new_seconds >= self.interval_seconds

    def record(self, latency_seconds: float, queue_seconds: float) -> None:
        """Set the interval from a partial's latency, of which `queue_seconds` were spent in the queue.

        Time in the queue is added once more, because it shows that other clients want the device.
        """
        interval = INTERVAL_PER_LATENCY * latency_seconds + queue_seconds
        self._affordable_seconds = interval
        self.interval_seconds = min(max(MIN_INTERVAL_SECONDS, interval), MAX_INTERVAL_SECONDS)
        self._recorded_at = self._clock()

    def begin_turn(self) -> None:
        """Reset the interval unless the device is busy. A turn's first partials are short, and so cheap."""
        if not self.is_busy or self._clock() - self._recorded_at > BUSY_EXPIRY_SECONDS:
            self.interval_seconds = MIN_INTERVAL_SECONDS


class Speculation:
    """One transcription of the end of an open turn: a partial or an early final. Creating it queues it."""

    def __init__(self, transcriber: ChunkTranscriber, chunk: Chunk, lane: Lane) -> None:
        self.skips_retries = lane is Lane.PARTIAL  # in any other lane it is checked like a final transcript
        self.end_sample = chunk.offset + len(chunk.waveform)  # counted from the start of the turn
        self._transcriber = transcriber
        self._chunk = chunk
        self._started_at = time.monotonic()
        self._queue_seconds_before = transcriber.ticket.queue_seconds
        self._first_pass = transcriber.submit(chunk.waveform, lane)
        self.task = asyncio.create_task(self._process(lane))

    @property
    def result(self) -> ChunkResult | None:
        """Return the result, or None if it is still running, has failed or was cancelled."""
        if self.task.done() and not self.task.cancelled() and not self.task.exception():
            return self.task.result()
        return None

    def cancel(self) -> None:
        self.task.cancel()
        self._first_pass.cancel()

    def report_latency(self, pacer: PartialPacer) -> None:
        """Tell the pacer how long this took. If the engine dropped it, all of that was time in the queue."""
        latency_seconds = time.monotonic() - self._started_at
        if self._first_pass.done() and isinstance(self._first_pass.exception(), DroppedError):
            queue_seconds = latency_seconds
        else:
            queue_seconds = self._transcriber.ticket.queue_seconds - self._queue_seconds_before
        pacer.record(latency_seconds, queue_seconds)

    async def as_final(self, lane: Lane) -> ChunkResult | None:
        """Wait for the result, after giving a partial the priority and the checks of a final transcript."""
        if self.skips_retries:
            self.task.cancel()
            self._transcriber.ticket.promote(self._first_pass)
            self.task = asyncio.create_task(self._process(lane))
        try:
            await asyncio.wait([self.task])
            return self.result
        finally:
            self.cancel()

    async def _process(self, lane: Lane) -> ChunkResult:
        # The shield lets `as_final` replace this task without cancelling the model's work.
        return await self._transcriber.process(self._chunk, asyncio.shield(self._first_pass), lane)


class Speculator:
    """Starts and collects one turn's partials and early finals, of which at most one each runs at a time."""

    def __init__(
        self,
        transcriber: ChunkTranscriber,
        pacer: PartialPacer,
        current_chunk: Callable[[], Chunk],
        on_done: Callable[[], None],
    ) -> None:
        """`current_chunk` gives the audio to transcribe now. `on_done` is called as each speculation ends."""
        self._transcriber = transcriber
        self._pacer = pacer
        self._current_chunk = current_chunk
        self._on_done = on_done
        self.early_final: Speculation | None = None
        self._early_final_pause: int | None = None  # the start of the pause at which it was made
        self._partial: Speculation | None = None  # the latest one
        self._is_partial_pending = False  # whether `take_finished` has yet to return it
        # The length of the turn when the latest partial was requested, and when the one before it was.
        self._latest_partial_samples = 0
        self.previous_partial_samples = 0

    def start_early_final(self, pause_start: int, lane: Lane) -> None:
        self.early_final = self._start(lane)
        self._early_final_pause = pause_start

    def start_partial_if_due(self, turn_samples: int, lane: Lane) -> None:
        """Start a partial, unless one is pending or the turn has grown too little since the last."""
        if not self._transcriber.has_partials or self._is_partial_pending:
            return
        if self._pacer.is_due(
            (turn_samples - self._latest_partial_samples) / SAMPLE_RATE, turn_samples / SAMPLE_RATE
        ):
            self._note_partial(turn_samples)
            self._partial = self._start(lane)
            self._is_partial_pending = self._partial is not None

    def take_finished(self, pause_start: int | None) -> Speculation | None:
        """Return a partial that has finished, if any. An early final serves as one once its pause is over."""
        early_final = self.early_final
        if early_final and self._early_final_pause != pause_start:
            self.early_final = None
            if early_final.result:
                self.cancel_all()  # a partial that is still pending covers less audio
                self._note_partial(early_final.end_sample)
                return early_final
            early_final.cancel()
        if self._is_partial_pending and self._partial and self._partial.task.done():
            self._is_partial_pending = False
            self._partial.report_latency(self._pacer)
            return self._partial
        return None

    def take_covering(self, last_chunk: Chunk, pause_start: int | None) -> Speculation | None:
        """Return a speculation that covers all the speech of a turn that has ended with `last_chunk`."""
        end_sample = last_chunk.offset + len(last_chunk.waveform)
        if early_final := self.early_final:
            is_same_pause = self._early_final_pause == pause_start
            if early_final.end_sample == end_sample or (
                is_same_pause and _is_quiet_after(last_chunk, early_final.end_sample)
            ):
                self.early_final = None
                return early_final
        partial = self._partial
        if partial and partial.skips_retries and partial.end_sample == end_sample:
            self._partial = None
            return partial
        return None

    def cancel_all(self) -> None:
        if self.early_final:
            self.early_final.cancel()
        if self._partial:
            self._partial.cancel()
        self.early_final = None
        self._partial = None
        self._is_partial_pending = False

    def _note_partial(self, turn_samples: int) -> None:
        self.previous_partial_samples = self._latest_partial_samples
        self._latest_partial_samples = turn_samples

    def _start(self, lane: Lane) -> Speculation | None:
        """Queue the current audio. Returns None if the engine refuses it."""
        try:
            speculation = Speculation(self._transcriber, self._current_chunk(), lane)
        except (OverloadedError, UnavailableError):
            return None
        speculation.task.add_done_callback(lambda _: self._on_done())
        return speculation


def _is_quiet_after(chunk: Chunk, sample: int) -> bool:
    """Return whether the chunk is too quiet for speech from this sample of the turn on.

    A client's commit adds more of the pause than the early final had, and the VAD may miss a soft word there.
    """
    rest = Span((sample - chunk.offset) / SAMPLE_RATE, chunk.span.seconds)
    return levels.is_still(levels.measure(chunk.waveform), rest)
