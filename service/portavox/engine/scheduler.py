"""The scheduler decides what runs next on the device, and which tasks form a batch.

It sees only lengths, lanes and names, and reads the time from the clock that it is given. `Engine` drives it:

    batch = scheduler.next_batch()               # a new batch, or a paused one
    time_slice = scheduler.start_slice(batch)
    ...                                          # the device computes
    scheduler.end_slice(time_slice)
    scheduler.charge(time_slice, compute_seconds, is_complete)
    scheduler.release(batch)                     # once its tasks have their answers
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Generic, NamedTuple, TypeVar

TIME_SLICE_SECONDS = 0.3  # a batch computes for this long, and to the end of that step, before it is paused
MAX_SHORT_UPLOAD_SECONDS = 60  # of audio: one chunk, even if all of it is transcribed a second time
MAX_PADDING_SHARE = 0.15  # how much more audio a batch may compute than its clips would one by one

# The compute time that a batch is sized for, going by the measured real-time factor.
MAX_BATCH_COMPUTE_SECONDS = 1.0  # so that a slow GPU with much memory does not get huge batches
MAX_CONTENDED_GPU_BATCH_SECONDS = 0.3  # while others need quick answers: a GPU cannot pause its encoder
MAX_CONTENDED_CPU_BATCH_SECONDS = 2.0  # a CPU can pause after each layer, about a 30th of the batch
CONTENTION_WINDOW_SECONDS = 30.0  # others are taken to have left this long after their last task
LIVE_SESSION_WINDOW_SECONDS = 15.0  # a live session counts as active for this long after its last task

RTF_DECAY = 0.9  # the weight that earlier batches keep in the real-time factor when another completes
RTF_PRIOR_AUDIO_SECONDS = 10  # added to the audio, so that a few tiny clips, all overhead, do not inflate it


class Batching(Enum):
    """Which tasks may share a batch with a lane's tasks. Each task in a batch waits for all the others."""

    ACROSS_LANES = auto()
    WITHIN_LANE = auto()
    WITHIN_LANE_ON_CPU = auto()  # and across lanes on an accelerator
    WITHIN_REQUEST = auto()  # once the request has started. Until then, with the lane's other newcomers


@dataclass(frozen=True, eq=False)
class LanePolicy:
    """Everything that the scheduler does differently for one lane."""

    priority: int  # new batches are formed from the lowest number first
    batching: Batching = Batching.ACROSS_LANES
    is_live: bool = False  # whether its tasks come from live sessions, which are never refused for load
    is_background: bool = False  # whether its tasks wait without limit, and do not count as load
    preempts: bool = False  # whether it interrupts other batches, and is itself never paused
    # Whether its tasks are steps of streams. Each ends the running time slice, and fair queueing then says
    # what runs next. They never expire, since a stream's later steps depend on them.
    has_steps: bool = False
    time_cost: float = 1  # what each second on the device counts for in fair queueing
    credit_seconds: float = 0  # device time that the lane saves up while it is idle
    max_paused_batches: int = 1  # each holds its tensors, so further tasks stay in the queue
    max_wait_seconds: float = math.inf  # a task that has waited longer is stale, and is dropped
    max_compute_seconds: float = math.inf  # for one batch, while no other lane has tasks waiting


class Lane(Enum):
    """The kinds of work that share the device. Where fair queueing finds two equal, the earlier one runs."""

    # The final text of a live turn: someone is waiting to answer.
    FINAL = LanePolicy(priority=0, batching=Batching.WITHIN_LANE, is_live=True, preempts=True)
    # A chunk for a streaming model. Streams can keep a device busy, so beside one other lane they get 4/5.
    STREAM = LanePolicy(
        priority=1,
        batching=Batching.WITHIN_LANE,
        is_live=True,
        has_steps=True,
        time_cost=0.25,
        credit_seconds=2,
    )
    # A file. Its tasks move to LONG_UPLOAD once it has submitted more than MAX_SHORT_UPLOAD_SECONDS.
    UPLOAD = LanePolicy(priority=1, credit_seconds=2)
    # Scoring and alignment, where one batch may take minutes.
    SCORING = LanePolicy(priority=1, batching=Batching.WITHIN_REQUEST, max_paused_batches=8)
    LONG_UPLOAD = LanePolicy(priority=1, batching=Batching.WITHIN_LANE_ON_CPU)
    # The text so far of a live turn. Its cost gives it a fifth of the time beside one other lane.
    PARTIAL = LanePolicy(
        priority=2, is_live=True, time_cost=4, credit_seconds=2, max_wait_seconds=1, max_compute_seconds=0.3
    )
    # A job. It starts a batch when no other lane has one to start, and then gets a 20th of a shared device.
    BACKGROUND = LanePolicy(priority=3, batching=Batching.WITHIN_LANE, is_background=True, time_cost=19)

    def __init__(self, policy: LanePolicy) -> None:
        self.policy = policy


