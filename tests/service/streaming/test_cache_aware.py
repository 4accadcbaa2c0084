"""Live turns of a streaming model, with a real session, VAD and engine."""

import asyncio
import math
from contextlib import asynccontextmanager
from dataclasses import replace

import numpy as np
import pytest

from portavox.streaming.cache_aware import can_stream
from portavox.streaming.endpointing import EndpointingOptions
from portavox.streaming.events import Committed, Failed, Final, Stable
from portavox.streaming.session import Session
from portavox_models import Recognizer
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.streaming_conformer import ChunkLayout
from portavox_models.results import join_words
from portavox_models.stream import Stream
from portavox_models.tasks import StreamStep, StreamStepResult
from portavox_models.text.vocabulary import Vocabulary
from support import clips
from support.fake_model import FakeModel, resolved_for, running_engine, synchronous, until
from support.live import RATE, silence
from support.streams import MULTILINGUAL, tokens_of

AUDIO = [clip["audio"] for clip in clips()]
SPEECH = np.concatenate(AUDIO)
LAYOUT = ChunkLayout(7, 70, 1280, 160, 2560, 10_496)  # Nemotron's, at 560 ms


class ScriptedModel(FakeModel):
    """A streaming model that emits one word of its script every four frames of a stream."""

    def __init__(self, script):
        super().__init__()
        self.words = script.split()
        self.streams = 0

    @property
    def capabilities(self):
        return replace(super().capabilities, streaming=True)

    def open_stream(self, language):
        self.streams += 1
        return Stream(LAYOUT, Vocabulary([f"▁{word}" for word in self.words], list), "rnnt", language)

    def transcribe(self, task):
        end = min(task.first_frame + LAYOUT.frames, LAYOUT.total_frames(task.samples), 4 * len(self.words))
        frames = [frame for frame in range(task.first_frame, end) if frame % 4 == 0]
        starts = [frame - task.first_frame for frame in frames]
        ids, ends = [frame // 4 for frame in frames], [start + 1 for start in starts]
        return StreamStepResult(Hypothesis(ids, starts, ends, [0.0] * len(ids)), None)


class Client:
    def __init__(self, engine, endpointing=None, **fields):
        self.ticket = engine.admit()
        self.events = []
        self.session = Session(self.ticket, resolved_for(engine, **fields), math.inf, self._note)
        self.session.buffer.set_endpointing(endpointing)

    async def say(self, audio, seconds=0.25):
        """Send audio in blocks, and after each wait until the device has nothing to do."""
        for start in range(0, len(audio), round(seconds * RATE)):
            await self.session.append(audio[start : start + round(seconds * RATE)])
            while True:
                for _ in range(10):
                    await asyncio.sleep(0)
                if not (pending := self.ticket.pending):
                    break
                await asyncio.wait(pending)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def finals(self):
        await self.session.finish()
        return self.seen(Final)

    async def _note(self, event):
        self.events.append(event)


@asynccontextmanager
async def connected(engine, endpointing=None, **fields):
    client = Client(engine, endpointing, **fields)
    running = asyncio.create_task(client.session.run())
    yield client
    running.cancel()


@pytest.fixture(scope="module")
def nemotron():
    recognizer = Recognizer.load(MULTILINGUAL, device="cpu", precision="fp32")
    recognizer.release = lambda: None  # as `running_engine` expects of a fake model
    return recognizer


@synchronous
async def test_sessions_share_batches_and_get_the_tokens_of_whole_clips_though_batches_fail(
    nemotron, monkeypatch
):
    languages, batches = ["de", "en", "auto"], []
    expected = [nemotron.transcribe([AUDIO[5]], language=code)[0] for code in ("de", "en", None)]
    prepare, finish = nemotron.runner.prepare, nemotron.runner.finish

    def lose_shared_results(outputs):
        if len(outputs) > 1:
            raise RuntimeError("a fault")
        return finish(outputs)

    monkeypatch.setattr(nemotron.runner, "prepare", lambda tasks: batches.append(tasks) or prepare(tasks))
    monkeypatch.setattr(nemotron.runner, "finish", lose_shared_results)

    async def converse(language):
        async with connected(engine, languages=(language,)) as client:
            await client.say(AUDIO[5], seconds=0.7)
            return await client.finals()

    async with running_engine(nemotron) as engine:
        finals = await asyncio.gather(*map(converse, languages))
    assert [tokens_of(final.words) for [final] in finals] == [tokens_of(each.words) for each in expected]
    assert max(map(len, batches)) == 3
    assert {type(task) for batch in batches for task in batch} == {StreamStep}


@synchronous
async def test_every_word_but_the_last_is_stable_once_its_chunk_has_come():
    model = ScriptedModel("a b c d e f g h")
    async with running_engine(model) as engine, connected(engine) as client:
        await client.say(SPEECH[: round(1.1 * RATE)])
        assert join_words(word for event in client.seen(Stable) for word in event.words) == "a b c"
        assert join_words(client.session.buffer.turn.unstable_words) == "d"
        await client.say(silence(0.3))
        assert [join_words(final.words) for final in await client.finals()] == ["a b c d e"]
    assert [task.first_frame for task in model.tasks] == [0, 7, 14]


@pytest.mark.parametrize("kind", ["server_vad", "semantic_vad"])
@synchronous
async def test_the_text_is_ready_when_the_turn_ends(kind):
    model = ScriptedModel("a b c d e f g h.")
    async with running_engine(model) as engine, connected(engine, EndpointingOptions(type=kind)) as client:
        await client.say(AUDIO[4])
        while not client.seen(Committed):
            steps = len(model.tasks)
            await client.say(silence(0.04))
        assert [join_words(final.words) for final in client.seen(Final)] == ["a b c d e f g h."]
        assert kind == "semantic_vad" or len(model.tasks) == steps


@synchronous
async def test_a_long_turn_ends_with_its_sentence_and_the_next_goes_on_with_its_stream():
    script = [f"w{number}" for number in range(60)]
    script[49:51] = "end.", "Next"
    model = ScriptedModel(" ".join(script))
    async with running_engine(model) as engine, connected(engine, EndpointingOptions()) as client:
        await client.say(np.tile(SPEECH, 2)[: 20 * RATE], seconds=1)
        first, second = await client.finals()
    assert [word.word for word in (*first.words, *second.words)] == script
    assert (first.words[-1].word, model.streams) == ("end.", 1)
    assert first.seconds + second.words[0].start == pytest.approx(50 * 0.32)


@synchronous
async def test_the_word_that_ends_a_long_turn_is_shown_at_once_in_the_next():
    model = ScriptedModel("word " * 49 + "end. Next")
    async with running_engine(model) as engine, connected(engine, EndpointingOptions()) as client:
        await client.say(np.tile(SPEECH, 2)[: 15 * RATE], seconds=1)
        for block in np.split(np.tile(SPEECH, 2)[15 * RATE : 18 * RATE], 30):
            if not client.seen(Committed):
                await client.say(block)
        assert len(client.seen(Committed)) == 1
        assert join_words(client.session.buffer.turn.unstable_words) == "Next"


@synchronous
async def test_a_voice_that_gets_no_words_is_reported_and_silence_is_not():
    async with running_engine(ScriptedModel("")) as engine, connected(engine) as client:
        for audio in np.concatenate([silence(31), AUDIO[5], silence(7)]), silence(1):
            await client.say(audio, seconds=10)
            await client.session.commit()
        voiced, silent = await client.finals()
    [warning] = voiced.warnings
    assert (warning.code, silent.warnings) == ("missed_speech", ())
    assert (warning.start, warning.end) == pytest.approx((31, 31 + len(AUDIO[5]) / RATE), abs=0.5)


@synchronous
async def test_a_failed_turn_drops_its_audio_and_the_session_goes_on():
    model = ScriptedModel("a b")
    async with running_engine(model) as engine, connected(engine) as client:
        model.fail(RuntimeError("a fault"))
        await client.say(SPEECH[: 3 * RATE])
        turn = client.session.buffer.turn
        assert (turn.backlog_seconds, await turn.words_at_pause()) == (0, ())
        await client.session.commit()
        await until(lambda: client.seen(Failed))
        model.recover()
        await client.say(AUDIO[0])
        assert [join_words(final.words) for final in await client.finals()] == ["a b"]


@synchronous
async def test_audio_that_waits_for_the_device_is_backlog_and_clearing_it_ends_the_steps():
    model = ScriptedModel("a b")
    async with running_engine(model) as engine, connected(engine) as client:
        model.hold()
        await client.session.append(SPEECH[: 9 * RATE])
        await until(lambda: model.batches)
        assert client.session.buffer.turn.backlog_seconds == 8
        client.session.buffer.clear()
        model.release()
        assert (await client.finals(), len(model.tasks)) == ([], 1)


@synchronous
async def test_keywords_and_traditional_chinese_fall_back_to_redecoding():
    model = ScriptedModel("a")
    model.languages = ("en", "zh")
    async with running_engine(model) as engine:
        assert can_stream(resolved_for(engine)) and can_stream(resolved_for(engine, languages=("zh-CN",)))
        assert not can_stream(resolved_for(engine, keywords=("Portavox",)))
        assert not can_stream(resolved_for(engine, languages=("zh-TW",)))
