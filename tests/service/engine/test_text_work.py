"""Long work on text stops with its request, and takes no thread that others need."""

import asyncio
import json
import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest

from portavox import pacing
from portavox.engine import Client, text_work
from portavox.engine.text_work import run_text_work
from portavox.formats.timed_words import read_timed_words
from portavox.pacing import Pacer, paced, run_paced
from portavox.transcript import Segment, Transcription
from portavox_models.results import Word
from portavox_models.text.word_alignment import match_in_steps
from support.server import PATIENCE


def ticket_of(name):
    return SimpleNamespace(client=Client(name), is_device_busy=False)


@pytest.fixture
def checks_at_once(monkeypatch):
    monkeypatch.setattr(pacing, "UNPACED_SECONDS", 0)
    monkeypatch.setattr(pacing, "WORK_SECONDS", 0)


def test_endless_work_delays_no_decoder_or_other_client_and_stops_when_abandoned():
    started, stopped, test_is_over = threading.Event(), threading.Event(), threading.Event()

    def endless():
        started.set()
        try:
            any(test_is_over.is_set() for _ in paced(count()))
        except CancelledError:
            stopped.set()

    async def scenario():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        greedy = ticket_of("greedy")
        requests = [asyncio.create_task(run_text_work(greedy, endless)) for _ in range(text_work.MAX_THREADS)]
        try:
            async with asyncio.timeout(PATIENCE):
                assert await asyncio.to_thread(started.wait, PATIENCE)
                assert await run_text_work(ticket_of("other"), len, "abc") == 3
            for request in requests:
                request.cancel()
            assert await asyncio.to_thread(stopped.wait, PATIENCE)
        finally:
            test_is_over.set()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "work",
    [
        lambda: read_timed_words(json.dumps({"words": [{"word": "a", "start": 0, "end": 1}]}).encode()),
        lambda: Transcription([Segment((Word("a " * 100, 0, 1, 1.0),))], 1).srt(),
        lambda: run_paced(match_in_steps(["one", "two"], ["one", "too"])),
    ],
    ids=["reading", "layout", "matching"],
)
def test_each_stage_can_be_cancelled(work, checks_at_once):
    pacer = Pacer(should_rest=lambda: False)
    assert pacer.run(work)
    pacer.is_cancelled = True
    with pytest.raises(CancelledError):
        pacer.run(work)


@pytest.mark.parametrize("is_busy", [True, False])
def test_work_rests_only_while_the_device_is_busy(is_busy, checks_at_once, monkeypatch):
    rests = []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=rests.append))
    assert Pacer(should_rest=lambda: is_busy).run(lambda: list(paced("abc"))) == ["a", "b", "c"]
    assert len(rests) == (3 if is_busy else 0)


def test_a_forked_child_does_not_use_its_parents_threads(monkeypatch):
    def thread_used():
        return asyncio.run(run_text_work(ticket_of("one"), threading.current_thread))

    thread_used()
    parents, child_pid = threading.enumerate(), os.getpid() + 1
    monkeypatch.setattr(text_work, "os", SimpleNamespace(getpid=lambda: child_pid))
    assert thread_used() not in parents
