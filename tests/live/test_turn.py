"""Settling and scheduling, with a device whose answers the test chooses."""

import asyncio
import time
from types import SimpleNamespace

import numpy as np
import pytest

from portavox.engine import DroppedError, Engine, Limits, Priority, State, Ticket
from portavox.engine.queue import Queue
from portavox.live.pace import Pace
from portavox.live.settling import Settler
from portavox.live.turn import Turn
from portavox.metrics import Metrics
from portavox_models.results import Job, Result, Transcript, Word

RATE = 16_000


@pytest.fixture(autouse=True)
def every_sound_is_speech(monkeypatch):
    monkeypatch.setattr("portavox.live.turn.holds_speech", lambda waveform: True)


def hearing(text, shift=0.0, confidence=1.0):
    """Words of 0.4 s, one every 0.5 s."""
    return [Word(w, shift + i / 2, shift + i / 2 + 0.4, confidence) for i, w in enumerate(text.split())]


def spelled(words):
    return " ".join(word.word for word in words)


def test_a_word_settles_when_two_hearings_agree_and_speech_has_moved_on():
    settler = Settler()
    assert spelled(settler.guess(hearing("the son is"), 1.5)) == ""
    assert spelled(settler.guess(hearing("the sun is up"), 2.0)) == "the"
    assert spelled(settler.guess(hearing("the sun is up now"), 2.4)) == "sun is"
    assert spelled(settler.guess(hearing("the sun is up now"), 9.0)) == "up"
    assert spelled(settler.conclude(hearing("a sun is up now."))) == "now."


def test_an_unsure_word_waits_longer():
    settler, words = Settler(), hearing("one two", confidence=0.5)
    assert [spelled(settler.guess(words, end)) for end in (1.0, 2.0, 2.5)] == ["", "", "one"]


@pytest.mark.parametrize("shift", [-0.2, 0, 0.2])
@pytest.mark.parametrize("again", ["no no no more", "No, no, no more"])
def test_a_repeated_word_is_neither_lost_nor_doubled_when_times_move(shift, again):
    settler = Settler()
    settler.conclude(hearing("no no", 1))
    assert spelled(settler.conclude(hearing(again, 1 + shift))) == "no more"


def test_a_settled_word_that_is_heard_otherwise_is_not_sent_again():
    settler = Settler()
    settler.conclude(hearing("their"))
    assert spelled(settler.conclude(hearing("there it is"))) == "it is"


class Bench:
    """A turn on a real queue. Its audio counts its own samples, and word N is said at N/2 s."""

    def __init__(self, pace=None):
        self.pace = pace or Pace()
        self.queue, self.words, self.heard = Queue(Limits(), 60, Metrics()), [], []
        self.turn = Turn(Ticket(self.queue), self.pace, (), lambda: Priority.LIVE)
        self.task = asyncio.create_task(self._collect())

    async def _collect(self):
        async for words in self.turn.words():
            self.words += [word.word for word in words]

    def speak(self, seconds, paused=False):
        self.turn.add(self.turn.samples + np.arange(round(seconds * RATE), dtype=np.float32), paused)

    async def waiting(self):
        for _ in range(10):
            await asyncio.sleep(0)
        return self.queue.waiting()

    async def answer(self, guesses=True):
        while entries := [e for e in await self.waiting() if guesses or e.priority is not Priority.PARTIAL]:
            entry, waveform = entries[0], entries[0].job.waveform
            start, end = float(waveform[0]) / RATE, float(waveform[-1] + 1) / RATE
            whole = [n for n in range(int(2 * end) + 1) if start <= n / 2 and n / 2 + 0.4 <= end]
            words = tuple(Word(str(n), n / 2 - start, n / 2 + 0.4 - start, 1.0) for n in whole)
            self.heard.append((entry.priority, end - start))
            self.queue.remove(entry)
            entry.future.set_result(Result(Transcript(spelled(words), words)))


@pytest.mark.parametrize("guesses_from", [0, 45, 100])
def test_a_long_turn_loses_and_doubles_no_word_whichever_guesses_are_made(guesses_from):
    async def run():
        bench = Bench()
        for second in range(100):
            bench.speak(1)
            await bench.answer(guesses=second >= guesses_from)
        early = len(bench.words)
        bench.turn.end()
        await bench.answer()
        await bench.task
        assert bench.words == [str(n) for n in range(200)]
        assert early > 120
        assert max(seconds for _, seconds in bench.heard) <= (30 if guesses_from else 10)

    asyncio.run(run())


@pytest.mark.parametrize("answered", [True, False])
def test_the_guess_made_in_a_pause_becomes_the_final_text(answered):
    async def run():
        bench = Bench()
        bench.speak(2, paused=True)
        assert [entry.priority for entry in await bench.waiting()] == [Priority.PARTIAL]
        await bench.answer(guesses=answered)
        bench.turn.end()
        await bench.answer()
        await bench.task
        assert bench.words == ["0", "1", "2", "3"]
        assert [priority for priority, _ in bench.heard] == [Priority.PARTIAL if answered else Priority.LIVE]

    asyncio.run(run())


def test_a_wait_in_the_queue_slows_guesses_more_than_a_slow_device_and_they_recover():
    alone, crowded = Pace(), Pace()
    alone.record(0.6, waited=0)
    crowded.record(0.6, waited=0.5)
    assert (alone.step, crowded.step) == pytest.approx((1.2, 1.7))
    alone.begin_turn()
    crowded.record(0.1, waited=0)
    assert alone.step == crowded.step == 0.5


def test_after_a_dropped_guess_the_next_turn_does_not_crowd_the_device(monkeypatch):
    async def run():
        first = Bench()
        first.speak(1)
        [entry] = await first.waiting()
        later = time.monotonic() + 2
        monkeypatch.setattr("portavox.live.turn.time", SimpleNamespace(monotonic=lambda: later))
        entry.fail(DroppedError())
        assert await first.waiting() == []

        second = Bench(first.pace)
        second.speak(4, paused=True)
        assert await second.waiting() == []
        second.turn.end()
        await second.answer()
        await second.task
        assert second.heard == [(Priority.LIVE, 4)] and len(second.words) == 8

    asyncio.run(run())


@pytest.mark.parametrize(
    ("priority", "pace", "size"), [("PARTIAL", 0.05, 1), ("PARTIAL", 0.001, 4), ("LIVE", 0.05, 4)]
)
def test_guesses_share_a_batch_only_where_a_final_text_would_not_wait_long_behind_it(priority, pace, size):
    async def run():
        engine = Engine(SimpleNamespace(max_batch_size=16, max_batch_seconds=120))
        engine._device.recognizer = SimpleNamespace(
            max_batch_seconds=120, padded_seconds=lambda n: sum(n) / RATE
        )
        engine._enter(State.READY)
        engine._queue.record_pace(1000 * pace, 1000)
        for _ in range(4):
            engine.admit().submit(Job(np.zeros(5 * RATE, np.float32)), Priority[priority])
        assert engine._take_batch() and len(engine._batch) == size

    asyncio.run(run())
