"""Admission decides who may submit tasks, and gives each request a ticket to submit them with.

Everything here runs on the event loop, so nothing needs a lock.
"""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakValueDictionary

from portavox.engine.errors import OverloadedError, UnavailableError
from portavox.engine.scheduler import ClientState, DropReason, Entry, Lane, RequestState, Scheduler
from portavox.telemetry import tracing
from portavox.telemetry.metrics import ModelMetrics
from portavox_models.results import SAMPLE_RATE
from portavox_models.tasks import Embed, ResultType, Task

if TYPE_CHECKING:
    from portavox.engine.ensemble import Choice
    from portavox_models import Recognizer

Value = TypeVar("Value")

ROUND_SECONDS = 30  # about how much of one client's audio runs before the next client's
MAX_READ_AHEAD_FULLNESS = 0.5  # long files stop reading ahead here, to leave room for new requests


@dataclass(frozen=True)
class QueueLimits:
    """Bounds on the queue and on the device. The default is none, for commands that are their own client."""

    queue_seconds: float = math.inf  # of audio
    queue_timeout: float = math.inf  # seconds that a request may wait for its first batch
    device_timeout: float = math.inf  # seconds after which a time slice counts as hung


@dataclass(eq=False)
class Client(ClientState):
    """All requests with one API key, or else from one address. Each client gets an equal share."""

    _locks: dict[Executor, asyncio.Lock] = field(default_factory=dict)

    async def run_in_order(self, threads: Executor, work: Callable[[], Value]) -> Value:
        """Run `work` on a pool, after this client's earlier work there, so that it holds only one thread."""
        async with self._locks.setdefault(threads, asyncio.Lock()):
            return await asyncio.get_running_loop().run_in_executor(threads, work)


@dataclass(eq=False, slots=True)
class Submission(Entry):
    """The scheduler's entry for a task, with the task itself and the future that gets its result."""

    task: Task[Any]
    recognizer: "Recognizer"
    future: asyncio.Future[Any]

    def fail(self, error: BaseException) -> None:
        if not self.future.done():
            self.future.set_exception(error)
            # Mark the error as read, or asyncio would log it: a request stops at the first of its errors.
            self.future.exception()


class Admission:
    """Refuses new requests while the engine is not ready or the queue is full, and queues accepted tasks."""

    def __init__(self, scheduler: Scheduler[Submission, Any], limits: QueueLimits) -> None:
        self.scheduler = scheduler
        self.limits = limits
        self.refusal: UnavailableError | None = None  # set while no work is accepted
        self.read_ahead_seconds = 0.0  # the audio that one file may have pending; it depends on the device
        self.has_new_work = asyncio.Event()
        self.yield_lock = asyncio.Lock()  # see `Ticket.give_way`
        self._clients: WeakValueDictionary[str, Client] = WeakValueDictionary()

    @property
    def retry_after(self) -> float:
        """Return the seconds in which about half of the queue will have been computed."""
        return self.scheduler.queued_seconds * self.scheduler.real_time_factor / 2

    @property
    def fullness(self) -> float:
        """Return how full the queue is, where 1 means that new requests may be refused."""
        return self._fullness_with(self.scheduler.queued_seconds)

    def client(self, name: str) -> Client:
        """Return the client of this name, which is remembered for as long as it has a ticket or a task."""
        return self._clients.get(name) or self._clients.setdefault(name, Client(name))

    def check_open(self) -> None:
        if self.refusal:
            raise UnavailableError(str(self.refusal), self.refusal.code)

    def check_room(self, client: Client) -> None:
        """Raise OverloadedError if too much audio would run before a new request of this client.

        Clients are served in rotation, so each other client's backlog counts for one round at most, or for
        this client's own backlog if that is more.
        """
        if self.fullness < 1:
            return
        round_seconds = min(ROUND_SECONDS, self.limits.queue_seconds / 4)
        max_counted = max(client.queued_samples / SAMPLE_RATE, round_seconds)
        ahead = sum(min(each.queued_samples / SAMPLE_RATE, max_counted) for each in self._clients.values())
        if self._fullness_with(ahead) >= 1:
            message = "Too much audio is waiting to be transcribed. Try again shortly."
            raise OverloadedError(message, "queue_full", self.retry_after)

    def enqueue(self, submission: Submission) -> None:
        self.scheduler.add(submission)
        self.has_new_work.set()

    def _fullness_with(self, audio_seconds: float) -> float:
        """Return 1 at the limit on queued audio, or where a newcomer would wait for half of its timeout."""
        expected_wait = audio_seconds * self.scheduler.real_time_factor
        return max(audio_seconds / self.limits.queue_seconds, 2 * expected_wait / self.limits.queue_timeout)


