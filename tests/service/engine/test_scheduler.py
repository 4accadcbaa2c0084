"""The scheduler alone: no event loop, no model, and a clock that moves only when a test moves it."""

import ast
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from portavox.engine import scheduler as scheduler_module
from portavox.engine.scheduler import (
    CONTENTION_WINDOW_SECONDS,
    LIVE_SESSION_WINDOW_SECONDS,
    TIME_SLICE_SECONDS,
    ClientState,
    DropReason,
    Entry,
    Lane,
    ModelLimits,
    RequestState,
    Scheduler,
    SchedulerConfig,
)

RATE = 100  # samples a second
CPU = SchedulerConfig(
    RATE,
    max_batch_size=32,
    max_batch_seconds=120,
    min_batch_seconds=120,
    batch_overhead_seconds=2,
    is_cpu=True,
)


@dataclass(eq=False)
class Clip(Entry):
    def cancel(self):
        self.is_abandoned = lambda: True


def seconds_in(batch):
    return [length / RATE for length in batch.lengths]


class Simulation:
    """Drives a scheduler as the engine does. Each clip belongs to a new request unless one is given."""

    def __init__(self, models="a", queue_timeout=math.inf, **config):
        self.now = 0.0
        self.dropped = []
        self.model_budget = math.inf
        self.padded_seconds = lambda lengths: len(lengths) * max(lengths) / RATE
        self.scheduler = Scheduler(replace(CPU, **config), lambda: self.now, self._on_drop, queue_timeout)
        limits = ModelLimits(lambda lengths: self.padded_seconds(lengths), lambda: self.model_budget)
        self.scheduler.models = dict.fromkeys(models, limits)
        self._clients = {}

    def request(self, client=""):
        return RequestState(self._clients.setdefault(client, ClientState(client)))

    def submit(self, *seconds, lane=Lane.UPLOAD, request=None, client="", model="a"):
        clips = []
        for each in seconds:
            self.now += 1e-6
            clips.append(
                Clip(request or self.request(client), model, round(each * RATE), lane, lambda: False)
            )
            self.scheduler.add(clips[-1])
        return clips

    def start(self):
        return self.scheduler.start_slice(self.scheduler.next_batch())

    def end(self, time_slice, seconds=0.0, is_complete=True):
        self.now += seconds + 1e-6
        self.scheduler.end_slice(time_slice)
        self.scheduler.charge(time_slice, seconds, is_complete)
        if is_complete:
            self.scheduler.release(time_slice.batch)
        return time_slice.batch

    def run(self, seconds=0.0):
        """Run the next batch to its end, and return it."""
        return self.end(self.start(), seconds)

    def pause(self):
        """Give the next batch one time slice in which it does not end, and return it."""
        return self.end(self.start(), TIME_SLICE_SECONDS, is_complete=False)

    def run_all(self):
        """Run every batch to its end, and return the seconds of each one's clips."""
        batches = []
        while batch := self.scheduler.next_batch():
            batches.append(seconds_in(self.end(self.scheduler.start_slice(batch))))
        assert not self.scheduler.in_flight and self.scheduler.queued_seconds == 0
        return batches

    def measure(self, real_time_factor):
        """Run one batch that sets the measured speed."""
        self.submit(990)
        self.run(1000 * real_time_factor)
        assert self.scheduler.real_time_factor == pytest.approx(real_time_factor)

    def _on_drop(self, clip, reason):
        self.dropped.append((clip.samples / RATE, reason))


def batches_of(*seconds, **config):
    simulation = Simulation(**config)
    simulation.submit(*seconds)
    return simulation.run_all()


