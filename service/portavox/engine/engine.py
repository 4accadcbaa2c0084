"""The loop that feeds the device, and what it does when a batch goes wrong."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from portavox.engine.batching import first_in_line, next_batch
from portavox.engine.errors import UnavailableError
from portavox.engine.models import Models
from portavox.engine.queue import Entry, Lane, Priority, Queue, QueueLimits, Ticket
from portavox.engine.turns import TURN, Lanes, Turns
from portavox.engine.worker import Worker, load_recognizer
from portavox.metrics import Metrics
from portavox.settings import PipelineSettings
from portavox.sizing import CPU, sizing_for
from portavox_models.errors import DeviceLostError
from portavox_models.results import SAMPLE_RATE

if TYPE_CHECKING:
    from portavox_models import Recognizer
    from portavox_models.batch import Batch, Outputs

log = logging.getLogger(__name__)

_TICK = 0.25  # seconds between looks at the deadlines
_PARTIAL_BATCH = 0.3  # seconds that partial results may hold the device, while a final text could arrive
_SLOW_BATCH = 1.0  # seconds that a batch may take, where a GPU's memory alone has raised its budget
# Seconds that a batch may take while others want quick answers. A CPU's can pause, about every 30th part.
_QUICK_BATCH, _QUICK_CPU_BATCH = 0.3, 2.0
_QUICK_FOR = 30.0  # seconds after which they are taken to have left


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


class _Formed(NamedTuple):
    """A batch that is being padded and uploaded."""

    entries: list[Entry]
    prepared: "Future[Batch]"


class Engine:
    """Batches the jobs of all clients onto one device, one model to a batch. Use it from the event loop only.

    While the device computes a batch, the one before gets its words and the next may be uploaded.
    """

    def __init__(
        self,
        settings: PipelineSettings,
        limits: QueueLimits | None = None,
        metrics: Metrics | None = None,
        unload_after: float | None = None,
    ) -> None:
        self.settings = settings  # `load` fills in the device's defaults
        self.sizing = CPU
        self._has_given_budget = "max_batch_seconds" in settings.model_fields_set
        self._metrics = metrics or Metrics()
        self._queue = Queue(limits or QueueLimits(), self._metrics)
        self._worker = Worker()
        self.models = Models(settings, self._worker, self._metrics, unload_after)
        self._taken: set[Entry] = set()  # off the queue, and not yet answered
        self._suspects: deque[Entry] = deque()  # from a batch that failed
        self._ahead: _Formed | None = None  # its jobs are still in the queue
        self._paused: list[Turns] = []
        self._lanes = Lanes()
        self._finishing: asyncio.Task[None] | None = None
        self._hung_at = math.inf
        self._enter(State.LOADING)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: PipelineSettings) -> AsyncIterator[Self]:
        """A running engine with no limits, for commands."""
        engine = cls(settings)
        await engine.load(*(partial(load_recognizer, each) for each in settings.for_each_model()))
        running = asyncio.create_task(engine.run())
        try:
            yield engine
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    @property
    def recognizer(self) -> "Recognizer":
        """The first model, for its descriptions and `normalize`. Only the worker's thread may run it."""
        return self.models.recognizers[0]

    @property
    def batch_seconds(self) -> float:
        return self._budget(self.recognizer)

    def limit_queue(self, seconds: float) -> None:
        self._queue.limits = replace(self._queue.limits, queue_seconds=seconds)

    def check_ready(self) -> None:
        self._queue.check_open()

    def admit(self, client: str = "") -> Ticket:
        """A ticket to submit jobs with, or at once the reason why there is none.

        It is for the default model, until `models.assign` gives it another.
        """
        self._queue.check_open()
        self._queue.check_room(owner := self._queue.client(client))
        ticket = Ticket(self._queue, self.recognizer, self._metrics, owner)
        self.models.use(ticket, self.models.default)
        return ticket

    async def load(self, *loads: Callable[[], "Recognizer"]) -> None:
        """One function for each of `settings.for_each_model`."""
        await self.models.offer([await self._worker.load(load) for load in loads])
        for model in self.models.recognizers:
            self.models.metrics_of(model).batch_budget.set_function(partial(self._budget, model))
        self.sizing = sizing_for(self.recognizer.backend)
        self.settings = self.settings.sized(self.sizing)
        # A CPU has no copy to hide, and a batch that is chosen later is chosen from more clips.
        self._looks_ahead = self.recognizer.backend.backend != "cpu"
        # So that a long file's next batch is ready when its last one ends, or in time to be uploaded.
        self._queue.read_ahead_seconds = (4 if self._looks_ahead else 2) * self.settings.max_batch_seconds
        self._metrics.memory_used.set_function(lambda: self._worker.memory_bytes)
        self._enter(State.READY)

    async def run(self) -> None:
        """Feed the device until cancelled. Raises DeviceLostError when it dies."""
        end, watching = State.STOPPED, asyncio.create_task(self._watch())
        try:
            while True:
                await self._queue.filled.wait()
                self._queue.filled.clear()
                while await self._serve_next():
                    pass
        except DeviceLostError as error:
            log.error("The device is lost: %s", error)
            end = State.LOST
            await self._finished()  # what the device had already found is good
            raise
        finally:
            watching.cancel()
            if self._finishing:
                self._finishing.cancel()
            self._enter(end)
            self._worker.close()

    def _budget(self, model: "Recognizer") -> float:
        """Seconds of padded audio in a batch. A model lowers its own when it runs out of memory."""
        return min(self.settings.max_batch_seconds, model.max_batch_seconds)

    def _enter(self, state: State) -> None:
        """Any state but READY refuses new work, and fails what is waiting or running."""
        self.state = state
        if state is State.READY:
            self._queue.closed = None
            return
        refusal = UnavailableError(_REFUSALS[state], state.value)
        self._queue.close(refusal)
        for entry in self._taken:
            entry.fail(refusal)

    async def _serve_next(self) -> bool:
        """Whether there was anything to run."""
        if (batch := self._next_suspect() or self._next_batch_or_turn()) is None:
            return False
        if isinstance(batch, _Formed):
            batch = Turns(batch.entries, self._worker.in_steps(batch.entries[0].model, batch.prepared))
        try:
            outputs = await self._compute(batch)
        except DeviceLostError:
            raise
        except Exception as error:
            self._isolate(batch.entries, error)
        else:
            if outputs is None:
                return True
            await self._finished()  # or a device that outruns the host would pile up its outputs
            self._finishing = asyncio.create_task(self._finish(batch.entries, outputs))
        return True

    def _next_suspect(self) -> _Formed | None:
        while self._suspects:
            if not (entry := self._suspects.popleft()).future.done():
                return self._prepare([entry])
            self._taken.remove(entry)
        return None

    def _next_batch_or_turn(self) -> _Formed | Turns | None:
        for turns in [turns for turns in self._paused if turns.is_abandoned]:
            self._paused.remove(turns)
            self._taken.difference_update(turns.entries)
        self._queue.has_new_final = False
        chosen = self._lanes.choose(self._queue.waiting(), self._paused)
        if not isinstance(chosen, Turns):
            return self._take_batch(chosen)
        self._paused.remove(chosen)
        return chosen

    def _take_batch(self, waiting: list[Entry]) -> _Formed | None:
        """A batch that was formed ahead has no claim: it runs only if it is whole and its turn has come."""
        ahead = self._ahead
        if ahead and not self._can_run(ahead.entries):
            ahead = self._ahead = None
        if not waiting:
            return None
        if ahead and first_in_line(self.models.whose_turn(waiting)) in ahead.entries:
            batch, self._ahead = ahead, None
        else:
            batch = self._prepare(self._choose(waiting))
        for entry in batch.entries:
            self._queue.remove(entry)
        self._taken.update(batch.entries)
        self._charge_waits(batch.entries)
        return batch

    def _can_run(self, entries: list[Entry]) -> bool:
        model = entries[0].model
        fits = model.padded_seconds([entry.samples for entry in entries]) <= self._budget(model)
        return fits and all(entry in self._queue for entry in entries)

    def _choose(self, waiting: list[Entry]) -> list[Entry]:
        own = self.models.whose_turn(waiting)
        seconds, pace = self._budget(own[0].model), self._queue.pace
        if pace and all(entry.priority is Priority.PARTIAL for entry in waiting):
            seconds = min(seconds, _PARTIAL_BATCH / pace)
        if pace and not self._has_given_budget:
            seconds = min(seconds, max(_SLOW_BATCH / pace, CPU.max_batch_seconds))
        if pace and all(entry.priority is not Priority.LIVE for entry in own):
            seconds = min(seconds, self._quick_batch() / pace)
        size, padded = self.settings.max_batch_size, own[0].model.padded_seconds
        return next_batch(own, size, seconds, self.sizing.start_seconds, padded, not self._looks_ahead)

    def _quick_batch(self) -> float:
        """Seconds for which a batch may hold up a session's next turn, or on a CPU another client."""
        queue, since = self._queue, time.monotonic() - _QUICK_FOR
        if self._looks_ahead:
            return _QUICK_BATCH if queue.live_at > since else math.inf
        return _QUICK_CPU_BATCH if max(queue.live_at, queue.shared_at) > since else math.inf

    def _prepare(self, entries: list[Entry]) -> _Formed:
        return _Formed(entries, self._worker.prepare(entries[0].model, [entry.job for entry in entries]))

    def _charge_waits(self, batch: list[Entry]) -> None:
        start = time.monotonic()
        waits: dict[Ticket, float] = {}
        metrics = self.models.metrics_of(batch[0].model)
        for entry in batch:
            entry.taken_at, entry.batch_size = start, len(batch)
            metrics.queue_wait.observe(start - entry.queued_at)
            waits[entry.ticket] = max(waits.get(entry.ticket, 0), start - entry.waiting_since)
        for ticket, wait in waits.items():
            ticket.started = True
            ticket.queue_seconds += wait

    async def _compute(self, batch: Turns) -> "Outputs | None":
        """None if the batch has paused."""
        start, lane, queue = time.monotonic(), batch.lane, self._queue
        self._hung_at = start + queue.limits.device_timeout
        queue.is_computing = True
        self.models.note_turn(model := batch.entries[0].model)
        tickets = {entry.ticket for entry in batch.entries}
        for ticket in tickets:
            ticket.served_at = ticket.client.served_at = math.inf
            ticket.queue_seconds += start - (batch.paused_at or start)
        looking = asyncio.create_task(self._look_ahead()) if self._looks_ahead else None
        try:
            # A final text that was begun at a pause is abandoned when the speech goes on.
            final = math.inf, lambda: batch.is_abandoned
            turn = final if lane is Lane.FINAL else (TURN, lambda: queue.has_new_final)
            outputs, seconds = await self._worker.take_turn(model, batch.steps, *turn)
        finally:
            if looking:
                looking.cancel()
            queue.is_computing = False
            self._hung_at, batch.paused_at = math.inf, time.monotonic()
            for ticket in tickets:
                ticket.served_at = ticket.client.served_at = batch.paused_at
            if self.state is State.HUNG:
                self._enter(State.READY)
        self.models.metrics_of(model).compute.inc(seconds)
        self._lanes.charge(lane, seconds)
        for ticket in tickets:
            ticket.compute_seconds += seconds
        batch.seconds += seconds
        if outputs is None:
            self._paused.append(batch)
        else:
            self._record(batch.entries, batch.seconds)
        return outputs

    async def _look_ahead(self) -> None:
        """Form the next batch once there is enough to fill it. Sooner, it would miss those who come later."""
        queue = self._queue
        while len(queue) < self.settings.max_batch_size and queue.seconds < self.batch_seconds:
            queue.filled.clear()
            await queue.filled.wait()
        if (waiting := queue.waiting()) and not (self._ahead and self._can_run(self._ahead.entries)):
            self._ahead = self._prepare(self._choose(waiting))

    async def _finish(self, batch: list[Entry], outputs: "Outputs") -> None:
        try:
            answers = list(zip(batch, await self._worker.finish(batch[0].model, outputs), strict=True))
        except Exception as error:
            self._isolate(batch, error)
            return
        self._taken.difference_update(batch)
        for entry, result in answers:
            if not entry.future.done():
                entry.future.set_result(result)

    async def _finished(self) -> None:
        if self._finishing:
            await self._finishing

    def _isolate(self, batch: list[Entry], error: Exception) -> None:
        """Have a failed batch run again clip by clip, so that only the clip at fault gets the error."""
        if len(batch) == 1:
            self._taken.remove(batch[0])
            batch[0].fail(error)
            return
        log.warning("A batch of %d failed, and is run again clip by clip", len(batch), exc_info=error)
        error.__traceback__ = None  # its frames hold the failed batch's tensors
        self._suspects += batch
        self._queue.filled.set()

    async def _watch(self) -> None:
        """Keep the deadlines while the feeding loop waits for a batch."""
        while True:
            await asyncio.sleep(_TICK)
            self._queue.prune()
            self.models.unload_idle(self._taken)
            if self.state is State.READY and time.monotonic() > self._hung_at:
                log.error("The device has not finished a batch in %g s", self._queue.limits.device_timeout)
                self._enter(State.HUNG)

    def _record(self, batch: list[Entry], seconds: float) -> None:
        lengths = [entry.samples for entry in batch]
        audio = sum(lengths) / SAMPLE_RATE
        self._queue.record_pace(seconds, audio)
        metrics = self.models.metrics_of(model := batch[0].model)
        metrics.padding.inc(max(0, model.padded_seconds(lengths) - audio))
        metrics.batch_size.observe(len(batch))
        if audio:
            metrics.real_time_factor.observe(seconds / audio)