_LANE_ORDER = list(Lane)


class DropReason(StrEnum):
    """Why a task left the queue without running. The values are a metric's labels."""

    ABANDONED = "abandoned"  # nobody waits for it any more
    STALE = "partial"  # it waited longer than its lane's `max_wait_seconds`
    EXPIRED = "expired"  # its request did not reach the device within the queue timeout


@dataclass(eq=False)
class ClientState:
    """What the scheduler remembers of a client, over all of its requests."""

    name: str
    queued_samples: int = 0
    served_at: float = -math.inf  # when its last time slice ended; infinite while one runs


@dataclass(eq=False, slots=True)
class RequestState:
    """What the scheduler remembers of one request, file or live session."""

    client: ClientState
    has_started: bool = False  # whether any of its tasks has been put in a batch
    is_long: bool = False  # whether it has submitted more than MAX_SHORT_UPLOAD_SECONDS
    uploaded_samples: int = 0  # in all of its tasks outside the live lanes
    served_at: float = -math.inf  # when its last time slice ended; infinite while one runs
    live_at: float = -math.inf  # when it last submitted a task to a live lane
    queue_seconds: float = 0.0  # spent waiting for the device
    compute_seconds: float = 0.0  # spent in batches, which other requests may have shared


@dataclass(eq=False, slots=True)
class Entry:
    """A task, as far as the scheduler needs to know it."""

    request: RequestState
    model: str
    samples: int  # that the model computes, which is a whole window if its encoder has one
    submitted_lane: Lane
    is_abandoned: Callable[[], bool]  # must be safe to call on any thread
    queued_at: float = field(default=0.0, init=False)
    batched_at: float | None = field(default=None, init=False)
    batch_size: int = field(default=0, init=False)

    @property
    def lane(self) -> Lane:
        if self.request.is_long and self.submitted_lane is Lane.UPLOAD:
            return Lane.LONG_UPLOAD
        return self.submitted_lane

    @property
    def can_expire(self) -> bool:
        """Return whether the queue timeout applies to it."""
        policy = self.submitted_lane.policy
        return not (self.request.has_started or policy.is_background or policy.has_steps)

    @property
    def waiting_since(self) -> float:
        """Return when its wait began. A request waits anew after each batch, so it starves no other."""
        return max(self.queued_at, self.request.served_at)


EntryT = TypeVar("EntryT", bound=Entry)
ComputationT = TypeVar("ComputationT")


@dataclass(eq=False)
class Batch(Generic[EntryT, ComputationT]):
    """Tasks for one model that are computed together, in one time slice or several."""

    entries: list[EntryT]
    is_retry: bool = False  # whether it is one task from a batch that failed
    computation: ComputationT | None = None  # for the caller's own use; it is let go of with the batch
    compute_seconds: float = 0.0
    started_at: float = 0.0
    paused_at: float | None = None

    @property
    def model(self) -> str:
        return self.entries[0].model

    @property
    def lengths(self) -> list[int]:
        return [entry.samples for entry in self.entries]

    @property
    def requests(self) -> set[RequestState]:
        return {entry.request for entry in self.entries}

    @property
    def lane(self) -> Lane:
        """Return its most urgent lane, which changes if a partial is promoted or a file turns out long."""
        return min((entry.lane for entry in self.entries), key=_LANE_ORDER.index)

    def is_abandoned(self) -> bool:
        return all(entry.is_abandoned() for entry in self.entries)


