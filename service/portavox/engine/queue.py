"""Work that waits for the device: who may add to it, whose turn it is, and when it is given up.

Everything here runs on the event loop, so nothing needs a lock.
"""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Self
from weakref import WeakValueDictionary

from portavox import tracing
from portavox.engine.clients import Client
from portavox.engine.ensemble import Ensemble
from portavox.engine.errors import DroppedError, OverloadedError, UnavailableError
from portavox.metrics import Metrics, ModelMetrics
from portavox_models.results import SAMPLE_RATE, Job, Result

if TYPE_CHECKING:
    from portavox_models import Recognizer

PARTIAL_TIMEOUT = 1.0  # seconds; by then the session has newer audio to ask about
_PACE_MEMORY = 0.9  # the weight that the measured pace keeps at each new batch
_LONG_UPLOAD = 60 * SAMPLE_RATE  # more than one piece, even if all of it is heard again
_ROUND = 30  # seconds of a client's audio that may run before another's
_LIVE_FOR = 15.0  # seconds after a session's last work, for which it counts as another's company


class Priority(IntEnum):
    LIVE = 0  # the final text of a live turn: someone is waiting to answer
    UPLOAD = 1
    PARTIAL = 2  # the text so far of a turn that is still being spoken


class Lane(IntEnum):
    """The kinds of work that share the device's time."""

    FINAL = 0
    SHORT = 1
    SCORING = 2  # and alignment
    LONG = 3
    PARTIAL = 4


@dataclass(frozen=True)
class QueueLimits:
    """The default is no limit, for commands that are their own only client."""

    queue_seconds: float = math.inf  # of audio
    queue_timeout: float = math.inf
    device_timeout: float = math.inf


@dataclass(eq=False, slots=True)
class Entry:
    job: Job
    ticket: "Ticket"
    priority: Priority
    future: asyncio.Future[Result]
    model: "Recognizer"
    queued_at: float = field(default_factory=time.monotonic)
    taken_at: float | None = None  # into a batch
    batch_size: int = 0

    @property
    def samples(self) -> int:
        return len(self.job.waveform)

    @property
    def lane(self) -> Lane:
        if self.priority is not Priority.UPLOAD:
            return Lane.FINAL if self.priority is Priority.LIVE else Lane.PARTIAL
        if self.ticket.takes_turns:
            return Lane.SCORING
        return Lane.LONG if self.ticket.uploaded_samples > _LONG_UPLOAD else Lane.SHORT

    @property
    def waiting_since(self) -> float:
        """A long file goes to the back of the line after each of its batches, so it starves nobody."""
        return max(self.queued_at, self.ticket.served_at)

    def fail(self, error: BaseException) -> None:
        if not self.future.done():
            self.future.set_exception(error)
            self.future.exception()  # a request stops at its first error and never reads the others

    def trace(self) -> None:
        """Call this once its future is done, in the context of its request."""
        now = time.monotonic()
        tracing.record("queue", self.queued_at, self.taken_at or now)
        if self.taken_at:
            failed = not self.future.cancelled() and self.future.exception() is not None
            where = {"model": self.model.name, "device": self.model.backend.device}
            what = {"batch_size": self.batch_size, "audio_seconds": self.samples / SAMPLE_RATE}
            tracing.record("batch", self.taken_at, now, where | what, failed)


class Queue:
    def __init__(self, limits: QueueLimits, metrics: Metrics) -> None:
        self.limits = limits
        self.read_ahead_seconds = 0.0  # of one long file; known once the device is
        self.closed: UnavailableError | None = None  # why no work is taken, while that is so
        self.filled = asyncio.Event()
        self.turnstile = asyncio.Lock()
        self.has_new_final = False  # the device's thread reads it between steps, and ends its turn
        self.live_at = -math.inf  # when a session last added work
        self.other_live_at = -math.inf  # and when another did than that one
        self.shared_at = -math.inf  # when work last came from another client than the work before
        self.is_computing = False  # whether a batch is on the device
        self._last_client: str | None = None
        self._clients: WeakValueDictionary[str, Client] = WeakValueDictionary()
        self._metrics = metrics
        self._entries: dict[Entry, None] = {}  # a set that keeps the order of arrival
        self._samples = 0
        self._recent_compute = self._recent_audio = 0.0
        metrics.queue_depth.set_function(lambda: len(self))
        metrics.queue_audio.set_function(lambda: self.seconds)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._entries

    @property
    def seconds(self) -> float:
        return self._samples / SAMPLE_RATE

    @property
    def pace(self) -> float:
        """Seconds of compute that a second of audio has lately taken."""
        # The extra audio keeps a few tiny clips, whose cost is all overhead, from setting the pace.
        return self._recent_compute / (self._recent_audio + 10)

    @property
    def expected_wait(self) -> float:
        return self.seconds * self.pace

    @property
    def fullness(self) -> float:
        return self._fullness_at(self.seconds)

    def client(self, name: str) -> Client:
        return self._clients.get(name) or self._clients.setdefault(name, Client(name))

    def record_pace(self, compute_seconds: float, audio_seconds: float) -> None:
        self._recent_compute = _PACE_MEMORY * self._recent_compute + compute_seconds
        self._recent_audio = _PACE_MEMORY * self._recent_audio + audio_seconds

    def check_open(self) -> None:
        if self.closed:
            raise UnavailableError(str(self.closed), self.closed.code)

    def check_room(self, client: Client) -> None:
        """Clients take turns, so what another has queued beyond this one's does not count against it."""
        if self.fullness < 1:
            return
        reach = max(client.samples / SAMPLE_RATE, min(_ROUND, self.limits.queue_seconds / 4))
        ahead = sum(min(each.samples / SAMPLE_RATE, reach) for each in self._clients.values())
        if self._fullness_at(ahead) >= 1:
            message = "Too much audio is waiting to be transcribed. Try again shortly."
            raise OverloadedError(message, "queue_full", self.expected_wait / 2)

    def add(self, entry: Entry) -> None:
        self._entries[entry] = None
        self._samples += entry.samples
        client = entry.ticket.client
        client.samples += entry.samples
        if self._last_client not in (None, client.name):
            self.shared_at = entry.queued_at
        self._last_client = client.name
        if entry.priority is not Priority.UPLOAD:
            if entry.ticket.live_at < self.live_at:
                self.other_live_at = self.live_at
            self.live_at = entry.ticket.live_at = entry.queued_at
        self.has_new_final |= entry.priority is Priority.LIVE
        self.filled.set()

    def remove(self, entry: Entry) -> None:
        del self._entries[entry]
        self._samples -= entry.samples
        entry.ticket.client.samples -= entry.samples

    def drop(self, entry: Entry, reason: str) -> None:
        if entry in self._entries:
            self.remove(entry)
            self._metrics.dropped_jobs.labels(reason).inc()

    def waiting(self) -> list[Entry]:
        """What is still worth running."""
        self.prune()
        return list(self._entries)

    def prune(self) -> None:
        now = time.monotonic()
        for entry in list(self._entries):
            waited = now - entry.queued_at
            if entry.future.done():
                self.drop(entry, "abandoned")
            elif entry.priority is Priority.PARTIAL and waited > PARTIAL_TIMEOUT:
                self.drop(entry, "partial")
                entry.fail(DroppedError("The device is too busy for partial results."))
            elif waited > self.limits.queue_timeout and not entry.ticket.started:
                self.drop(entry, "expired")
                message = f"The request waited over {self.limits.queue_timeout:g} s for the device."
                entry.fail(OverloadedError(message, "queue_timeout", self.expected_wait / 2))

    def close(self, reason: UnavailableError) -> None:
        self.closed = reason
        for entry in list(self._entries):
            self.remove(entry)
            entry.fail(reason)

    def _fullness_at(self, seconds: float) -> float:
        """1 at the bound on audio, or where a newcomer would use up half of its deadline."""
        return max(seconds / self.limits.queue_seconds, 2 * seconds * self.pace / self.limits.queue_timeout)


