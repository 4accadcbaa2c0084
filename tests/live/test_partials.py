"""Stable prefixes and partials, through a real session and engine, with a model whose words are known."""

import asyncio
import math
from contextlib import asynccontextmanager

import numpy as np
import pytest

from portavox.streaming.events import Final, Stable
from portavox.streaming.pace import Pace
from portavox.streaming.prefix import StablePrefix
from portavox.streaming.session import Session
from portavox.transcript import Span
from portavox_models.results import Word
from support import clips
from support.fake_model import FakeModel, resolved_for, running_engine, timed_words

RATE = 16_000


def spelled(words):
    return " ".join(word.word for word in words)


def test_a_word_is_stable_when_two_partials_agree_and_speech_has_moved_on():
    prefix = StablePrefix()
    assert spelled(prefix.agree(timed_words("the son is"), 1.5)) == ""
    assert spelled(prefix.agree(timed_words("the sun is up"), 2.0)) == "the"
    assert spelled(prefix.agree(timed_words("the sun is up now"), 2.4)) == "sun is"
    assert spelled(prefix.agree(timed_words("the sun is up now"), 9.0)) == "up"
    assert spelled(prefix.conclude(timed_words("a sun is up now."))) == "now."


def test_the_prefix_stops_at_a_skipped_voice_so_that_its_words_can_still_come():
    prefix, skipping = StablePrefix(), timed_words("one two") + timed_words("five six seven", 2)
    assert [spelled(prefix.agree(skipping, end, [Span(1.1, 1.8)])) for end in (8, 9)] == ["", "one two"]
    assert spelled(prefix.conclude(timed_words("one two three four five"))) == "three four five"


def test_an_unsure_word_waits_longer():
    prefix, words = StablePrefix(), timed_words("one two", confidence=0.5)
    assert [spelled(prefix.agree(words, end)) for end in (1.0, 2.0, 2.5)] == ["", "", "one"]


@pytest.mark.parametrize("shift", [-0.2, 0, 0.2])
@pytest.mark.parametrize("again", ["no no no more", "No, no, no more"])
def test_a_repeated_word_is_neither_lost_nor_doubled_when_times_move(shift, again):
    prefix = StablePrefix()
    prefix.conclude(timed_words("no no", 1))
    assert spelled(prefix.conclude(timed_words(again, 1 + shift))) == "no more"


@pytest.mark.parametrize("shift", [-0.6, 0.4, 0.8])
@pytest.mark.parametrize("settled", ["beware", "beware of making"])
def test_no_word_is_lost_or_doubled_when_times_move_further(shift, settled):
    prefix, whole = StablePrefix(), "beware of making that mistake"
    prefix.conclude(timed_words(settled, 1))
    assert f"{settled} {spelled(prefix.conclude(timed_words(whole, 1 + shift)))}" == whole


def test_a_later_word_of_the_same_spelling_is_not_taken_for_the_settled_one():
    prefix = StablePrefix()
    prefix.conclude(timed_words("I know that"))
    assert spelled(prefix.conclude(timed_words("I know what that is"))) == "that is"


def test_a_stable_word_that_is_heard_otherwise_is_not_sent_again():
    prefix = StablePrefix()
    prefix.conclude(timed_words("their"))
    assert spelled(prefix.conclude(timed_words("there it is"))) == "it is"


def test_a_wait_in_the_queue_slows_partials_more_than_a_slow_device_and_they_recover():
    alone, crowded = Pace(), Pace()
    alone.record(0.6, waited=0)
    crowded.record(0.6, waited=0.5)
    assert not alone.is_due(1.1) and alone.is_due(1.3)
    assert not crowded.is_due(1.6) and crowded.is_due(1.8)
    alone.begin_turn()
    crowded.record(0.1, waited=0)
    assert alone.is_due(0.5) and crowded.is_due(0.5)


def test_after_a_dropped_partial_the_next_turn_does_not_crowd_the_device():
    pace = Pace()
    pace.record(2, waited=2)
    pace.begin_turn()
    assert pace.is_busy and not pace.is_due(4)


def test_a_session_of_short_turns_does_not_take_the_device_to_be_busy_for_ever(monkeypatch):
    monkeypatch.setattr("portavox.streaming.pace.MEMORY", -1)
    pace = Pace()
    pace.record(2, waited=2)
    pace.begin_turn()
    assert not pace.is_busy and pace.is_due(0.5)


class Counter(FakeModel):
    """A model for audio that counts its own samples, in which word N is said at N/2 s."""

    reached = 0  # the sample at which the last clip ended

    def transcribe(self, task):
        start, end = float(task.waveform[0]) / RATE, float(task.waveform[-1] + 1) / RATE
        whole = [n for n in range(int(2 * end) + 1) if start <= n / 2 and n / 2 + 0.4 <= end]
        self.reached = round(end * RATE)
        return [Word(str(n), n / 2 - start, n / 2 + 0.4 - start, 1.0) for n in whole]


@asynccontextmanager
async def counting(model=None):
    """Yield a session, a function that speaks into it, its events, and the model."""
    model, events, spoken = model or Counter(), [], 0

    async def send(event):
        events.append(event)

    async def speak(seconds, wait=True):
        """With `wait`, until a partial has heard all of it."""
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
def test_a_long_turn_loses_and_doubles_no_word_whichever_partials_are_made(at_once):
    async def run():
        async with counting() as (session, speak, events, model):
            await speak(at_once)
            for spoken in range(at_once, 100, 5):
                await speak(5)
                # Two partials have now agreed on what came before, so it is sent before the turn ends.
                while len(words_of(events, Stable)) < 2 * spoken - 4:
                    await asyncio.sleep(0.001)
            await session.finish()
        assert words_of(events, Stable) == words_of(events, Final) == [str(n) for n in range(200)]
        assert max(model.clip_seconds) <= (15 if at_once == 5 else 30)

    asyncio.run(run())


def test_a_voice_that_no_partial_had_words_for_is_reported_whole():
    speech = np.concatenate([clip["audio"] for clip in clips()], dtype=np.float32)

    async def run():
        async with counting(FakeModel("")) as (session, _, events, model):
            for count, block in enumerate(np.array_split(speech, 2), 1):
                await session.append(block)
                while len(model.tasks) < count:
                    await asyncio.sleep(0.001)
            await session.append(np.zeros(RATE // 4, np.float32))
            await session.finish()
        [warning] = events[-1].warnings
        assert warning.code == "missed_speech"
        assert (warning.start, warning.end) == pytest.approx((0, len(speech) / RATE), abs=0.3)

    asyncio.run(run())


@pytest.mark.parametrize("answered", [True, False])
def test_a_partial_that_covers_the_turn_becomes_its_final_text(answered):
    async def run():
        async with counting() as (session, speak, events, model):
            await speak(2, wait=answered)
            await session.finish()
        assert (words_of(events, Final), model.clip_seconds) == (["0", "1", "2", "3"], [2])

    asyncio.run(run())