def test_it_imports_neither_asyncio_nor_a_clock_nor_anything_of_the_project():
    nodes = list(ast.walk(ast.parse(Path(scheduler_module.__file__).read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {module.partition(".")[0] for module in modules}
    assert packages <= sys.stdlib_module_names - {"asyncio", "threading", "time"}


# Which tasks form a batch


def test_the_oldest_goes_first_with_those_nearest_in_length():
    assert batches_of(20, 2, 21, 3, 19.5, 2.5) == [[20, 19.5, 21], [2, 2.5, 3]]


def test_a_batch_keeps_to_its_size():
    assert batches_of(1, 1, 1, 1, 1, max_batch_size=2) == [[1, 1], [1, 1], [1]]


def test_the_budget_counts_padding_and_lets_a_longer_clip_run_alone():
    assert batches_of(10, 9, 9, 40, max_batch_seconds=29) == [[10, 9], [9], [40]]


def test_the_budget_follows_the_model_down():
    simulation = Simulation()
    simulation.submit(5, 5, 5, 5)
    simulation.model_budget = 10
    assert simulation.run_all() == [[5, 5], [5, 5]]


def test_bucketed_batch_sizes_are_filled():
    simulation = Simulation()
    simulation.padded_seconds = lambda lengths: 2 ** math.ceil(math.log2(len(lengths))) * 8
    simulation.submit(*[7] * 13)
    assert [len(batch) for batch in simulation.run_all()] == [8, 4, 1]


def test_a_device_on_which_starting_a_batch_is_costly_pads_more():
    assert batches_of(20, 2) == [[20], [2]]
    assert batches_of(20, 2, batch_overhead_seconds=64) == [[20, 2]]


@pytest.mark.parametrize(("lane", "batches"), [(Lane.UPLOAD, [[2.5, 2]]), (Lane.FINAL, [[2.5], [2]])])
def test_a_partial_shares_a_batch_with_uploads_but_not_with_final_texts(lane, batches):
    simulation = Simulation()
    simulation.submit(2, lane=Lane.PARTIAL)
    simulation.submit(2.5, lane=lane)
    assert simulation.run_all() == batches


def test_a_partial_takes_only_a_slot_that_no_upload_wants():
    simulation = Simulation(max_batch_size=2)
    simulation.submit(5, lane=Lane.PARTIAL)
    simulation.submit(5, 4)
    assert simulation.run_all() == [[5, 4], [5]]


@pytest.mark.parametrize(("is_cpu", "batches"), [(True, [[30, 30, 30], [29]]), (False, [[30, 30, 30, 29]])])
def test_a_long_file_shares_batches_with_short_ones_only_on_an_accelerator(is_cpu, batches):
    simulation = Simulation(is_cpu=is_cpu)
    simulation.submit(30, 30, 30, request=simulation.request())
    simulation.submit(29)
    assert simulation.run_all() == batches


def test_scoring_requests_share_only_their_first_batch():
    simulation = Simulation()
    requests = [simulation.request(), simulation.request()]
    for batches in ([[5, 5]], [[5], [5]]):
        for request in requests:
            simulation.submit(5, lane=Lane.SCORING, request=request)
        assert simulation.run_all() == batches


@pytest.mark.parametrize(
    ("is_cpu", "company", "clips"),
    [
        (True, None, 12),
        (True, "client", 4),
        (True, "session", 4),
        (False, "client", 12),
        (False, "session", 1),
    ],
)
def test_batches_are_bounded_by_their_compute_time_only_while_others_are_active(is_cpu, company, clips):
    simulation = Simulation(is_cpu=is_cpu)
    simulation.measure(real_time_factor=0.045)
    simulation.submit(*[10] * 30)
    if company == "client":
        simulation.submit(1, client="another")[0].cancel()
    elif company == "session":
        simulation.submit(1, lane=Lane.PARTIAL)[0].cancel()
    assert len(simulation.run(seconds=0.45 * clips).entries) == clips
    simulation.now += CONTENTION_WINDOW_SECONDS
    assert len(simulation.run().entries) == 12


@pytest.mark.parametrize(("lane", "clips"), [(Lane.PARTIAL, 3), (Lane.UPLOAD, 22), (Lane.FINAL, 30)])
def test_a_batch_of_partials_is_shorter_still_and_one_of_final_texts_is_not_shortened(lane, clips):
    simulation = Simulation()
    simulation.measure(real_time_factor=0.045)
    simulation.submit(1, lane=Lane.PARTIAL)[0].cancel()
    simulation.submit(*[2] * 30, lane=lane)
    assert len(simulation.run().entries) == clips


# Whose task is next


def test_final_texts_go_first_and_partials_last():
    simulation = Simulation(max_batch_size=1)
    for seconds, lane in enumerate([Lane.PARTIAL, Lane.UPLOAD, Lane.FINAL], start=1):
        simulation.submit(seconds, lane=lane)
    assert simulation.run_all() == [[3], [2], [1]]


def test_a_long_file_waits_anew_after_each_of_its_batches():
    simulation = Simulation(max_batch_seconds=60)
    simulation.submit(*[30] * 6, request=simulation.request())
    simulation.submit(1)
    assert simulation.run_all() == [[30, 30], [1], [30, 30], [30, 30]]


def test_clients_alternate_however_many_requests_one_has():
    simulation = Simulation(max_batch_size=1)
    simulation.submit(4, 5, 6, 7, client="greedy")
    simulation.submit(1, client="modest")
    assert simulation.run_all() == [[4], [1], [5], [6], [7]]


def test_models_alternate_however_long_the_backlog_of_one_is():
    simulation = Simulation(models="abc", max_batch_size=2)
    simulation.submit(1, model="a")
    simulation.run()
    for model in "aaaaaabbbc":
        simulation.submit(1, model=model)
    batches = ["".join(clip.model for clip in simulation.run().entries) for _ in range(6)]
    assert batches == ["bb", "c", "aa", "b", "aa", "aa"]


def test_a_final_text_goes_before_a_model_that_has_waited_longer():
    simulation = Simulation(models="ab")
    simulation.submit(1, model="a")
    simulation.run()
    simulation.submit(2, model="b")
    simulation.submit(3, model="a", lane=Lane.FINAL)
    assert simulation.run_all() == [[3], [2]]


def test_the_clips_of_a_failed_batch_run_alone_and_first_unless_abandoned():
    simulation = Simulation()
    clips = simulation.submit(5, 5.5, 6)
    failed = simulation.start()
    simulation.scheduler.end_slice(failed)
    simulation.scheduler.retry_one_by_one(failed.batch)
    clips[1].cancel()
    simulation.submit(1, lane=Lane.FINAL)
    assert simulation.run_all() == [[5], [6], [1]]


# Time slices


@pytest.mark.parametrize("running", [Lane.UPLOAD, Lane.SCORING, Lane.PARTIAL])
def test_final_texts_preempt_a_batch_and_go_together_whatever_their_lengths(running):
    simulation = Simulation()
    simulation.submit(9, lane=running)
    time_slice = simulation.start()
    simulation.submit(1.5)
    assert time_slice.max_seconds == TIME_SLICE_SECONDS and not time_slice.should_end()
    simulation.submit(1, 20, lane=Lane.FINAL)
    assert time_slice.should_end()
    simulation.end(time_slice, 0.01, is_complete=False)
    assert seconds_in(simulation.run()) == [1, 20]
    assert not simulation.start().should_end()


def test_a_final_text_is_interrupted_only_when_it_is_abandoned():
    simulation = Simulation()
    [early] = simulation.submit(2, lane=Lane.FINAL)
    time_slice = simulation.start()
    simulation.submit(3, lane=Lane.FINAL)
    assert time_slice.max_seconds == math.inf and not time_slice.should_end()
    early.cancel()
    assert time_slice.should_end()
    simulation.end(time_slice, is_complete=False)
    assert simulation.run_all() == [[3]]


def test_a_paused_partial_goes_on_at_once_when_it_becomes_final():
    simulation = Simulation()
    [partial] = simulation.submit(2, lane=Lane.PARTIAL)
    simulation.pause()
    simulation.submit(5)
    simulation.scheduler.promote(partial)
    assert simulation.run_all() == [[2], [5]]


def test_a_short_upload_overtakes_a_long_file_in_the_midst_of_its_batch():
    simulation = Simulation(max_batch_seconds=60)
    simulation.submit(30, 30, 29, request=simulation.request())
    assert seconds_in(simulation.pause()) == [30, 30]
    simulation.submit(28)
    assert [seconds_in(simulation.pause()) for _ in range(4)] == [[28]] * 4


@pytest.mark.parametrize(
    ("rival", "share"), [(Lane.UPLOAD, 1 / 2), (Lane.SCORING, 1 / 2), (Lane.PARTIAL, 4 / 5)]
)
def test_a_long_file_keeps_its_share_of_the_time_however_long_it_ran_alone(rival, share):
    simulation = Simulation()
    simulation.submit(100)
    for _ in range(1000):
        simulation.pause()
    simulation.submit(1, lane=rival)
    lanes = [simulation.pause().lane for _ in range(1000)]
    assert lanes.count(Lane.LONG_UPLOAD) / len(lanes) == pytest.approx(share, abs=0.01)


def test_steps_of_streams_end_a_time_slice_go_together_and_never_expire():
    simulation = Simulation(queue_timeout=1)
    simulation.padded_seconds = lambda lengths: 8 if len(lengths) > 4 else len(lengths) / 2
    simulation.submit(9)
    time_slice = simulation.start()
    simulation.submit(*[0.5] * 5, lane=Lane.STREAM)
    assert time_slice.should_end()
    simulation.end(time_slice, 5, is_complete=False)
    assert (simulation.run_all(), simulation.dropped) == ([[0.5] * 5, [9]], [])


def test_streams_that_keep_the_device_busy_leave_a_fifth_of_it_to_a_queue_of_uploads():
    simulation = Simulation(is_cpu=False, max_batch_size=1)
    simulation.submit(*[5] * 250)
    lanes = [Lane.STREAM]
    for _ in range(500):
        if lanes[-1] is Lane.STREAM:
            simulation.submit(0.5, lane=Lane.STREAM)
        lanes.append(simulation.run(1).lane)
    assert lanes.count(Lane.UPLOAD) / len(lanes) == pytest.approx(1 / 5, abs=0.02)


@pytest.mark.parametrize("rival", [Lane.UPLOAD, Lane.PARTIAL])
def test_a_lane_that_was_idle_holds_up_a_step_for_one_time_slice_at_most(rival):
    simulation = Simulation()
    for _ in range(100):
        simulation.submit(0.5, lane=Lane.STREAM)
        simulation.run(0.1)
    simulation.submit(20, lane=rival)
    simulation.submit(0.5, lane=Lane.STREAM)
    assert Lane.STREAM in [simulation.pause().lane for _ in range(2)]


def test_short_scoring_overtakes_long_scoring_but_not_for_ever():
    simulation = Simulation()
    simulation.submit(60, lane=Lane.SCORING)
    simulation.pause()
    simulation.pause()
    simulation.submit(2, lane=Lane.SCORING)
    assert [seconds_in(simulation.pause()), seconds_in(simulation.run())] == [[2], [2]]
    simulation.now += 60
    simulation.submit(3, lane=Lane.SCORING)
    assert [seconds_in(simulation.pause()), seconds_in(simulation.run())] == [[3], [60]]


def test_scoring_starts_between_resumed_slices_until_enough_batches_are_paused():
    simulation, limit = Simulation(max_batch_size=1), Lane.SCORING.policy.max_paused_batches
    simulation.submit(*range(1, limit + 3), lane=Lane.SCORING)
    order = [seconds_in(simulation.pause())[0] for _ in range(4 * limit)]
    assert order[:6] == [1, 2, 1, 3, 1, 4]
    assert (max(order), simulation.scheduler.queued_tasks) == (limit, 2)


def test_a_request_has_one_paused_scoring_batch_at_most():
    simulation = Simulation(max_batch_size=1)
    simulation.submit(1, 2, lane=Lane.SCORING, request=simulation.request())
    assert [seconds_in(simulation.pause()) for _ in range(4)] == [[1]] * 4


def test_a_paused_batch_is_dropped_once_all_of_its_clips_are_abandoned():
    simulation = Simulation()
    first, second = simulation.submit(5, 5)
    simulation.pause()
    first.cancel()
    assert simulation.pause().entries == [first, second]
    second.cancel()
    assert simulation.run_all() == []


def test_a_request_is_told_how_long_it_waited_and_computed():
    simulation = Simulation()
    simulation.submit(5, 5, request=(request := simulation.request()))
    simulation.now += 2
    simulation.pause()
    simulation.now += 1
    simulation.run(seconds=0.5)
    assert request.queue_seconds == pytest.approx(3, abs=1e-3)
    assert request.compute_seconds == pytest.approx(TIME_SLICE_SECONDS + 0.5)


# Tasks that are given up


def test_abandoned_tasks_and_stale_partials_never_run():
    simulation = Simulation()
    simulation.submit(1)[0].cancel()
    simulation.submit(2, lane=Lane.PARTIAL)
    simulation.submit(3, lane=Lane.FINAL)
    simulation.now += 1.1
    assert simulation.run_all() == [[3]]
    assert simulation.dropped == [(1, DropReason.ABANDONED), (2, DropReason.STALE)]


def test_the_queue_timeout_spares_a_file_that_has_made_progress():
    simulation = Simulation(queue_timeout=10)
    simulation.submit(1, request=(file := simulation.request()))
    simulation.run()
    simulation.submit(3, request=file)
    simulation.submit(4)
    simulation.now += 11
    assert simulation.run_all() == [[3]]
    assert simulation.dropped == [(4, DropReason.EXPIRED)]


def test_a_live_session_knows_whether_another_is_active():
    simulation = Simulation()
    one, other = simulation.request(), simulation.request()
    simulation.submit(1, 1, lane=Lane.PARTIAL, request=one)
    simulation.submit(1)
    assert not simulation.scheduler.has_other_live_session(one)
    assert simulation.scheduler.has_other_live_session(other)
    simulation.submit(1, lane=Lane.FINAL, request=other)
    simulation.submit(1, lane=Lane.FINAL, request=one)
    assert simulation.scheduler.has_other_live_session(one)
    simulation.now += LIVE_SESSION_WINDOW_SECONDS
    assert not simulation.scheduler.has_other_live_session(one)


# Planning ahead


@pytest.fixture
def planning():
    """A GPU on which two chunks of a file are planned as the next batch."""
    simulation = Simulation(is_cpu=False, max_batch_size=2)
    simulation.submit(20, 21, request=simulation.request())
    return simulation, simulation.scheduler.plan_ahead()


@pytest.mark.parametrize(("clips", "is_full"), [([5, 5], False), ([5, 5, 5], True), ([60, 60], True)])
def test_a_batch_is_full_by_its_size_or_by_its_seconds(clips, is_full):
    simulation = Simulation(max_batch_size=3)
    simulation.submit(*clips)
    assert simulation.scheduler.has_full_batch == is_full


def test_a_final_text_overtakes_a_planned_batch_which_is_not_formed_twice(planning):
    simulation, planned = planning
    simulation.submit(1, lane=Lane.FINAL)
    assert seconds_in(simulation.run()) == [1]
    assert simulation.scheduler.plan_ahead() is None
    assert simulation.run() is planned


def test_a_short_upload_overtakes_the_planned_batch_of_the_file_that_is_running():
    simulation = Simulation(is_cpu=False, max_batch_size=2)
    simulation.submit(30, 30, 30, 30, request=simulation.request())
    running = simulation.start()
    assert seconds_in(simulation.scheduler.plan_ahead()) == [30, 30]
    simulation.submit(2)
    simulation.end(running)
    assert simulation.run_all() == [[2], [30, 30]]


def test_a_planned_batch_loses_its_cancelled_clips(planning):
    simulation, planned = planning
    planned.entries[1].cancel()
    assert simulation.run_all() == [[20]]


def test_a_planned_batch_follows_the_budget_down(planning):
    simulation, _ = planning
    simulation.model_budget = 30
    assert simulation.run_all() == [[20], [21]]


def test_background_tasks_run_last_and_in_batches_of_their_own():
    for is_cpu in (True, False):
        simulation = Simulation(is_cpu=is_cpu)
        simulation.submit(5, 5, lane=Lane.BACKGROUND)
        simulation.submit(5)
        simulation.submit(1, lane=Lane.PARTIAL)
        assert simulation.run_all()[-1] == [5, 5]


def test_a_paused_background_batch_gets_a_twentieth_of_the_time_beside_an_upload():
    simulation = Simulation()
    simulation.submit(30, lane=Lane.BACKGROUND)
    assert {simulation.pause().lane for _ in range(50)} == {Lane.BACKGROUND}
    simulation.submit(30)
    lanes = [simulation.pause().lane for _ in range(220)]
    assert lanes[:20] == [Lane.UPLOAD] * 20
    assert lanes.count(Lane.BACKGROUND) == 10


def test_background_tasks_are_not_load_and_never_expire():
    simulation = Simulation(queue_timeout=1)
    scheduler = simulation.scheduler
    clips = simulation.submit(*[30] * 4, lane=Lane.BACKGROUND)
    assert (scheduler.queued_tasks, scheduler.queued_seconds, clips[0].request.client.queued_samples) == (
        0,
        0,
        0,
    )
    assert scheduler.queued_background_seconds == 120 and scheduler.has_full_batch
    simulation.now += 1000
    assert simulation.run_all() == [[30] * 4]
    assert scheduler.queued_background_seconds == 0
