"""Where turns end and what they are heard with: a real session, detector and engine, and a scripted model."""

import asyncio
import math
from contextlib import asynccontextmanager

import numpy as np
import pytest

from live.test_partials import spelled
from portavox.engine import Lane
from portavox.streaming.context import SETTLED, quiet_start
from portavox.streaming.endpointing import EndpointingOptions
from portavox.streaming.events import Committed, Final, SpeechStarted, SpeechStopped, Stable
from portavox.streaming.prefix import StablePrefix
from portavox.streaming.sentences import patience_ms, without_run_on
from portavox.streaming.session import Session
from portavox_models.results import Token, Word
from portavox_models.tasks import Transcribe
from support import clips
from support.fake_model import FakeModel, resolved_for, running_engine, synchronous, timed_words
from support.live import RATE, silence

VOICE = np.concatenate([clip["audio"] for clip in clips()], dtype=np.float32)
CLIP = clips()[4]["audio"]
SPOKEN = len(CLIP) / RATE


class Scripted(FakeModel):
    """Gives the words of `script` that lie in a clip. Each sample's lowest bits say when it was sent."""

    def __init__(self, script):
        super().__init__(script)
        self.starts = []  # of each clip, on the session's clock

    def words_in(self, times):
        first = {time: place * 0.01 for place, time in reversed(list(enumerate(times)))}
        places = ((word, first.get(round(100 * word.start)), round(100 * word.end)) for word in self.script)
        return [
            Word(word.word, start, start + word.end - word.start, word.confidence)
            for word, start, end in places
            if start is not None and end in first
        ]

    def transcribe(self, task):
        times = (task.waveform.view(np.int32)[::160] & 0xFFF).tolist()
        self.starts.append(times[0] / 100)
        return self.words_in(times)


class Talk:
    def __init__(self, model, engine):
        self.model, self.engine, self.ticket, self.events = model, engine, engine.admit(), []
        self.session = Session(self.ticket, resolved_for(engine), math.inf, self._note)

    async def say(self, *parts, step=0.25, paced=False):
        """As if the device took no time."""
        audio, size = np.concatenate(parts), round(step * RATE)
        times = (self.session.buffer.position + np.arange(len(audio), dtype=np.int32)) // 160
        audio = (audio.view(np.int32) & ~0xFFF | times).view(np.float32)
        for start in range(0, len(audio), size):
            await self.session.append(audio[start : start + size])
            await asyncio.sleep(step if paced else 0)
            while self.ticket.pending or len(asyncio.all_tasks()) > 4:  # a hearing is a task
                await asyncio.sleep(0.001)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def texts(self):
        await self.session.finish()
        return [spelled(final.words) for final in self.seen(Final)]

    async def _note(self, event):
        self.events.append(event)


@asynccontextmanager
async def talking(model, **detection):
    async with running_engine(model) as engine:
        talk = Talk(model, engine)
        talk.session.buffer.set_endpointing(EndpointingOptions(**detection) if detection else None)
        running = asyncio.create_task(talk.session.run())
        yield talk
        running.cancel()


@synchronous
async def test_the_text_is_ready_when_a_short_window_closes():
    async with talking(Scripted(timed_words("a b c d e.")), silence_duration_ms=200) as talk:
        await talk.say(CLIP)
        while not talk.seen(Committed):
            before = len(talk.model.clip_seconds)
            await talk.say(silence(0.04))
        assert await talk.texts() == ["a b c d e."]
        assert talk.model.clip_seconds[before - 1 :] == [talk.seen(Final)[0].seconds]


@pytest.mark.parametrize(("company", "is_early"), [(Lane.UPLOAD, True), (Lane.FINAL, False)])
@synchronous
async def test_a_busy_device_hears_a_turn_at_its_pause_unless_other_sessions_want_it(company, is_early):
    async with talking(Scripted(timed_words("a b c d e.")), silence_duration_ms=2_000) as talk:
        talk.session._pace.record(2, waited=2)
        await talk.engine.admit().submit(Transcribe(VOICE[:RATE]), company)
        await talk.say(CLIP, silence(1))
        assert not talk.seen(Committed) and len(talk.model.clip_seconds) == 1 + is_early
        assert await talk.texts() == ["a b c d e."]


