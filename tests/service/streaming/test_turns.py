"""Endpointing, early finals and left context, with a real session, VAD and engine and a scripted model."""

import asyncio
import math
from contextlib import asynccontextmanager

import numpy as np
import pytest

from portavox.engine import Lane
from portavox.streaming.endpointing import EndpointingOptions
from portavox.streaming.events import Committed, Final, SpeechStarted, SpeechStopped, Stable
from portavox.streaming.left_context import WITHIN_TURN_START_SECONDS, quietest_start
from portavox.streaming.session import Session
from portavox_models.tasks import (
    Transcribe,
)
from support import clips
from support.fake_model import resolved_for, running_engine, synchronous, timed_words
from support.live import RATE, silence
from support.scripted_model import ScriptedModel, stamped

SPEECH = np.concatenate([clip["audio"] for clip in clips()], dtype=np.float32)
CLIP = clips()[4]["audio"]
CLIP_SECONDS = len(CLIP) / RATE


def text_of(words):
    return " ".join(word.word for word in words)


class Client:
    """Speaks into a session, and collects its events."""

    def __init__(self, model, engine):
        self.model = model
        self.engine = engine
        self.ticket = engine.admit()
        self.events = []
        self.session = Session(self.ticket, resolved_for(engine), math.inf, self._note)

    async def say(self, *parts, step=0.25, real_time=False):
        """Send audio in blocks of `step` seconds, and after each wait until the device has nothing to do."""
        audio = np.concatenate(parts)
        size = round(step * RATE)
        audio = stamped(audio, self.session.buffer.position)
        for start in range(0, len(audio), size):
            await self.session.append(audio[start : start + size])
            await asyncio.sleep(step if real_time else 0)
            # The test, the session and the engine have four tasks. Any other is a transcription.
            while self.ticket.pending or len(asyncio.all_tasks()) > 4:
                await asyncio.sleep(0.001)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def texts(self):
        await self.session.finish()
        return [text_of(final.words) for final in self.seen(Final)]

    async def _note(self, event):
        self.events.append(event)


@asynccontextmanager
async def connected(model, **endpointing):
    async with running_engine(model) as engine:
        client = Client(model, engine)
        client.session.buffer.set_endpointing(EndpointingOptions(**endpointing) if endpointing else None)
        running = asyncio.create_task(client.session.run())
        yield client
        running.cancel()


@synchronous
async def test_the_text_is_ready_when_a_short_window_closes():
    async with connected(ScriptedModel(timed_words("a b c d e.")), silence_duration_ms=200) as client:
        await client.say(CLIP)
        while not client.seen(Committed):
            before = len(client.model.clip_seconds)
            await client.say(silence(0.04))
        assert await client.texts() == ["a b c d e."]
        assert client.model.clip_seconds[before - 1 :] == [client.seen(Final)[0].seconds]


@pytest.mark.parametrize(("other_lane", "early_finals"), [(Lane.UPLOAD, 1), (Lane.FINAL, 0)])
@synchronous
async def test_a_busy_device_makes_an_early_final_unless_other_sessions_want_it(other_lane, early_finals):
    async with connected(ScriptedModel(timed_words("a b c d e.")), silence_duration_ms=2_000) as client:
        client.session.pacer.record(2, queue_seconds=2)
        await client.engine.admit().submit(Transcribe(SPEECH[:RATE]), other_lane)
        await client.say(CLIP, silence(1))
        assert not client.seen(Committed) and len(client.model.clip_seconds) == 1 + early_finals
        assert await client.texts() == ["a b c d e."]