@dataclass(frozen=True)
class TimeSlice(Generic[EntryT, ComputationT]):
    """One uninterrupted run of a batch on the device."""

    batch: Batch[EntryT, ComputationT]
    lane: Lane  # the batch's lane at the start, which pays for the slice
    max_seconds: float
    should_end: Callable[[], bool]  # for the device's thread to ask between steps


class ModelLimits(NamedTuple):
    """What the scheduler asks about a model in order to size its batches."""

    padded_seconds: Callable[[Sequence[int]], float]  # the size of a batch of clips with these sample counts
    max_batch_seconds: Callable[[], float]  # a model lowers this when it runs out of memory


@dataclass(frozen=True)
class SchedulerConfig:
    """The limits on a batch. All but `sample_rate` depend on the device."""

    sample_rate: int
    max_batch_size: int
    max_batch_seconds: float  # of padded audio
    min_batch_seconds: float  # MAX_BATCH_COMPUTE_SECONDS never lowers the budget below this
    batch_overhead_seconds: float  # the audio that takes about as long as starting another batch
    is_cpu: bool


class Scheduler(Generic[EntryT, ComputationT]):
    """Holds the waiting tasks and the paused batches, and chooses among them. Use it from one thread."""

    def __init__(
        self,
        config: SchedulerConfig,
        clock: Callable[[], float],
        on_drop: Callable[[EntryT, DropReason], None],
        queue_timeout: float = math.inf,
    ) -> None:
        self.config = config
        self.models: Mapping[str, ModelLimits] = {}  # by name, the default first
        self.clock = clock
        self.in_flight: set[EntryT] = set()  # in a batch, and not yet released
        self.is_computing = False  # whether a time slice is running; safe to read on any thread
        self.should_preempt = False  # whether urgent work has just arrived; safe to read on any thread
        self._on_drop = on_drop
        self._queue_timeout = queue_timeout

        self._waiting: dict[EntryT, None] = {}  # a set that keeps the order of arrival
        self._waiting_samples = 0
        self._background_tasks = self._background_samples = 0  # among those that are waiting
        self._retries: deque[EntryT] = deque()
        self._paused: list[Batch[EntryT, ComputationT]] = []
        self._planned: Batch[EntryT, ComputationT] | None = None  # its tasks are still waiting

        self._fair_queue = _FairQueue()
        self._last_chose_new_batch: dict[Lane, bool] = {}
        self._model_served_at: dict[str, float] = {}
        self._traffic = _RecentTraffic()
        self._speed = _RecentSpeed()
        self._speed_of_model = defaultdict[str, _RecentSpeed](_RecentSpeed)

    # The state of the queue

    @property
    def queued_tasks(self) -> int:
        """Return how many tasks are waiting outside the background lane."""
        return len(self._waiting) - self._background_tasks

    @property
    def queued_seconds(self) -> float:
        """Return the audio that is waiting outside the background lane."""
        return (self._waiting_samples - self._background_samples) / self.config.sample_rate

    @property
    def queued_background_seconds(self) -> float:
        return self._background_samples / self.config.sample_rate

    @property
    def real_time_factor(self) -> float:
        """Return the seconds of compute that a second of audio has lately taken, or 0 before any batch."""
        return self._speed.real_time_factor

    def real_time_factor_of(self, model: str) -> float:
        """Return `real_time_factor` for one model's batches. Models differ in it tenfold."""
        return self._speed_of_model[model].real_time_factor

    @property
    def has_full_batch(self) -> bool:
        """Return whether enough is waiting to fill a batch of the default model."""
        if len(self._waiting) >= self.config.max_batch_size:
            return True
        return self._waiting_samples / self.config.sample_rate >= self.max_batch_seconds(
            next(iter(self.models))
        )

    @property
    def has_urgent_work(self) -> bool:
        """Return whether a task that preempts others is waiting."""
        return self.should_preempt or any(entry.lane.policy.preempts for entry in self._waiting)

    def background_batch_seconds(self, model: str) -> float:
        """Return the most padded audio for a batch that no request waits for, such as the canary's."""
        factor = self.real_time_factor_of(model)
        if not factor:
            return self.max_batch_seconds(model)
        compute_seconds = min(MAX_BATCH_COMPUTE_SECONDS, self._max_contended_seconds())
        return min(self.max_batch_seconds(model), compute_seconds / factor)

    def max_batch_seconds(self, model: str) -> float:
        """Return the most padded audio that a batch of this model may hold."""
        return min(self.config.max_batch_seconds, self.models[model].max_batch_seconds())

    def has_other_live_session(self, request: RequestState) -> bool:
        """Return whether a live session other than this one has lately submitted a task."""
        return self.clock() - self._traffic.last_live_task_except(request) < LIVE_SESSION_WINDOW_SECONDS

    # Tasks arrive and leave

    def add(self, entry: EntryT) -> None:
        request, policy = entry.request, entry.submitted_lane.policy
        entry.queued_at = self.clock()
        self._waiting[entry] = None
        self._count_waiting(entry, 1)
        self._traffic.record(entry)
        if not policy.is_live:
            request.uploaded_samples += entry.samples
            request.is_long = request.uploaded_samples > MAX_SHORT_UPLOAD_SECONDS * self.config.sample_rate
        if policy.preempts or policy.has_steps:
            self.should_preempt = True

    def promote(self, entry: EntryT) -> None:
        """Move a task to the lane of final texts, whether it is waiting, paused or running."""
        entry.submitted_lane = Lane.FINAL
        self.should_preempt = True

    def drop(self, entry: EntryT, reason: DropReason) -> None:
        """Take a task off the queue without running it. This does nothing if it is no longer waiting."""
        if entry in self._waiting:
            self._remove(entry)
            self._on_drop(entry, reason)

    def drop_unwanted(self) -> None:
        """Drop the waiting tasks that are abandoned, stale or past the queue timeout."""
        now = self.clock()
        for entry in list(self._waiting):
            waited = now - entry.queued_at
            if entry.is_abandoned():
                self.drop(entry, DropReason.ABANDONED)
            elif waited > entry.lane.policy.max_wait_seconds:
                self.drop(entry, DropReason.STALE)
            elif waited > self._queue_timeout and entry.can_expire:
                self.drop(entry, DropReason.EXPIRED)

    def clear(self) -> list[EntryT]:
        """Empty the queue, and return the tasks that were waiting."""
        entries = list(self._waiting)
        for entry in entries:
            self._remove(entry)
        return entries

    def release(self, batch: Batch[EntryT, ComputationT]) -> None:
        """Forget a batch whose tasks all have a result or an error."""
        self.in_flight.difference_update(batch.entries)

    def retry_one_by_one(self, batch: Batch[EntryT, ComputationT]) -> None:
        """Run each task of a failed batch again alone, before any other work."""
        self._retries.extend(batch.entries)

    def restart_batches(self, model: str) -> None:
        """Discard what has been prepared or computed for a model's planned and paused batches."""
        for batch in [*self._paused, self._planned]:
            if batch and batch.model == model:
                batch.computation = None

    def _remove(self, entry: EntryT) -> None:
        del self._waiting[entry]
        self._count_waiting(entry, -1)

    def _count_waiting(self, entry: EntryT, sign: int) -> None:
        """Add a task to the totals of what is waiting, or with a `sign` of -1 take it out of them."""
        self._waiting_samples += sign * entry.samples
        if entry.submitted_lane.policy.is_background:
            self._background_tasks += sign
            self._background_samples += sign * entry.samples
        else:
            entry.request.client.queued_samples += sign * entry.samples

    # What runs next

    def next_batch(self) -> Batch[EntryT, ComputationT] | None:
        """Return the batch that gets the next time slice, new or paused, or None if there is no work."""
        if retry := self._next_retry():
            return retry
        self.should_preempt = False
        self._drop_abandoned_batches()
        self.drop_unwanted()
        waiting = list(self._waiting)
        if not self._paused and not any(entry.lane.policy.has_steps for entry in waiting):
            return self._start_batch(waiting)
        lanes = {entry.lane for entry in waiting} | {batch.lane for batch in self._paused}
        lane = self._fair_queue.next_lane(lanes)
        return self._next_batch_in_lane(lane, [entry for entry in waiting if entry.lane is lane])

    def plan_ahead(self) -> Batch[EntryT, ComputationT] | None:
        """Form the likely next batch, so that it can be uploaded while the device computes.

        Its tasks stay in the queue, and more urgent work can still overtake it. Return None if nothing is
        waiting, or if an earlier plan still holds.
        """
        self.drop_unwanted()
        if not self._waiting or (self._planned and self._can_still_run(self._planned)):
            return None
        self._planned = self._form_batch(list(self._waiting))
        return self._planned

    def _next_retry(self) -> Batch[EntryT, ComputationT] | None:
        while self._retries:
            entry = self._retries.popleft()
            if not entry.is_abandoned():
                return Batch([entry], is_retry=True, started_at=self.clock())
            self.in_flight.remove(entry)
        return None

    def _drop_abandoned_batches(self) -> None:
        for batch in list(self._paused):
            if batch.is_abandoned():
                self._paused.remove(batch)
                self.release(batch)

    def _next_batch_in_lane(self, lane: Lane, waiting: list[EntryT]) -> Batch[EntryT, ComputationT] | None:
        """Start a batch from the lane's waiting tasks, or resume one of its paused batches.

        Where both are possible they alternate, so that newcomers need not wait for a batch of minutes.
        """
        paused = [batch for batch in self._paused if batch.lane is lane]
        paused_requests = {request for batch in paused for request in batch.requests}
        startable = [entry for entry in waiting if entry.request not in paused_requests]
        should_start = bool(startable) and len(paused) < lane.policy.max_paused_batches
        if paused and self._last_chose_new_batch.get(lane):
            should_start = False
        self._last_chose_new_batch[lane] = should_start
        if should_start:
            return self._start_batch(startable)
        batch = min(paused, key=self._deadline)
        self._paused.remove(batch)
        return batch

    def _deadline(self, batch: Batch[EntryT, ComputationT]) -> float:
        """Return a batch's start plus its seconds of audio: short work overtakes long, but not for ever."""
        return batch.started_at + sum(batch.lengths) / self.config.sample_rate

    def _start_batch(self, waiting: list[EntryT]) -> Batch[EntryT, ComputationT] | None:
        """Take a batch of these tasks off the queue: the planned one, if it holds the task that is next."""
        if self._planned and not self._can_still_run(self._planned):
            self._planned = None
        if not waiting:
            return None
        if self._planned and _first_in_line(self._tasks_of_next_model(waiting)) in self._planned.entries:
            batch = self._planned
            self._planned = None
        else:
            batch = self._form_batch(waiting)

        now = batch.started_at = self.clock()
        longest_waits: dict[RequestState, float] = {}
        for entry in batch.entries:
            self._remove(entry)
            entry.batched_at = now
            entry.batch_size = len(batch.entries)
            longest_waits[entry.request] = max(longest_waits.get(entry.request, 0), now - entry.waiting_since)
        for request, seconds in longest_waits.items():
            request.has_started = True
            request.queue_seconds += seconds
        self.in_flight.update(batch.entries)
        return batch

    def _can_still_run(self, planned: Batch[EntryT, ComputationT]) -> bool:
        """Return whether a planned batch has lost no task, and still fits its model's budget."""
        if self.models[planned.model].padded_seconds(planned.lengths) > self.max_batch_seconds(planned.model):
            return False
        return all(entry in self._waiting for entry in planned.entries)

    def _tasks_of_next_model(self, waiting: list[EntryT]) -> list[EntryT]:
        """Return one model's tasks: of the models with the most urgent work, the one that ran longest ago."""
        if len(self.models) == 1:
            return waiting

        def urgency(entry: EntryT) -> tuple[int, float]:
            return entry.lane.policy.priority, self._model_served_at.get(entry.model, -math.inf)

        model = min(waiting, key=urgency).model
        return [entry for entry in waiting if entry.model == model]

    # Which tasks form a batch

    def _form_batch(self, waiting: list[EntryT]) -> Batch[EntryT, ComputationT]:
        """Batch the task that is first in line with as many of those nearest to it in length as fit."""
        same_model = self._tasks_of_next_model(waiting)
        first = _first_in_line(same_model)
        group = self._batching_group(first)
        others = [
            entry for entry in same_model if entry is not first and self._batching_group(entry) is group
        ]
        others.sort(key=lambda entry: (entry.lane.policy.priority, abs(entry.samples - first.samples)))
        candidates = [first, *others[: self.config.max_batch_size - 1]]
        size = self._largest_batch_size(candidates, self._budget_seconds(waiting, same_model))
        return Batch(candidates[:size])

    def _batching_group(self, entry: EntryT) -> Lane | RequestState | None:
        """Return a key that is the same object for all tasks that may share a batch."""
        lane = entry.lane
        batching = lane.policy.batching
        if batching is Batching.ACROSS_LANES:
            return None
        if batching is Batching.WITHIN_LANE_ON_CPU and not self.config.is_cpu:
            return None
        if batching is Batching.WITHIN_REQUEST and entry.request.has_started:
            return entry.request
        return lane

    def _largest_batch_size(self, candidates: list[EntryT], budget_seconds: float) -> int:
        """Return how many of the first candidates fit the budget without too much padding, at least 1."""
        padded_seconds = self.models[candidates[0].model].padded_seconds
        # Final texts and steps go together whatever the padding: one that was left out would wait.
        allows_any_padding = candidates[0].lane.policy.preempts or candidates[0].lane.policy.has_steps
        lengths = [entry.samples for entry in candidates]
        size = 1
        seconds_one_by_one = 0.0
        for count, length in enumerate(lengths, start=1):
            seconds_one_by_one += padded_seconds([length])
            seconds_together = padded_seconds(lengths[:count])
            if seconds_together > budget_seconds:
                break
            # Too much padding does not end the loop: with bucketed sizes, 5 clips can waste more than 8.
            allowed = (1 + MAX_PADDING_SHARE) * seconds_one_by_one + self.config.batch_overhead_seconds
            if allows_any_padding or seconds_together <= allowed:
                size = count
        return size

    def _budget_seconds(self, waiting: list[EntryT], same_model: list[EntryT]) -> float:
        """Return the padded audio that the next batch may hold, so that it does not compute for too long."""
        budget = self.max_batch_seconds(same_model[0].model)
        factor = self.real_time_factor_of(same_model[0].model)
        if not factor:
            return budget
        budget = min(budget, max(MAX_BATCH_COMPUTE_SECONDS / factor, self.config.min_batch_seconds))
        budget = min(budget, max(entry.lane.policy.max_compute_seconds for entry in waiting) / factor)
        if not any(entry.lane.policy.preempts for entry in same_model):
            budget = min(budget, self._max_contended_seconds() / factor)
        return budget

    def _max_contended_seconds(self) -> float:
        """Return how long a batch may compute, given live sessions or, on a CPU, several recent clients."""
        window_start = self.clock() - CONTENTION_WINDOW_SECONDS
        has_live_sessions = self._traffic.last_live_task > window_start
        has_several_clients = self._traffic.last_change_of_client > window_start
        if self.config.is_cpu and (has_live_sessions or has_several_clients):
            return MAX_CONTENDED_CPU_BATCH_SECONDS
        if has_live_sessions:
            return MAX_CONTENDED_GPU_BATCH_SECONDS
        return math.inf

    # Time slices

    def start_slice(self, batch: Batch[EntryT, ComputationT]) -> TimeSlice[EntryT, ComputationT]:
        """Record that a batch goes onto the device, and return how long it may stay there."""
        now = self.clock()
        self.is_computing = True
        self._model_served_at[batch.model] = now
        for request in batch.requests:
            request.served_at = request.client.served_at = math.inf
            if batch.paused_at is not None:
                request.queue_seconds += now - batch.paused_at
        lane = batch.lane
        if lane.policy.preempts:
            # A final text that was begun at a pause in the speech is abandoned if the speech goes on.
            return TimeSlice(batch, lane, math.inf, should_end=batch.is_abandoned)
        return TimeSlice(batch, lane, TIME_SLICE_SECONDS, should_end=lambda: self.should_preempt)

    def end_slice(self, time_slice: TimeSlice[EntryT, ComputationT]) -> None:
        """Record that the device is free again, whether or not the slice succeeded."""
        now = time_slice.batch.paused_at = self.clock()
        self.is_computing = False
        for request in time_slice.batch.requests:
            request.served_at = request.client.served_at = now

    def charge(
        self, time_slice: TimeSlice[EntryT, ComputationT], compute_seconds: float, is_complete: bool
    ) -> None:
        """Count a successful slice against its lane and its requests, and pause its batch unless complete."""
        batch = time_slice.batch
        self._fair_queue.charge(time_slice.lane, compute_seconds)
        batch.compute_seconds += compute_seconds
        for request in batch.requests:
            request.compute_seconds += compute_seconds
        if is_complete:
            audio_seconds = sum(batch.lengths) / self.config.sample_rate
            self._speed.record(batch.compute_seconds, audio_seconds)
            self._speed_of_model[batch.model].record(batch.compute_seconds, audio_seconds)
        else:
            self._paused.append(batch)


