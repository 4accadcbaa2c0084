"""Which model gets a request, and which gets each stretch of its speech."""

import asyncio
import math

import numpy as np
import pytest

from portavox.engine import Engine, Lane
from portavox.errors import RequestError
from portavox.pipeline.chunk_transcriber import ChunkTranscriber
from portavox.pipeline.chunking import Chunk
from portavox.pipeline.routing.choice import resolve_routed
from portavox.pipeline.stages import create_stages
from portavox.request import TranscribeRequest
from portavox.server.model_names import particular_model
from portavox.settings import PipelineSettings
from portavox.streaming.events import Final, Stable
from portavox.streaming.session import Session
from portavox_models.errors import PortavoxError
from portavox_models.text.vocabulary import Vocabulary
from support.fake_model import FakeModel, running_engine, seconds_of, synchronous, until
from support.fake_whisper import SPEECH, FakeWhisper, spread, transcribe
from support.joining import RATE, music

ENGLISH = "The morning train will leave at seven."
NONSENSE = "Takushi deuchi hekaerinas wa itenki."


class English(FakeModel):
    vocabulary = Vocabulary(["▁"], lambda text: [0])


class Spanish(FakeModel):
    languages = ("es",)
    vocabulary = Vocabulary(["▁"], lambda text: [0])  # its own, since the word lists are cached by it


def writing(text, confidence):
    return English(lambda task: spread(text, 0, seconds_of(task), confidence), name="default")


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    ("fields", "model", "fallback"),
    [
        ({}, "default", "whisper"),
        ({"languages": ["en"]}, "default", None),
        ({"languages": ["Japanese"]}, "whisper", None),
        ({"languages": ["ja", "ko"]}, "whisper", None),
        ({"languages": ["en", "ja"]}, "default", "whisper"),
        ({"model": "default"}, "default", None),
        ({"model": "whisper", "languages": ["en"]}, "whisper", None),
        ({"task": "translate"}, "small", None),
        ({"task": "translate", "languages": ["en"]}, "small", None),
    ],
)
@synchronous
async def test_the_model_goes_by_name_task_and_language(fields, model, fallback):
    models = English(name="default"), FakeWhisper(), FakeWhisper(name="small", translation=True)
    async with running_engine(*models) as engine:
        resolved = resolve_routed(TranscribeRequest(**fields), engine.models, engine.settings)
    assert resolved.model.name == model
    assert (resolved.fallback and resolved.fallback.resolved.model.name) == fallback


@pytest.mark.parametrize(
    ("fields", "settings", "code", "message"),
    [
        ({"languages": ["ja"], "model": "default"}, {}, "unsupported_language", "name no other model"),
        ({"languages": ["ja"]}, {"routing": False}, "unsupported_language", "it knows en. "),
        ({"languages": ["zu"]}, {}, "unsupported_language", "it knows en, fr, is, ja, ko, zh.$"),
        ({"task": "translate"}, {}, "unsupported_task", "--extra-model openai/whisper-large-v3"),
        ({"task": "translate", "model": "whisper"}, {}, "unsupported_task", "whisper cannot translate"),
        ({"task": "translate", "model": "ensemble"}, {}, "unsupported_task", "ensemble cannot translate"),
    ],
)
@synchronous
async def test_a_refusal_says_what_would_help(fields, settings, code, message):
    async with running_engine(English(name="default"), English(), FakeWhisper(), **settings) as engine:
        with pytest.raises(RequestError, match=message) as refusal:
            await transcribe(engine, **fields)
    assert refusal.value.code == code


@synchronous
async def test_an_extra_model_that_names_no_languages_is_not_taken_to_know_them():
    unnamed = FakeModel(name="unnamed")  # as the English CTC Parakeet
    unnamed.languages = ()
    async with running_engine(English(name="default"), unnamed) as engine:
        with pytest.raises(RequestError, match="does not know the language 'ja'"):
            resolve_routed(TranscribeRequest(languages=["ja"]), engine.models, engine.settings)