@pytest.mark.parametrize(("level", "more_clips"), [(0, 0), (0.3, 1)])
@synchronous
async def test_the_text_is_ready_for_a_commit_unless_a_sound_came_after_the_pause_began(level, more_clips):
    async with connected(ScriptedModel(timed_words("a b c d e."))) as client:
        await client.say(CLIP, silence(0.3), step=0.1, real_time=True)
        before = len(client.model.clip_seconds)
        await client.say(level * np.sin(np.arange(RATE // 5, dtype=np.float32) / 6), real_time=True)
        assert await client.texts() == ["a b c d e."]
        assert len(client.model.clip_seconds) - before == more_clips


@pytest.mark.parametrize(("pause", "follows"), [(1, True), (4, False)])
@synchronous
async def test_a_turn_has_the_end_of_a_recent_one_as_context_and_repeats_none_of_it(pause, follows):
    script = timed_words("ask not ask not ask") + timed_words(
        "ask what your country can", round(CLIP_SECONDS + pause, 1)
    )
    async with connected(ScriptedModel(script), silence_duration_ms=500) as client:
        await client.say(CLIP, silence(pause))
        before = len(client.model.starts)
        await client.say(CLIP, silence(1))
        assert await client.texts() == ["ask not ask not ask", "ask what your country can"]
        assert (client.model.starts[before] < CLIP_SECONDS) == follows
        start = client.seen(SpeechStarted)[1].time
        times = [start + word.start for word in client.seen(Final)[1].words]
        assert times == pytest.approx([word.start for word in script[5:]], abs=0.03)


@synchronous
async def test_clips_stay_short_while_a_client_that_commits_sends_silence_between_its_turns():
    async with connected(ScriptedModel(timed_words("a b c d e."))) as client:
        await client.say(CLIP)
        await client.session.commit()
        await client.say(silence(12), step=1)
        assert await client.texts() == ["a b c d e.", ""]
        assert max(client.model.clip_seconds) <= 8


@synchronous
async def test_a_long_turn_ends_at_a_sentence_and_the_next_goes_on_from_there():
    text = " ".join(f"W{n}." if n % 12 == 11 else f"W{n}" for n in range(48))
    async with connected(ScriptedModel(timed_words(text)), silence_duration_ms=2_000) as client:
        await client.say(np.resize(SPEECH, 24 * RATE))
        first, second = await client.texts()
        assert first.endswith("W35.") and f"{first} {second}" == text
        assert (
            client.seen(SpeechStopped)[0].time
            == client.seen(SpeechStarted)[1].time
            == pytest.approx(17.95, abs=0.03)
        )
        for final in client.seen(Final):
            deltas = [
                word for event in client.seen(Stable) if event.turn == final.turn for word in event.words
            ]
            assert deltas == final.words


@synchronous
async def test_speech_that_partials_skip_is_repaired_while_the_turn_goes_on():
    class SkippingModel(ScriptedModel):
        def words_in(self, times):
            """Skip the words from 2 to 4 s, unless the clip starts near them."""
            return [word for word in super().words_in(times) if word.word != "lost" or times[0] > 100]

    text = " ".join("lost" if 4 <= n < 8 else f"w{n}" for n in range(26))
    async with connected(SkippingModel(timed_words(text))) as client:
        await client.say(np.resize(SPEECH, 13 * RATE))
        early = text_of(word for event in client.seen(Stable) for word in event.words)
        assert text.startswith(early) and "w16" in early
        assert await client.texts() == [text]


@pytest.mark.parametrize(
    ("last", "pause", "turns", "step"),
    [("e.", 0.35, 2, 0.2), ("e.", 0.35, 2, 20), ("and", 3, 1, 0.2), ("and", 4.5, 2, 20)],
)
@synchronous
async def test_semantic_endpointing_goes_by_the_words_at_any_pace(last, pause, turns, step):
    script = timed_words(f"a b c d {last}") + timed_words("f g h i j.", round(CLIP_SECONDS + pause, 1))
    async with connected(ScriptedModel(script), type="semantic_vad") as client:
        await client.say(CLIP, silence(pause), CLIP, silence(0.4), step=step)
        assert len(client.seen(Committed)) == turns
        assert " ".join(await client.texts()) == text_of(script)


def test_left_context_begins_between_words():
    audio = np.concatenate([SPEECH[: 3 * RATE], silence(0.1), SPEECH[: 4 * RATE]])
    assert 3 <= quietest_start(audio, WITHIN_TURN_START_SECONDS, round(5.2 * RATE)) / RATE <= 3.1
    assert quietest_start(audio, WITHIN_TURN_START_SECONDS, round(2.4 * RATE)) == 0
