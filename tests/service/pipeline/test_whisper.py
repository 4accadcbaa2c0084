"""Requests for a model with Whisper's capabilities: languages, prompts, windows and its own faults."""

import numpy as np
import pytest

from portavox.engine import Lane
from portavox.pipeline.chunk_transcriber import ChunkTranscriber
from portavox.pipeline.chunking import WindowChunker
from portavox.pipeline.language.false_icelandic import QUIET_PEAK
from portavox.pipeline.repair import generative
from portavox.transcript import Span
from support.fake_model import (
    FakeModel,
    pretend_speed,
    resolved_for,
    running_engine,
    seconds_of,
    silent_task,
    synchronous,
)
from support.fake_whisper import SPEECH, FakeWhisper, spread, transcribe
from support.joining import RATE, hiss, join, music

RNG = np.random.default_rng(0)
SENTENCE = "The train will leave at seven."


@pytest.mark.parametrize(
    ("languages", "heard", "written", "warnings"),
    [
        ([], {"ja": 0.6, "ko": 0.4}, "ja", []),
        (["ko"], {"ja": 0.6, "ko": 0.4}, "ko", []),
        (["ko", "zh"], {"ja": 0.6, "zh": 0.3, "ko": 0.1}, "zh", []),
        (["ko"], {"ja": 0.999, "ko": 0.001}, "ko", ["other_language"]),
    ],
)
@synchronous
async def test_the_language_is_the_likeliest_of_those_sent(languages, heard, written, warnings):
    model = FakeWhisper(None, heard)
    async with running_engine(model) as engine:
        result = await transcribe(engine, languages=languages)
    assert (result.text, result.language, result.segments[0].language) == (written, written, written)
    assert [warning.code for warning in result.warnings] == warnings
    assert model.encoded == 1


@pytest.mark.parametrize(("last", "text"), [({"ko": 0.7, "ja": 0.3}, "ja ja"), ({"ko": 1.0}, "ja ko")])
@synchronous
async def test_only_an_unclear_chunk_follows_the_last_clear_one(last, text):
    async with running_engine(FakeWhisper(None, {"ja": 1.0}, last), repair=False) as engine:
        assert (await transcribe(engine, np.r_[SPEECH, np.zeros(26 * RATE), SPEECH])).text == text


@pytest.mark.parametrize(
    ("languages", "second", "written", "windows"),
    [
        ([], {"ko": 0.9, "is": 0.1}, "ko", 2),
        ([], {"is": 0.9, "ko": 0.1}, "is", 2),
        (["ko"], {"ko": 0.9, "is": 0.1}, "ko", 2),  # and no warning that the speech is Icelandic
        (["ja", "ko"], {"zh": 0.6, "ko": 0.4}, "ko", 2),
        (["is", "ko"], {"ko": 0.9, "is": 0.1}, "is", 1),
    ],
)
@synchronous
async def test_icelandic_is_believed_if_sent_or_heard_twice(languages, second, written, windows):
    model = FakeWhisper(None, {"is": 0.99, "ja": 0.01}, second)
    async with running_engine(model) as engine:
        result = await transcribe(engine, languages=languages)
    assert (result.text, result.language, result.warnings, model.encoded) == (written, written, (), windows)


@synchronous
async def test_the_second_attempt_has_the_voice_alone_and_keeps_its_times():
    model = FakeWhisper(None, {"is": 1.0}, {"ko": 1.0})
    async with running_engine(model) as engine:
        [word] = (await transcribe(engine, np.pad(SPEECH, 2 * RATE))).words
    assert (word.start, word.end) == pytest.approx((2.1, 4.95), abs=0.15)
    assert np.abs(model.tasks[1].waveform).max() == pytest.approx(QUIET_PEAK)


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        ("zh", "头 发 發 現"),
        ("zh-CN", "头 发 发 现"),
        ("zh_TW", "頭 髮 發 現"),  # the two 发 differ, which shows that the words are converted together
        ("zh-Hans-HK", "头 发 发 现"),
    ],
)
@synchronous
async def test_a_chinese_tag_chooses_the_script(tag, text):
    async with running_engine(FakeWhisper("头 发 發 現", {"zh": 1.0})) as engine:
        assert (await transcribe(engine, languages=[tag])).text == text


@synchronous
async def test_the_prompt_holds_the_keywords_that_fit():
    model = FakeWhisper()
    async with running_engine(model) as engine:
        result = await transcribe(engine, keywords=list("abcdefg"), prompt="Hello.")
    assert (model.tasks[0].prompt, model.tasks[0].keywords) == ("a b c d e Hello.", None)
    assert [warning.message for warning in result.warnings] == [
        "Only the first 5 of 7 keywords fit in the prompt of whisper."
    ]