@synchronous
async def test_whisper_takes_no_part_in_an_ensemble():
    async with running_engine(English(name="default"), FakeWhisper()) as engine:
        assert list(engine.models.choices) == ["default", "whisper"]
    async with running_engine(English(name="default"), FakeWhisper(), English()) as engine:
        assert [model.name for model in engine.models.find("ensemble").members] == ["default", "fake"]
    engine = Engine(PipelineSettings(model="ensemble", extra_model=["fake", "whisper"]))
    with pytest.raises(PortavoxError, match="whisper cannot take part"):
        await engine.load(English, FakeWhisper)


@synchronous
async def test_openais_names_are_no_particular_model():
    async with running_engine(English(name="default"), FakeWhisper()) as engine:
        named = [particular_model(engine.models, name) for name in ["", "any", "whisper-1", "default"]]
    assert named == [None, None, None, "default"]


@pytest.mark.parametrize(
    ("text", "confidence", "heard", "windows", "model"),
    [
        (ENGLISH, 0.95, {"ja": 1.0}, 0, "default"),
        (ENGLISH, 0.7, {"ja": 1.0}, 0, "default"),  # unsure, but of real words
        (NONSENSE, 0.7, {"ja": 1.0}, 1, "whisper"),
        (ENGLISH, 0.6, {"ja": 1.0}, 1, "whisper"),
        ("Very well.", 0.6, {"ja": 1.0}, 0, "default"),  # too few words for their mean to say much
        (ENGLISH, 0.4, {"en": 0.9, "ja": 0.1}, 1, "default"),
        (ENGLISH, 0.4, {"zh": 0.55, "en": 0.45}, 1, "default"),  # an accent
    ],
)
@synchronous
async def test_whisper_takes_only_suspect_speech_in_another_language(text, confidence, heard, windows, model):
    whisper = FakeWhisper(None, heard)
    async with running_engine(writing(text, confidence), whisper) as engine:
        result = await transcribe(engine)
    assert (len(whisper.tasks), [segment.model for segment in result.segments]) == (windows, [model])
    if model == "whisper":
        assert (result.text, result.language, result.warnings) == ("ja", "ja", ())
    else:
        assert result.text == text
        assert not any("--extra-model" in warning.message for warning in result.warnings)


@pytest.mark.parametrize(
    ("language", "confidence", "model"),
    [("ko", 0.3, "default"), ("ko", 0.6, "whisper"), ("is", 0.6, "default"), ("is", 0.8, "whisper")],
)
@synchronous
async def test_being_sure_of_the_language_is_not_enough(language, confidence, model):
    whisper = FakeWhisper(spread("Hvað farar innan?", 0, 3, confidence), {language: 0.98, "en": 0.02})
    async with running_engine(writing(NONSENSE, 0.7), whisper) as engine:
        assert [segment.model for segment in (await transcribe(engine)).segments] == [model]
    assert whisper.encoded == (2 if language == "is" else 1)


@pytest.mark.parametrize(
    ("second", "model"), [({"ko": 0.9, "en": 0.1}, "whisper"), ({"ko": 0.55, "en": 0.45}, "default")]
)
@synchronous
async def test_a_false_icelandic_is_routed_by_the_second_attempt(second, model):
    async with running_engine(writing(NONSENSE, 0.4), FakeWhisper(None, {"is": 1.0}, second)) as engine:
        assert [segment.model for segment in (await transcribe(engine)).segments] == [model]


@pytest.mark.parametrize(("word", "windows"), [("cuitante", 1), ("Cuitante", 0), ("ochenta", 0)])
@synchronous
async def test_one_made_up_word_is_suspect_in_spanish_until_whisper_has_heard_spanish(word, windows):
    words = [*spread("Se instala en la ciudad en los años", 0, 2.5), *spread(word, 2.5, 3, 0.5)]
    default, whisper = Spanish(words, name="default"), FakeWhisper(None, {"es": 1.0})
    async with running_engine(default, whisper) as engine:
        resolved = resolve_routed(TranscribeRequest(), engine.models, engine.settings)
        ticket = engine.admit()
        transcriber = ChunkTranscriber(ticket, resolved, create_stages(ticket, resolved))
        for _ in range(2):
            await transcriber.transcribe(Chunk(SPEECH, 0), Lane.FINAL)
    assert len(whisper.tasks) == windows