def _first_in_line(waiting: Sequence[EntryT]) -> EntryT:
    """Return the most urgent task. Among equals, clients alternate however many requests each has."""

    def urgency(entry: EntryT) -> tuple[int, float, float]:
        since = entry.waiting_since
        return entry.lane.policy.priority, max(since, entry.request.client.served_at), since

    return min(waiting, key=urgency)


class _FairQueue:
    """Shares the device's time among lanes by start-time fair queueing. A lane that preempts goes first."""

    def __init__(self) -> None:
        self._virtual_time = 0.0  # the latest start tag of any slice so far
        self._finish_tags: dict[Lane, float] = {}
        self._latest_step_tag = -math.inf  # the start tag of the latest batch of streams' steps

    def next_lane(self, lanes: set[Lane]) -> Lane:
        def order(lane: Lane) -> tuple[bool, float, int]:
            return not lane.policy.preempts, self._start_tag(lane), _LANE_ORDER.index(lane)

        return min(lanes, key=order)

    def charge(self, lane: Lane, seconds: float) -> None:
        if lane.policy.preempts:
            return
        start = self._start_tag(lane)
        self._virtual_time = max(self._virtual_time, start)
        self._finish_tags[lane] = start + seconds * lane.policy.time_cost
        if lane.policy.has_steps:
            self._latest_step_tag = start

    def _start_tag(self, lane: Lane) -> float:
        """Return the lane's position in virtual time. An idle lane falls behind by its credit at most.

        It never falls behind the streams, whose words would stop for as long as it took to catch up.
        """
        earliest = max(self._virtual_time - lane.policy.credit_seconds, self._latest_step_tag)
        return max(self._finish_tags.get(lane, -math.inf), earliest)