@pytest.mark.parametrize(("level", "hearings"), [(0, 0), (0.3, 1)])
@synchronous
async def test_the_text_is_ready_for_a_commit_unless_a_sound_came_after_the_pause_began(level, hearings):
    async with talking(Scripted(timed_words("a b c d e."))) as talk:
        await talk.say(CLIP, silence(0.3), step=0.1, paced=True)
        before = len(talk.model.clip_seconds)
        await talk.say(level * np.sin(np.arange(RATE // 5, dtype=np.float32) / 6), paced=True)
        assert await talk.texts() == ["a b c d e."]
        assert len(talk.model.clip_seconds) - before == hearings


@pytest.mark.parametrize(("pause", "follows"), [(1, True), (4, False)])
@synchronous
async def test_a_turn_is_heard_with_the_end_of_a_recent_one_and_repeats_none_of_it(pause, follows):
    script = timed_words("ask not ask not ask") + timed_words(
        "ask what your country can", round(SPOKEN + pause, 1)
    )
    async with talking(Scripted(script), silence_duration_ms=500) as talk:
        await talk.say(CLIP, silence(pause))
        before = len(talk.model.starts)
        await talk.say(CLIP, silence(1))
        assert await talk.texts() == ["ask not ask not ask", "ask what your country can"]
        assert (talk.model.starts[before] < SPOKEN) == follows
        start = talk.seen(SpeechStarted)[1].time
        times = [start + word.start for word in talk.seen(Final)[1].words]
        assert times == pytest.approx([word.start for word in script[5:]], abs=0.03)


def test_a_turn_may_begin_with_the_word_that_ended_the_one_before():
    prefix = StablePrefix(Word("yes.", -0.5, -0.2, 1))
    assert spelled(prefix.new(timed_words("Yes please", 0.3))) == "Yes please"
    assert spelled(prefix.new(timed_words("yes yes please", -0.4))) == "yes please"


def test_a_word_that_was_imagined_at_the_end_of_a_turn_repeats_nothing_in_the_next():
    heard = [Word("The", -1, -0.8, 1), Word("departure", -0.8, 0.1, 1), Word("was", 0.3, 0.5, 1)]
    assert spelled(StablePrefix(Word("the", -0.1, 0, 1)).new(heard)) == "was"


@synchronous
async def test_hearings_stay_short_while_a_client_that_commits_sends_silence_between_its_turns():
    async with talking(Scripted(timed_words("a b c d e."))) as talk:
        await talk.say(CLIP)
        await talk.session.commit()
        await talk.say(silence(12), step=1)
        assert await talk.texts() == ["a b c d e.", ""]
        assert max(talk.model.clip_seconds) <= 8


@synchronous
async def test_a_long_turn_ends_at_a_sentence_and_the_next_goes_on_from_there():
    text = " ".join(f"W{n}." if n % 12 == 11 else f"W{n}" for n in range(48))
    async with talking(Scripted(timed_words(text)), silence_duration_ms=2_000) as talk:
        await talk.say(np.resize(VOICE, 24 * RATE))
        first, second = await talk.texts()
        assert first.endswith("W35.") and f"{first} {second}" == text
        assert (
            talk.seen(SpeechStopped)[0].time
            == talk.seen(SpeechStarted)[1].time
            == pytest.approx(17.95, abs=0.03)
        )
        for final in talk.seen(Final):
            deltas = [word for event in talk.seen(Stable) if event.turn == final.turn for word in event.words]
            assert deltas == final.words


@synchronous
async def test_a_voice_that_partials_skip_is_recovered_while_the_turn_goes_on():
    class Skipping(Scripted):
        def words_in(self, times):
            """Only a hearing that begins near them gives the words from 2 to 4 s."""
            return [word for word in super().words_in(times) if word.word != "lost" or times[0] > 100]

    text = " ".join("lost" if 4 <= n < 8 else f"w{n}" for n in range(26))
    async with talking(Skipping(timed_words(text))) as talk:
        await talk.say(np.resize(VOICE, 13 * RATE))
        early = spelled(word for event in talk.seen(Stable) for word in event.words)
        assert text.startswith(early) and "w16" in early
        assert await talk.texts() == [text]


@pytest.mark.parametrize(
    ("last", "pause", "turns", "step"),
    [("e.", 0.35, 2, 0.2), ("e.", 0.35, 2, 20), ("and", 3, 1, 0.2), ("and", 4.5, 2, 20)],
)
@synchronous
async def test_semantic_detection_goes_by_the_words_at_any_pace(last, pause, turns, step):
    script = timed_words(f"a b c d {last}") + timed_words("f g h i j.", round(SPOKEN + pause, 1))
    async with talking(Scripted(script), type="semantic_vad") as talk:
        await talk.say(CLIP, silence(pause), CLIP, silence(0.4), step=step)
        assert len(talk.seen(Committed)) == turns
        assert " ".join(await talk.texts()) == spelled(script)


@pytest.mark.parametrize(
    ("word", "chance", "punctuates", "eagerness", "wait"),
    [
        ("done.", 0.9, True, "auto", 200),
        ("done?»", 0.9, True, "high", 100),
        ("done.", 0.3, True, "auto", 1_000),
        ("the.", 0.9, True, "auto", 1_000),
        ("done", 0.9, True, "auto", 2_000),
        ("Mr.", 0.9, True, "auto", 2_000),
        ("done,", 0.9, True, "low", 8_000),
        ("so...", 0.9, True, "high", 2_000),
        ("done", 0.9, False, "auto", 500),
        ("Um", 0.9, False, "medium", 4_000),
    ],
)
def test_the_last_word_sets_the_wait(word, chance, punctuates, eagerness, wait):
    last = Word(word, 0, 1, chance, (Token(0, word[-1], 0, 1, math.log(chance)),))
    assert (
        patience_ms([last], EndpointingOptions(type="semantic_vad", eagerness=eagerness), punctuates) == wait
    )


def test_a_hearing_begins_between_words():
    audio = np.concatenate([VOICE[: 3 * RATE], silence(0.1), VOICE[: 4 * RATE]])
    assert 3 <= quiet_start(audio, SETTLED, round(5.2 * RATE)) / RATE <= 3.1
    assert quiet_start(audio, SETTLED, round(2.4 * RATE)) == 0


def test_guesses_that_run_on_after_the_speech_are_dropped_but_an_unsure_last_word_is_kept():
    said, guesses = timed_words("guidance, but", confidence=0.3), [Word(w, 1, 1, 0.3) for w in ("I'm", "not")]
    assert without_run_on(said + guesses) == said
    assert without_run_on(said + guesses[:1]) == said + guesses[:1]
    assert without_run_on(said[:1] + guesses[1:]) == said[:1]
    assert without_run_on(said) == said