@synchronous
async def test_a_translation_is_in_english():
    model = FakeWhisper(SENTENCE, {"fr": 1.0}, translation=True)
    async with running_engine(FakeModel(), model) as engine:
        result = await transcribe(engine, task="translate", languages=["fr"])
    assert (result.text, result.language) == (SENTENCE, "en")
    assert [(task.translate, task.language) for task in model.tasks] == [(True, "fr")]


@pytest.mark.parametrize("sound", [hiss, music])
@synchronous
async def test_a_confident_sentence_with_no_voice_is_dropped(sound):
    invented = spread("Thank you all so much for watching!", 3.1, 8)
    async with running_engine(FakeWhisper([*spread(SENTENCE, 0.2, 2.9), *invented])) as engine:
        assert (await transcribe(engine, np.r_[SPEECH, sound(5, -30, RNG)])).text == SENTENCE
        result = await transcribe(engine, sound(8, -30, RNG))
    assert (result.text, result.warnings) == ("", ())


@pytest.mark.parametrize(
    ("seconds", "confidence", "text"), [(0.3, 0.5, ""), (0.3, 0.9, "Thank you."), (2.5, 0.5, "Thank you.")]
)
@synchronous
async def test_a_burst_of_voice_bears_out_only_confident_words(monkeypatch, seconds, confidence, text):
    monkeypatch.setattr(generative, "find_voice", lambda *_: [Span(0.2, 0.2 + seconds)])
    model = FakeWhisper(spread("Thank you.", 0.2, 0.2 + seconds, confidence))
    async with running_engine(model) as engine:
        assert (await transcribe(engine)).text == text
    assert len(model.tasks) == 1


@synchronous
async def test_speech_after_an_early_end_is_transcribed_again():
    model = FakeWhisper(lambda task: spread(SENTENCE, 0.2, 2.9))
    async with running_engine(model) as engine:
        result = await transcribe(engine, np.tile(SPEECH, 3))
    assert (result.text, result.warnings) == (" ".join([SENTENCE] * 3), ())
    assert len(model.tasks) == 3


@synchronous
async def test_words_that_were_only_timed_wrongly_are_not_doubled():
    first = [*spread(SENTENCE, 8.2, 8.4), *spread("Be on time.", 8.4, 11)]
    model = FakeWhisper(lambda task: first if seconds_of(task) > 6 else spread(SENTENCE, 0.2, 2.9))
    async with running_engine(model) as engine:
        result = await transcribe(engine, np.r_[SPEECH, np.zeros(5 * RATE), SPEECH])
    assert (result.text, result.warnings) == (f"{SENTENCE} Be on time.", ())
    assert result.words[0].start < 1


@synchronous
async def test_speech_that_never_gets_words_is_reported():
    model = FakeWhisper(lambda task: spread(SENTENCE, 0.2, 2.9) if seconds_of(task) > 6 else [])
    async with running_engine(model) as engine:
        [warning] = (await transcribe(engine, np.tile(SPEECH, 2))).warnings
    assert (warning.code, round(warning.start), round(warning.end)) == ("missed_speech", 3, 6)
    assert len(model.tasks) == 2


@pytest.mark.parametrize("pauses", [True, False])
def test_chunks_fill_their_windows_and_never_exceed_them(pauses):
    waveform = join([SPEECH] * 30, np.random.default_rng(1))[0] if pauses else np.tile(SPEECH, 60)
    chunker = WindowChunker(30)
    chunks = [*chunker.feed(waveform), *chunker.finish()]
    windows = [chunk.span.seconds for chunk in chunks if not chunk.is_pause]
    assert max(windows) <= 30
    assert len(windows) <= len(waveform) / RATE / 21 + 1
    assert [chunk.span.start for chunk in chunks[1:]] == pytest.approx([c.next_start for c in chunks[:-1]])


def test_a_silent_end_costs_no_window():
    chunker = WindowChunker(30)
    chunks = [*chunker.feed(np.r_[SPEECH, hiss(40, -70, RNG)]), *chunker.finish()]
    assert [chunk.is_pause for chunk in chunks].count(False) == 1


@synchronous
async def test_a_short_clip_counts_as_a_window_in_the_queue_and_in_a_batch():
    model = FakeWhisper()
    async with running_engine(model, max_batch_seconds=60) as engine:
        ticket = engine.admit()
        results = [ticket.submit(silent_task(1), Lane.FINAL) for _ in range(5)]
        assert engine.scheduler.queued_seconds == 150
        await results[-1]
    assert list(map(len, model.batches)) == [2, 2, 1]


@pytest.mark.parametrize(("real_time_factor", "has_partials"), [(0, False), (0.1, False), (0.002, True)])
@synchronous
async def test_only_a_device_that_is_known_to_be_fast_gives_partials(real_time_factor, has_partials):
    async with running_engine(FakeWhisper(), FakeModel()) as engine:
        pretend_speed(engine, real_time_factor)
        assert ChunkTranscriber(engine.admit(), resolved_for(engine), ()).has_partials is has_partials
        assert engine.scheduler.real_time_factor_of("fake") == 0