class Ticket:
    """The place in the queue of one request, file or session. Closing it cancels its remaining work."""

    def __init__(self, queue: Queue, model: "Recognizer", metrics: ModelMetrics, client: Client) -> None:
        self.model, self.metrics = model, metrics  # the one that answers, and where its work is counted
        self.choice: Recognizer | Ensemble = model  # what was asked for. `model` is an ensemble's first
        self.client = client
        self.is_open = True
        self.queue_seconds = 0.0  # spent waiting for the device
        self.compute_seconds = 0.0  # spent in batches, which other requests may have shared
        self.started = False  # whether any of its jobs has reached the device
        self.takes_turns = False  # whether it scores or aligns, which may take far longer than its audio
        self.uploaded_samples = 0  # of all its jobs at an upload's priority
        self.served_at = -math.inf  # when its last batch ended; infinite while one runs
        self.live_at = -math.inf  # when it last added a session's work
        self.backlog: Callable[[], float] = lambda: (
            math.inf
        )  # a session's share of the audio that all may hold
        self._queue = queue
        self._accepted = False
        self._pending: dict[asyncio.Future[Result], Entry] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        for future in list(self._pending):
            future.cancel()

    @property
    def pending(self) -> list[asyncio.Future[Result]]:
        return [future for future in self._pending if not future.done()]

    @property
    def is_among_sessions(self) -> bool:
        """Whether another session has lately wanted the device."""
        queue = self._queue
        others_at = queue.live_at if self.live_at < queue.live_at else queue.other_live_at
        return time.monotonic() - others_at < _LIVE_FOR

    @property
    def is_device_busy(self) -> bool:
        """Whether the device is computing anyone's batch. Safe on any thread."""
        return self._queue.is_computing

    @property
    def has_room(self) -> bool:
        """Whether a long file may queue another piece. Half of the queue is kept for new requests."""
        pending = [entry.samples for future, entry in self._pending.items() if not future.done()]
        ahead = sum(pending) / SAMPLE_RATE
        return not pending or (ahead < self._queue.read_ahead_seconds and self._queue.fullness < 0.5)

    def submit(
        self, job: Job, priority: Priority = Priority.UPLOAD, model: "Recognizer | None" = None
    ) -> asyncio.Future[Result]:
        """Queue a job. Only an upload's first job can be refused for load: accepted work is finished."""
        self._queue.check_open()
        if priority is Priority.UPLOAD and not self._accepted:
            self._queue.check_room(self.client)
        self._accepted = True
        self.uploaded_samples += len(job.waveform) * (priority is Priority.UPLOAD)
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._pending[future] = entry = Entry(job, self, priority, future, model or self.model)
        future.add_done_callback(self._forget)
        self._queue.add(entry)
        return future

    async def give_way(self) -> None:
        """Between the steps of long work on the event loop. Of all who call this, one goes on at a time."""
        async with self._queue.turnstile:
            await asyncio.sleep(0)

    def promote(self, future: asyncio.Future[Result]) -> None:
        """Make a partial result final, when it turns out to cover the whole of a live turn."""
        if entry := self._pending.get(future):
            entry.priority = Priority.LIVE
            self._queue.has_new_final = True

    def _forget(self, future: asyncio.Future[Result]) -> None:
        self._queue.drop(entry := self._pending.pop(future), "abandoned")
        if tracing.is_on() and entry.priority is not Priority.PARTIAL:
            entry.trace()