class Ticket:
    """The right of one request, file or live session to submit tasks. Closing it cancels those left."""

    # `ModelRegistry.use` sets these three.
    choice: "Choice"  # the model or ensemble that was asked for
    model: "Recognizer"  # that model, or the ensemble's first
    metrics: ModelMetrics  # where the request's work is counted

    def __init__(self, admission: Admission, client: Client, lane: Lane = Lane.UPLOAD) -> None:
        self.client = client
        self.lane = lane  # for tasks that are submitted without one
        self.is_open = True
        self.audio_seconds = 0.0  # its usage so far
        self.on_audio: Callable[[float], None] | None = None  # told of each increase of that
        self._admission = admission
        self._scheduler = admission.scheduler
        self._state = RequestState(client)
        self._has_submitted = False
        self._pending: dict[asyncio.Future[Any], Submission] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        for future in list(self._pending):
            future.cancel()

    @property
    def started(self) -> bool:
        """Return whether any of its tasks has reached the device. Until then it can still be refused."""
        return self._state.has_started

    @property
    def queue_seconds(self) -> float:
        """Return the time that it has spent waiting for the device."""
        return self._state.queue_seconds

    @property
    def compute_seconds(self) -> float:
        """Return the time that it has spent in batches, which other requests may have shared."""
        return self._state.compute_seconds

    @property
    def pending(self) -> list[asyncio.Future[Any]]:
        return [future for future in self._pending if not future.done()]

    @property
    def is_among_sessions(self) -> bool:
        """Return whether another live session has lately used the device."""
        return self._scheduler.has_other_live_session(self._state)

    @property
    def is_device_busy(self) -> bool:
        """Return whether the device is computing anyone's batch. Safe on any thread."""
        return self._scheduler.is_computing

    @property
    def has_room(self) -> bool:
        """Return whether a long file may queue another chunk. It may always have one."""
        lengths = [each.samples for each in self._pending.values() if not each.future.done()]
        if not lengths:
            return True
        if sum(lengths) / SAMPLE_RATE >= self._admission.read_ahead_seconds:
            return False
        if self.lane.policy.is_background:  # all jobs together read as far ahead as one upload
            return self._scheduler.queued_background_seconds < self._admission.read_ahead_seconds
        return self._admission.fullness < MAX_READ_AHEAD_FULLNESS

    def real_time_factor_of(self, model: "Recognizer") -> float:
        """Return the seconds of compute that a second of audio has lately taken a model, or 0 if unknown."""
        return self._scheduler.real_time_factor_of(model.name)

    def submit(
        self, task: Task[ResultType], lane: Lane | None = None, model: "Recognizer | None" = None
    ) -> asyncio.Future[ResultType]:
        """Queue a task. Only an upload's first task can be refused for load: accepted work is finished."""
        lane = lane or self.lane
        model = model or self.model
        self._admission.check_open()
        if not (self._has_submitted or lane.policy.is_live or lane.policy.is_background):
            self._admission.check_room(self.client)
        self._has_submitted = True
        future: asyncio.Future[ResultType] = asyncio.get_running_loop().create_future()
        submission = Submission(
            request=self._state,
            model=model.name,
            samples=_computed_samples(task, model),
            submitted_lane=lane,
            is_abandoned=future.done,
            task=task,
            recognizer=model,
            future=future,
        )
        self._pending[future] = submission
        future.add_done_callback(self._forget)
        self._admission.enqueue(submission)
        return future

    def count_audio(self, seconds: float) -> None:
        """Add to the request's usage. Audio counts once, however many channels or passes it takes."""
        self.audio_seconds += seconds
        if self.on_audio:
            self.on_audio(seconds)

    def promote(self, future: asyncio.Future[Any]) -> None:
        """Make a partial result final, when it turns out to cover the whole of a live turn."""
        if submission := self._pending.get(future):
            self._scheduler.promote(submission)

    async def give_way(self) -> None:
        """Let other requests run, between the steps of long work on the event loop.

        All callers share one lock, so each pass of the loop runs one such step however many are waiting.
        """
        async with self._admission.yield_lock:
            await asyncio.sleep(0)

    def _forget(self, future: asyncio.Future[Any]) -> None:
        submission = self._pending.pop(future)
        self._scheduler.drop(submission, DropReason.ABANDONED)
        if tracing.is_on() and submission.lane not in (Lane.PARTIAL, Lane.STREAM):
            _record_spans(submission, self._scheduler.clock())


def _computed_samples(task: Task[Any], model: "Recognizer") -> int:
    """Return the length that a task counts for. An encoder with a window computes all of it for any clip."""
    window_seconds = model.capabilities.window_seconds
    if window_seconds is None or isinstance(task, Embed):  # speaker embeddings do not use the encoder
        return len(task.waveform)
    return round(window_seconds * SAMPLE_RATE)


def _record_spans(submission: Submission, now: float) -> None:
    """Record a finished task's `queue` and `batch` spans. Call it in the context of the task's request."""
    tracing.record("queue", submission.queued_at, submission.batched_at or now)
    if submission.batched_at:
        future = submission.future
        attributes = {
            "model": submission.model,
            "device": submission.recognizer.report.device,
            "batch_size": submission.batch_size,
            "audio_seconds": len(submission.task.waveform) / SAMPLE_RATE,
        }
        failed = not future.cancelled() and future.exception() is not None
        tracing.record("batch", submission.batched_at, now, attributes, failed)
