"""The engine's loop, with its real threads and a fake model: results, preemption, look-ahead and failures."""

import asyncio
import math
import sys
from contextlib import asynccontextmanager

import pytest

from portavox.engine import (
    DroppedError,
    Lane,
    OverloadedError,
    QueueLimits,
    State,
    UnavailableError,
    scheduler,
)
from portavox.engine import engine as engine_module
from portavox_models.errors import DeviceLostError
from portavox_models.tasks import TranscribeResult
from support.fake_model import (
    FakeModel,
    fake_device,
    running_engine,
    seconds_of,
    silent_task,
    synchronous,
    until,
)


@pytest.fixture(autouse=True)
def quick_watchdog(monkeypatch):
    monkeypatch.setattr(engine_module, "WATCHDOG_INTERVAL_SECONDS", 0.001)


def submit(engine, *seconds, lane=None):
    """Submit each clip as a request of its own."""
    return [engine.admit().submit(silent_task(each), lane) for each in seconds]


@asynccontextmanager
async def busy_engine(backend="cpu", **options):
    """Yield an engine whose model is held in a first batch, which the model's records leave out."""
    model = FakeModel(lambda task: f"{seconds_of(task):g}", device=fake_device(backend))
    model.hold()
    async with running_engine(model, **options) as engine:
        submit(engine, 0.5)
        await until(lambda: model.batches)
        assert model.batches.pop() == model.prepared.pop() == [0.5]
        yield engine, model


@synchronous
async def test_each_task_gets_its_own_result_whatever_its_batch():
    async with busy_engine() as (engine, model):
        futures = submit(engine, 20, 2, 21, 3)
        model.max_batch_seconds = 41
        model.release()
        assert [result.transcript.text for result in await asyncio.gather(*futures)] == ["20", "2", "21", "3"]
        assert model.batches == [[20], [2, 3], [21]]


@synchronous
async def test_final_texts_wait_for_one_step_and_the_paused_batch_repeats_none(monkeypatch):
    monkeypatch.setattr(scheduler, "TIME_SLICE_SECONDS", math.inf)
    model = FakeModel(steps_per_batch=4)
    model.hold()
    async with running_engine(model) as engine:
        futures = submit(engine, 9)
        await until(lambda: model.steps)
        futures += submit(engine, 1, 20, lane=Lane.FINAL)
        model.release()
        await asyncio.gather(*futures)
        assert model.steps == [[9], *[[1, 20]] * 4, *[[9]] * 3]


@synchronous
async def test_an_abandoned_final_text_stops_after_its_step():
    model = FakeModel(steps_per_batch=4)
    model.hold()
    async with running_engine(model) as engine:
        [early] = submit(engine, 2, lane=Lane.FINAL)
        await until(lambda: model.steps)
        early.cancel()
        [later] = submit(engine, 3, lane=Lane.FINAL)
        model.release()
        await later
        assert model.steps == [[2], *[[3]] * 4]


@synchronous
async def test_a_stale_partial_and_an_expired_request_fail_while_the_device_is_busy():
    now = 0.0
    async with busy_engine(limits=QueueLimits(queue_timeout=10), clock=lambda: now) as (engine, model):
        [partial], [upload] = submit(engine, 1, lane=Lane.PARTIAL), submit(engine, 2)
        session = engine.admit()
        promoted = session.submit(silent_task(3), Lane.PARTIAL)
        session.promote(promoted)
        now = 2.0
        with pytest.raises(DroppedError):
            await partial
        assert not promoted.done() and not upload.done()
        now = 11.0
        with pytest.raises(OverloadedError, match="waited over 10 s"):
            await upload
        assert not model.batches


@synchronous
async def test_cancelled_work_never_reaches_the_device():
    async with busy_engine() as (engine, model):
        with engine.admit() as left:
            left.submit(silent_task(1))
        stayed = engine.admit()
        stayed.submit(silent_task(2)).cancel()
        model.release()
        await stayed.submit(silent_task(3))
        assert model.batches == [[3]]
        assert stayed.queue_seconds > 0 and stayed.compute_seconds > 0


@synchronous
async def test_nobody_is_left_waiting_when_the_engine_stops():
    model = FakeModel()
    model.hold()
    async with running_engine(model, max_batch_size=1) as engine:
        futures = submit(engine, 1, 1)
        await until(lambda: model.batches)
    assert [type(future.exception()) for future in futures] == [UnavailableError] * 2
    assert engine.state is State.STOPPED


@synchronous
async def test_a_hung_device_refuses_work_until_it_answers_again():
    now = 0.0
    async with busy_engine(limits=QueueLimits(device_timeout=60), clock=lambda: now) as (engine, model):
        [waiting] = submit(engine, 1)
        now = 61.0
        with pytest.raises(UnavailableError, match="stopped answering"):
            await waiting
        model.release()
        await until(lambda: engine.state is State.READY)
        await asyncio.gather(*submit(engine, 2))


@synchronous
async def test_a_gpu_is_sent_a_full_batch_while_it_computes_the_last():
    async with busy_engine("cuda", max_batch_size=2) as (engine, model):
        futures = submit(engine, 20, 21)
        await until(lambda: model.prepared)
        assert not model.batches
        futures += submit(engine, 1, lane=Lane.FINAL)
        model.release()
        await asyncio.gather(*futures)
        assert model.batches == [[1], [20, 21]]
        assert model.prepared == [[20, 21], [1]]


@pytest.mark.parametrize(("backend", "clips"), [("cpu", [5, 5, 5]), ("cuda", [5, 5])])
@synchronous
async def test_no_batch_is_prepared_ahead_on_a_cpu_or_before_it_is_full(backend, clips):
    async with busy_engine(backend, max_batch_size=3) as (engine, model):
        submit(engine, *clips)
        await asyncio.sleep(0.02)
        assert not model.prepared


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("stage", ["prepare", "compute", "finish"])
@synchronous
async def test_a_fault_in_any_stage_fails_its_own_clip_alone(stage, backend):
    async with busy_engine(backend, max_batch_size=3) as (engine, model):
        model.fail(ValueError(), stage, on_seconds=5.5)
        futures = submit(engine, 5, 5.5, 6, 20)
        await asyncio.sleep(0.005)
        model.release()
        outcomes = await asyncio.gather(*futures, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [
            TranscribeResult,
            ValueError,
            TranscribeResult,
            TranscribeResult,
        ]
        assert not engine.scheduler.in_flight


@synchronous
async def test_the_device_goes_on_while_results_are_built_and_its_failure_does_not_lose_them(caplog):
    model = FakeModel("kept")
    model.hold("finish")
    model.fail(DeviceLostError("gone"), on_seconds=2)
    async with running_engine(model, max_batch_size=1) as engine:
        before, during = submit(engine, 1, 2)
        await until(lambda: "The device is lost" in caplog.text)
        model.release()
        assert (await before).transcript.text == "kept"
        with pytest.raises(UnavailableError, match="failed"):
            await during


@synchronous
async def test_a_plain_request_enters_no_ensemble_code_on_a_server_with_several_models():
    files = set()
    async with running_engine(FakeModel(name="a"), FakeModel(name="b")) as engine:
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        try:
            with engine.admit() as ticket:
                await engine.models.assign(ticket, "b")
                await ticket.submit(silent_task(1))
        finally:
            sys.setprofile(None)
    assert scheduler.__file__ in files
    assert not [file for file in files if file.endswith("ensemble.py")]
