"""The pacing of partial results, and their way through a real session and engine with a fake model."""

import asyncio
import math
from contextlib import asynccontextmanager

import numpy as np
import pytest

from portavox.streaming.events import Final, Stable
from portavox.streaming.partials import BUSY_EXPIRY_SECONDS, PartialPacer
from portavox.streaming.session import Session
from portavox_models.results import Word
from support import clips
from support.fake_model import FakeModel, resolved_for, running_engine, synchronous

RATE = 16_000


def test_a_wait_in_the_queue_slows_partials_more_than_a_slow_device_and_they_recover():
    alone, crowded = PartialPacer(), PartialPacer()
    alone.record(0.6, queue_seconds=0)
    crowded.record(0.6, queue_seconds=0.5)
    assert not alone.is_due(1.1) and alone.is_due(1.3)
    assert not crowded.is_due(1.6) and crowded.is_due(1.8)
    alone.begin_turn()
    crowded.record(0.1, queue_seconds=0)
    assert alone.is_due(0.5) and crowded.is_due(0.5)


def test_after_a_dropped_partial_the_next_turn_does_not_crowd_the_device():
    pacer = PartialPacer()
    pacer.record(2, queue_seconds=2)
    pacer.begin_turn()
    assert pacer.is_busy and not pacer.is_due(4)


def test_a_session_of_short_turns_does_not_take_the_device_to_be_busy_for_ever():
    now = 0
    pacer = PartialPacer(clock=lambda: now)
    pacer.record(2, queue_seconds=2)
    now += BUSY_EXPIRY_SECONDS + 1
    pacer.begin_turn()
    assert not pacer.is_busy and pacer.is_due(0.5)


class CountingModel(FakeModel):
    """Takes audio in which each sample's value is its own index, and recognises the word "N" at N/2 s."""

    reached = 0  # the sample at which the last clip ended

    def transcribe(self, task):
        start, end = float(task.waveform[0]) / RATE, float(task.waveform[-1] + 1) / RATE
        whole = [n for n in range(int(2 * end) + 1) if start <= n / 2 and n / 2 + 0.4 <= end]
        self.reached = round(end * RATE)
        return [Word(str(n), n / 2 - start, n / 2 + 0.4 - start, 1.0) for n in whole]


@asynccontextmanager
async def counting_session(model=None):
    """Yield a session, a function that speaks into it, its events, and the model."""
    model = model or CountingModel()
    events = []
    spoken = 0

    async def send(event):
        events.append(event)

    async def speak(seconds, wait=True):
        """Send this much more audio. With `wait`, return only once a partial has covered all of it."""
        nonlocal spoken
        await session.append(spoken + np.arange(seconds * RATE, dtype=np.float32))
        spoken += seconds * RATE
        while wait and model.reached < spoken:
            await asyncio.sleep(0.001)

    async with running_engine(model) as engine:
        session = Session(engine.admit(), resolved_for(engine), math.inf, send)
        running = asyncio.create_task(session.run())
        yield session, speak, events, model
        running.cancel()


def words_of(events, kind):
    return [word.word for event in events if isinstance(event, kind) for word in event.words]


@pytest.mark.parametrize("at_once", [5, 45, 80])
@synchronous
async def test_a_long_turn_loses_and_doubles_no_word_whichever_partials_are_made(at_once):
    async with counting_session() as (session, speak, events, model):
        await speak(at_once)
        for spoken in range(at_once, 100, 5):
            await speak(5)
            # Two partials have now agreed on what came before, so it is sent before the turn ends.
            while len(words_of(events, Stable)) < 2 * spoken - 4:
                await asyncio.sleep(0.001)
        await session.finish()
    assert words_of(events, Stable) == words_of(events, Final) == [str(n) for n in range(200)]
    assert max(model.clip_seconds) <= (15 if at_once == 5 else 30)


@synchronous
async def test_speech_that_no_partial_had_words_for_is_reported_whole():
    speech = np.concatenate([clip["audio"] for clip in clips()], dtype=np.float32)

    async with counting_session(FakeModel("")) as (session, _, events, model):
        for count, block in enumerate(np.array_split(speech, 2), 1):
            await session.append(block)
            while len(model.tasks) < count:
                await asyncio.sleep(0.001)
        await session.append(np.zeros(RATE // 4, np.float32))
        await session.finish()
    [warning] = events[-1].warnings
    assert warning.code == "missed_speech"
    assert (warning.start, warning.end) == pytest.approx((0, len(speech) / RATE), abs=0.3)


@pytest.mark.parametrize("answered", [True, False])
@synchronous
async def test_a_partial_that_covers_the_turn_becomes_its_final_text(answered):
    async with counting_session() as (session, speak, events, model):
        await speak(2, wait=answered)
        await session.finish()
    assert (words_of(events, Final), model.clip_seconds) == (["0", "1", "2", "3"], [2])


def test_interim_results_hurry_the_opening_of_a_turn_unless_the_device_is_slow():
    assert not PartialPacer().is_due(0.25, turn_seconds=0.75)
    pacer = PartialPacer(sends_interim=True)
    assert [pacer.is_due(0.25, turn_seconds) for turn_seconds in (0.4, 0.75, 1.25, 2)] == [
        False,
        True,
        True,
        False,
    ]
    pacer.record(0.2, queue_seconds=0)
    assert not pacer.is_due(0.25, turn_seconds=0.75)