@synchronous
async def test_one_chunk_may_hold_both_models():
    words = [*spread(ENGLISH, 0, 3), *spread(NONSENSE, 3.2, 6, 0.4), *spread(ENGLISH, 6.3, 9.3)]
    async with running_engine(English(words, name="default"), FakeWhisper()) as engine:
        result = await transcribe(engine, np.tile(SPEECH, 3))
    assert [(each.model, each.language, round(each.start, 1)) for each in result.segments] == [
        ("default", "en", 0),
        ("whisper", "ja", 3),
        ("default", "en", 6.3),
    ]


@synchronous
async def test_speech_without_words_goes_to_whisper_and_music_does_not():
    whisper = FakeWhisper()
    async with running_engine(English(""), whisper) as engine:
        assert (await transcribe(engine, music(3, -25, np.random.default_rng(0)))).text == ""
        assert not whisper.tasks
        result = await transcribe(engine)
    assert (result.text, result.warnings) == ("ja", ())


@synchronous
async def test_a_clip_that_is_a_moment_longer_than_the_window_is_taken():
    async with running_engine(writing(NONSENSE, 0.4), FakeWhisper()) as engine:
        assert (await transcribe(engine, np.resize(SPEECH, round(30.2 * RATE)))).text == "ja"


@synchronous
async def test_an_idle_whisper_is_loaded_again_only_when_it_is_needed():
    default, whisper = writing(ENGLISH, 1), FakeWhisper()
    async with running_engine(default, whisper, unload_after=0) as engine:
        await until(lambda: not whisper.is_loaded)
        await transcribe(engine)
        assert whisper.reloads == 0
        default.script = writing(NONSENSE, 0.4).script
        assert (await transcribe(engine)).text == "ja"


@synchronous
async def test_too_many_keywords_for_whisper_matter_only_where_it_writes():
    default, keywords = writing(ENGLISH, 1), list("abcdefg")
    async with running_engine(default, FakeWhisper()) as engine:
        assert codes(await transcribe(engine, keywords=keywords)) == []
        default.script = writing(NONSENSE, 0.4).script
        assert codes(await transcribe(engine, keywords=keywords)) == ["unused_keywords"]


@synchronous
async def test_without_whisper_the_warning_says_how_to_add_it():
    async with running_engine(writing(NONSENSE, 0.4)) as engine:
        [warning] = (await transcribe(engine)).warnings
    assert warning.code == "low_confidence" and "--extra-model whisper" in warning.message


@synchronous
async def test_a_live_turn_sends_no_suspect_word_before_whisper_has_had_it():
    def first_words(task):  # every partial result agrees, so these would soon be stable
        return [word for word in spread(f"{NONSENSE} {NONSENSE}", 0, 6, 0.4) if word.end < seconds_of(task)]

    default, events = English(first_words, name="default"), []

    async def send(event):
        events.append(event)

    async with running_engine(default, FakeWhisper()) as engine:
        resolved = resolve_routed(TranscribeRequest(), engine.models, engine.settings)
        session = Session(engine.admit(), resolved, math.inf, send)
        running = asyncio.create_task(session.run())
        for block in np.array_split(np.tile(SPEECH[RATE // 5 : -RATE // 4], 2), 5):
            count = len(default.tasks)
            await session.append(block)
            await until(lambda count=count: len(default.tasks) > count)
            await asyncio.sleep(0.05)
        await session.finish()
        running.cancel()
    assert [word.word for event in events if isinstance(event, Stable) for word in event.words] == ["ja"]
    assert isinstance(events[-1], Final)
