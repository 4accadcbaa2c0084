"""Who is refused when the queue is full. Until a test first awaits, its engine runs nothing."""

import asyncio

import pytest

from portavox.engine import Lane, OverloadedError, QueueLimits
from support.fake_model import FakeModel, pretend_speed, running_engine, silent_task, synchronous


@synchronous
async def test_long_files_read_ahead_only_so_far_and_leave_room_for_others():
    limits = QueueLimits(queue_seconds=400)
    async with running_engine(FakeModel(), limits=limits, max_batch_seconds=60) as engine:
        tickets = [engine.admit() for _ in range(4)]
        for ticket in tickets:
            while ticket.has_room:
                ticket.submit(silent_task(30))
        assert [len(ticket.pending) for ticket in tickets] == [4, 3, 1, 1]
        engine.admit().submit(silent_task(1))


@synchronous
async def test_a_full_queue_refuses_new_uploads_and_finishes_accepted_and_live_work():
    async with running_engine(FakeModel(), limits=QueueLimits(queue_seconds=10)) as engine:
        accepted, uploading, session = engine.admit(), engine.admit(), engine.admit()
        futures = [accepted.submit(silent_task(10)), accepted.submit(silent_task(10))]
        with pytest.raises(OverloadedError):
            engine.admit()
        with pytest.raises(OverloadedError):
            uploading.submit(silent_task(1))
        await asyncio.gather(*futures, session.submit(silent_task(1), Lane.FINAL))
        await engine.admit().submit(silent_task(1))


@synchronous
async def test_a_slow_device_refuses_what_it_could_not_start_in_time():
    async with running_engine(FakeModel(), limits=QueueLimits(queue_timeout=60)) as engine:
        pretend_speed(engine, real_time_factor=1)
        engine.admit().submit(silent_task(29))
        engine.admit().submit(silent_task(2))
        with pytest.raises(OverloadedError) as refusal:
            engine.admit()
        assert refusal.value.retry_after == pytest.approx(15.5)


@synchronous
async def test_a_client_that_fills_the_queue_does_not_shut_another_out():
    async with running_engine(FakeModel(), limits=QueueLimits(queue_seconds=20)) as engine:
        for seconds in (4, 5, 6, 7):
            engine.admit("greedy").submit(silent_task(seconds))
        with pytest.raises(OverloadedError):
            engine.admit("greedy")
        await engine.admit("modest").submit(silent_task(1))


@synchronous
async def test_a_queue_that_many_clients_have_filled_refuses_one_more():
    async with running_engine(FakeModel(), limits=QueueLimits(queue_seconds=20)) as engine:
        for client in "abcde":
            engine.admit(client).submit(silent_task(4))
        with pytest.raises(OverloadedError):
            engine.admit("f")


@synchronous
async def test_a_task_goes_to_its_tickets_lane_unless_it_names_another():
    async with running_engine(model := FakeModel()) as engine:
        scoring = engine.admit()
        scoring.lane = Lane.SCORING
        futures = [engine.admit().submit(silent_task(5)), scoring.submit(silent_task(5))]
        await asyncio.gather(*futures, scoring.submit(silent_task(6), Lane.UPLOAD))
        assert model.batches == [[5, 6], [5]]
