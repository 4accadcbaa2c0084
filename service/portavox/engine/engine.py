"""The loop that feeds the device, and what it does when a batch goes wrong."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Self

from portavox.engine.batching import next_batch
from portavox.engine.errors import UnavailableError
from portavox.engine.queue import Entry, Priority, Queue, QueueLimits, Ticket
from portavox.engine.worker import Worker, load_recognizer
from portavox.metrics import Metrics
from portavox.settings import PipelineSettings
from portavox_models.errors import DeviceLostError
from portavox_models.results import SAMPLE_RATE, Result

if TYPE_CHECKING:
    from portavox_models import Recognizer

log = logging.getLogger(__name__)

_TICK = 0.25  # seconds between looks at the deadlines
_PARTIAL_BATCH = 0.3  # seconds that partial results may hold the device, while a final text could arrive


class State(StrEnum):
    LOADING = "loading"
    READY = "ready"
    HUNG = "device_hung"
    LOST = "device_lost"
    STOPPED = "stopped"


_REFUSALS = {
    State.LOADING: "The model is still loading. Try again shortly.",
    State.HUNG: "The device has stopped answering. Try again.",
    State.LOST: "The device has failed, and this process must be restarted. Try again.",
    State.STOPPED: "The engine has stopped.",
}


class Engine:
    """Batches the jobs of all clients onto one device. Use it from the event loop only."""

    def __init__(
        self, settings: PipelineSettings, limits: QueueLimits | None = None, metrics: Metrics | None = None
    ) -> None:
        self.settings = settings
        self._limits = limits or QueueLimits()
        self._metrics = metrics or Metrics()
        # Two batches ahead, so that a long file's next batch is ready when its last one ends.
        self._queue = Queue(self._limits, 2 * settings.max_batch_seconds, self._metrics)
        self._worker = Worker()
        self._batch: list[Entry] = []  # off the queue, and not yet answered
        self._hung_at = math.inf
        self._enter(State.LOADING)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: PipelineSettings) -> AsyncIterator[Self]:
        """A running engine with no limits, for commands."""
        engine = cls(settings)
        await engine.load(lambda: load_recognizer(settings))
        running = asyncio.create_task(engine.run())
        try:
            yield engine
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    @property
    def recognizer(self) -> "Recognizer":
        """For its descriptions and `normalize`. Only the worker's thread may run it."""
        return self._worker.recognizer

    @property
    def batch_seconds(self) -> float:
        """The budget of padded audio. The recognizer lowers its own when it runs out of memory."""
        return min(self.settings.max_batch_seconds, self.recognizer.max_batch_seconds)

    def check_ready(self) -> None:
        self._queue.check_open()

    def admit(self) -> Ticket:
        """A ticket to submit jobs with, or at once the reason why there is none."""
        self._queue.check_open()
        self._queue.check_room()
        return Ticket(self._queue, self.recognizer, self._metrics)

    async def load(self, load: Callable[[], "Recognizer"]) -> None:
        await self._worker.load(load)
        self._metrics.describe(self.recognizer.name, self.recognizer.backend)
        self._metrics.batch_budget.set_function(lambda: self.batch_seconds)
        self._metrics.memory_used.set_function(lambda: self._worker.memory_bytes)
        self._enter(State.READY)

    async def run(self) -> None:
        """Feed the device until cancelled. Raises DeviceLostError when it dies."""
        end, watching = State.STOPPED, asyncio.create_task(self._watch())
        try:
            while True:
                await self._queue.filled.wait()
                if self._take_batch():
                    await self._serve(self._batch)
                else:
                    self._queue.filled.clear()
        except DeviceLostError as error:
            log.error("The device is lost: %s", error)
            end = State.LOST
            raise
        finally:
            watching.cancel()
            self._enter(end)
            self._worker.close()

    def _enter(self, state: State) -> None:
        """Any state but READY refuses new work, and fails what is waiting or running."""
        self.state = state
        if state is State.READY:
            self._queue.closed = None
            return
        refusal = UnavailableError(_REFUSALS[state], state.value)
        self._queue.close(refusal)
        for entry in self._batch:
            entry.fail(refusal)

    def _take_batch(self) -> bool:
        size, padded = self.settings.max_batch_size, self.recognizer.padded_seconds
        waiting, seconds, pace = self._queue.waiting(), self.batch_seconds, self._queue.pace
        if pace and all(entry.priority is Priority.PARTIAL for entry in waiting):
            seconds = min(seconds, _PARTIAL_BATCH / pace)
        self._batch = next_batch(waiting, size, seconds, padded) if waiting else []
        for entry in self._batch:
            self._queue.remove(entry)
        return bool(self._batch)

    async def _serve(self, batch: list[Entry]) -> None:
        """Answer a batch, and charge the wait to its tickets."""
        start = time.monotonic()
        waits: dict[Ticket, float] = {}
        for entry in batch:
            self._metrics.queue_wait.observe(start - entry.queued_at)
            waits[entry.ticket] = max(waits.get(entry.ticket, 0), start - entry.waiting_since)
        for ticket, wait in waits.items():
            ticket.started = True
            ticket.queue_seconds += wait
        await self._answer(batch)
        for ticket in waits:
            ticket.served_at = time.monotonic()

    async def _answer(self, batch: list[Entry]) -> None:
        try:
            results, seconds = await self._compute(batch)
        except DeviceLostError:
            raise
        except Exception as error:
            await self._isolate(batch, error)
        else:
            self._record(batch, seconds)
            for entry, result in zip(batch, results, strict=True):
                if not entry.future.done():
                    entry.future.set_result(result)

    async def _isolate(self, batch: list[Entry], error: Exception) -> None:
        """Run a failed batch again clip by clip, so that only the clip at fault gets the error."""
        if len(batch) == 1:
            batch[0].fail(error)
            return
        log.warning("A batch of %d failed, and is run again clip by clip", len(batch), exc_info=error)
        error.__traceback__ = None  # its frames hold the failed batch's tensors
        for entry in batch:
            if not entry.future.done():
                await self._answer([entry])

    async def _compute(self, batch: list[Entry]) -> tuple[list[Result], float]:
        self._hung_at = time.monotonic() + self._limits.device_timeout
        try:
            return await self._worker.run([entry.job for entry in batch])
        finally:
            self._hung_at = math.inf
            if self.state is State.HUNG:
                self._enter(State.READY)

    async def _watch(self) -> None:
        """Keep the deadlines while the feeding loop waits for a batch."""
        while True:
            await asyncio.sleep(_TICK)
            self._queue.prune()
            if self.state is State.READY and time.monotonic() > self._hung_at:
                log.error("The device has not finished a batch in %g s", self._limits.device_timeout)
                self._enter(State.HUNG)

    def _record(self, batch: list[Entry], seconds: float) -> None:
        lengths = [entry.samples for entry in batch]
        audio = sum(lengths) / SAMPLE_RATE
        for ticket in {entry.ticket for entry in batch}:
            ticket.compute_seconds += seconds
        self._queue.record_pace(seconds, audio)
        metrics = self._metrics
        metrics.compute.inc(seconds)
        metrics.padding.inc(max(0, self.recognizer.padded_seconds(lengths) - audio))
        metrics.batch_size.observe(len(batch))
        if audio:
            metrics.real_time_factor.observe(seconds / audio)
