"""Scoring and alignment pause for other requests, here after every step of a real model."""

import asyncio

import numpy as np
import pytest

from portavox.engine import Engine, Lane, scheduler
from portavox.settings import PipelineSettings
from portavox_models.tasks import Score, Transcribe
from support import NEMO, clips

CLIPS = clips()
SHORT = Transcribe(CLIPS[1]["audio"])
LONG = Score(np.resize(CLIPS[0]["audio"], 5 * 16_000), ("Hello, little bee. " * 4,))


def run(scenario, model="fastconformer_tdt"):
    async def with_engine():
        chosen = PipelineSettings(model=str(NEMO / f"{model}.nemo"), device="cpu", precision="fp32")
        async with Engine.open(chosen) as engine, asyncio.timeout(120):
            await scenario(engine)

    asyncio.run(with_engine())


async def begun(engine, job):
    """Submit a scoring task, and return its ticket and its future once it has reached the device."""
    ticket = engine.admit()
    ticket.lane = Lane.SCORING
    future = ticket.submit(job)
    while not ticket.started:
        await asyncio.sleep(0)
    return ticket, future


@pytest.fixture(autouse=True)
def one_step_a_slice(monkeypatch):
    monkeypatch.setattr(scheduler, "TIME_SLICE_SECONDS", 0)


@pytest.mark.parametrize("model", ["jasper", "fastconformer_tdt"])
def test_others_overtake_and_nothing_changes(model):
    async def scenario(engine):
        whole, alone = await engine.admit().submit(LONG), await engine.admit().submit(SHORT)
        _, long = await begun(engine, LONG)
        overtaken = 0
        while not long.done():
            assert await engine.admit().submit(SHORT) == alone
            overtaken += 1
        assert overtaken > 3
        assert long.result() == whole

    run(scenario, model)


def test_a_short_scoring_overtakes_a_long_one():
    async def scenario(engine):
        _, long = await begun(engine, Score(np.resize(LONG.waveform, 60 * 16_000), LONG.texts))
        _, short = await begun(engine, Score(SHORT.waveform, texts=("a",)))
        await short
        assert not long.done()

    run(scenario)


def test_work_stops_when_its_client_leaves():
    async def scenario(engine):
        ticket, _ = await begun(engine, LONG)
        ticket.__exit__()
        await engine.admit().submit(SHORT)
        spent = ticket.compute_seconds
        await engine.admit().submit(SHORT)
        assert (ticket.compute_seconds, engine.scheduler.in_flight) == (spent, set())

    run(scenario)