class _RecentSpeed:
    """A moving average of the compute time that audio takes."""

    def __init__(self) -> None:
        self._compute_seconds = 0.0
        self._audio_seconds = 0.0

    @property
    def real_time_factor(self) -> float:
        return self._compute_seconds / (self._audio_seconds + RTF_PRIOR_AUDIO_SECONDS)

    def record(self, compute_seconds: float, audio_seconds: float) -> None:
        self._compute_seconds = RTF_DECAY * self._compute_seconds + compute_seconds
        self._audio_seconds = RTF_DECAY * self._audio_seconds + audio_seconds


class _RecentTraffic:
    """Remembers when live sessions and different clients last submitted tasks."""

    def __init__(self) -> None:
        self.last_live_task = -math.inf
        self.last_change_of_client = -math.inf  # when a task came from another client than the one before
        self._last_live_task_of_previous_session = -math.inf
        self._last_client: str | None = None

    def record(self, entry: Entry) -> None:
        request = entry.request
        if self._last_client not in (None, request.client.name):
            self.last_change_of_client = entry.queued_at
        self._last_client = request.client.name
        if entry.lane.policy.is_live:
            self._last_live_task_of_previous_session = self.last_live_task_except(request)
            self.last_live_task = request.live_at = entry.queued_at

    def last_live_task_except(self, request: RequestState) -> float:
        """Return when a session other than this one last submitted a task."""
        if request.live_at < self.last_live_task:
            return self.last_live_task
        return self._last_live_task_of_previous_session
