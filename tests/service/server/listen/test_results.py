"""Interim and final results, with a real session, VAD and engine, and a scripted model."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pytest
from starlette.datastructures import QueryParams

from portavox.errors import RequestError
from portavox.server.listen.listener import Listener
from portavox.server.listen.options import ListenOptions
from portavox.server.service import Service
from portavox.settings import Settings
from support import clips
from support.fake_model import FakeModel, synchronous, timed_words
from support.listen import FINALIZE, results, text_of, words_of
from support.live import RATE, silence
from support.scripted_model import ScriptedModel, stamped

CLIP = clips()[4]["audio"]
CLIP_SECONDS = len(CLIP) / RATE
SPEECH = np.concatenate([clip["audio"] for clip in clips() * 2], dtype=np.float32)
LONG_PAUSES = {"endpointing": 2_000}  # so that all of SPEECH is one turn
STEP_SECONDS = 0.1


class Call:
    """Speaks to a listener, and notes in each message how much audio had been sent `at` its arrival."""

    def __init__(self, ticket):
        self.ticket = ticket
        self.messages = []
        self.position = 0

    async def note(self, message):
        self.messages.append(message | {"at": self.position / RATE})

    async def say(self, *channels):
        """Send audio in small blocks, and after each wait until the device has nothing to do."""
        frames = np.stack([stamped(audio, self.position) for audio in channels], axis=1)
        size = round(STEP_SECONDS * RATE)
        for start in range(0, len(frames), size):
            self.position += len(frames[start : start + size])
            await self.listener.receive({"bytes": frames[start : start + size].tobytes()})
            await self.settle()

    async def settle(self):
        def is_transcribing():
            return any(
                "Speculation" in repr(task) or "run_stages" in repr(task) for task in asyncio.all_tasks()
            )

        for _ in range(3):
            await asyncio.sleep(0)
            while self.ticket.pending or is_transcribing():
                await asyncio.sleep(0.001)


@asynccontextmanager
async def calling(model, flags=None, **query):
    service = Service(Settings(model=model.name, repair=False, **flags or {}))
    await service.load(lambda: model)
    query = {"encoding": "linear32", "sample_rate": RATE, "interim_results": "true"} | query
    options = ListenOptions.parse(QueryParams(urlencode(query, doseq=True)))
    with service.admit_session("", "default") as ticket:
        resolved = await options.resolve(ticket, service)
        call = Call(ticket)
        context = SimpleNamespace(id="id", tenant="default")
        call.listener = Listener(context, ticket, resolved, service, options, call.note)
        running = [asyncio.create_task(work) for work in (service.engine.run(), call.listener.run())]
        async with asyncio.timeout(60):
            yield call
            running.append(asyncio.create_task(call.listener.finish()))
            [done], _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        for task in running:
            task.cancel()
        done.result()


async def said(text, **query):
    """Return the messages for one turn of these words, two a second."""
    words = timed_words(text, shift=0.3)
    async with calling(ScriptedModel(words), **LONG_PAUSES | query) as call:
        await call.say(SPEECH[: round((words[-1].end + 0.3) * RATE)])
    return call.messages


@synchronous
async def test_each_word_shows_at_the_next_partial_and_is_final_exactly_once():
    script = timed_words(" ".join(f"w{n}" for n in range(22)), shift=1.3)
    async with calling(ScriptedModel(script), **LONG_PAUSES) as call:
        await call.say(np.concatenate([silence(1), SPEECH[: 13 * RATE]]))
    finals = results(call.messages)
    assert [(word["word"], word["start"], word["end"]) for word in words_of(*finals)] == [
        (word.word, pytest.approx(word.start, abs=0.02), pytest.approx(word.end, abs=0.02)) for word in script
    ]
    assert len(finals) > 1 and [each["speech_final"] for each in finals[:-1]] == [False] * (len(finals) - 1)
    assert finals[-1]["speech_final"]
    final_words, shown_at = [], {}
    for result in call.messages[:-1]:
        shown = [*final_words, *(word["word"] for word in words_of(result))]
        assert shown == [word.word for word in script[: len(shown)]]
        shown_at = dict.fromkeys(shown, result["at"]) | shown_at
        final_words = shown if result["is_final"] else final_words
    assert np.median([shown_at[word.word] - word.end for word in script]) <= 0.5


@synchronous
async def test_an_interim_word_can_be_taken_back():
    model = FakeModel(lambda task: "I scream" if len(task.waveform) < 0.7 * RATE else "ice cream please")
    async with calling(model) as call:
        await call.say(CLIP)
    assert [text_of(each) for each in results(call.messages, is_final=False)] == [
        "I scream",
        "ice cream please",
    ]
    assert text_of(*results(call.messages)) == "ice cream please"


@synchronous
async def test_the_last_word_shows_during_a_pause_that_has_not_ended_the_turn():
    model = FakeModel("one")
    async with calling(model, **LONG_PAUSES) as call:
        await call.say(CLIP[: 2 * RATE])
        model.script = "one two"
        await call.say(silence(1))
        assert text_of(call.messages[-1]) == "one two" and not results(call.messages)


@synchronous
async def test_without_options_only_final_results_and_metadata_are_sent():
    messages = await said("a b c", interim_results="false")
    assert [(each["type"], each.get("is_final")) for each in messages] == [
        ("Results", True),
        ("Metadata", None),
    ]


@synchronous
async def test_speech_started_and_utterance_end_frame_each_utterance():
    second = CLIP_SECONDS + 3
    model = ScriptedModel(timed_words("a b c d.", 0.4) + timed_words("e f g h.", second + 0.4))
    async with calling(model, interim_results="false", vad_events="true", utterance_end_ms=1_500) as call:
        await call.say(np.concatenate([CLIP, silence(3)] * 2))
    assert [each["type"] for each in call.messages[:-1]] == ["SpeechStarted", "Results", "UtteranceEnd"] * 2
    started, result, ended = call.messages[3:6]
    assert started["timestamp"] == result["start"] == pytest.approx(second, abs=0.4)
    assert ended["last_word_end"] == pytest.approx(second + 2.3, abs=0.02) and ended["channel"] == [0, 1]
    assert 1.5 <= ended["at"] - ended["last_word_end"] <= 1.5 + 2 * STEP_SECONDS


@synchronous
async def test_a_long_turn_that_is_split_is_one_utterance():
    text = " ".join(f"W{n} x{n} y{n}." for n in range(13))
    messages = await said(text, vad_events="true")
    assert text_of(*results(messages)) == text
    assert sum(each["speech_final"] for each in results(messages)) == 1
    assert sum(each["type"] == "SpeechStarted" for each in messages) == 1


@synchronous
async def test_every_finalize_is_answered_once():
    async with calling(ScriptedModel(timed_words("a b c d", 0.3)), interim_results="false") as call:
        for audio in silence(0), CLIP, silence(1):
            await call.say(audio)
            await call.listener.receive({"text": FINALIZE})
            await call.settle()
    finals = [(text_of(each), each["from_finalize"]) for each in results(call.messages)]
    assert finals == [("", True), ("a b c d", True), ("", True)]


@synchronous
async def test_a_finalize_is_answered_before_any_audio_and_while_another_waits():
    query = {"interim_results": "false", "channels": 2, "multichannel": "true"}
    async with calling(FakeModel("a b"), **query) as call:
        await call.listener.receive({"text": FINALIZE})
        await call.say(CLIP[: 2 * RATE], CLIP[: 2 * RATE])
        for _ in range(2):
            await call.listener.receive({"text": FINALIZE})
    for channel in 0, 1:
        finals = [(text_of(each), each["from_finalize"]) for each in results(call.messages, channel=channel)]
        assert finals == [("", True), ("a b", True), ("", True)]


@pytest.mark.parametrize(
    ("query", "written"),
    [
        ({}, "Um, twenty five Sequel books."),
        ({"smart_format": "true", "numerals": "false"}, "Um, 25 Sequel books."),
        ({"numerals": "true", "filler_words": "false", "replace": "sequel:SQL"}, "25 SQL books."),
        ({"punctuate": "false", "replace[]": "twenty five=0:25"}, "um 0:25 sequel books"),
    ],
)
@synchronous
async def test_formatting_applies_to_interim_and_final_results(query, written):
    async with calling(FakeModel("Um, twenty five Sequel books."), **query) as call:
        await call.say(CLIP)
    assert text_of(*results(call.messages)) == written
    assert {text_of(each) for each in results(call.messages, is_final=False)} == {written}


@pytest.mark.parametrize("forced", [False, True], ids=["asked", "forced"])
@pytest.mark.parametrize(
    ("secret", "kind"),
    [("four five three two 1122 3344 5566", "card"), ("john smith at example dot com", "email")],
)
@synchronous
async def test_no_interim_result_holds_part_of_a_secret(secret, kind, forced):
    redaction = {"flags": {"redact": [kind]}, "redact": "false"} if forced else {"redact": kind}
    messages = await said(f"Good morning everyone. My {kind} is {secret}. Thanks a lot.", **redaction)
    assert (
        text_of(*results(messages)) == f"Good morning everyone. My {kind} is [{kind.upper()}]. Thanks a lot."
    )
    interim = results(messages, is_final=False)
    assert text_of(interim[0]).startswith("Good")
    shown = {word["word"] for word in words_of(*interim)}
    assert shown.isdisjoint(secret.split())
    [redacted] = results(messages)[-1]["redactions"]
    assert (redacted["kind"], redacted["start"]) == (kind, pytest.approx(3.3, abs=0.02))


@synchronous
async def test_a_card_that_a_partial_takes_for_a_price_is_not_shown():
    guess = "It is $45.32 and then some more of the same thing as before"
    model = FakeModel(lambda task: guess if len(task.waveform) < 1.5 * RATE else "It is 4532 1122 3344 5566.")
    async with calling(model, redact="pci") as call:
        await call.say(CLIP)
    assert text_of(*results(call.messages)) == "It is [CARD]."
    assert {text_of(each) for each in results(call.messages, is_final=False)} == {"It is"}


@synchronous
async def test_speech_that_cannot_be_redacted_is_not_shown():
    with pytest.raises(RequestError, match="cannot be redacted"):
        async with calling(FakeModel("Numret är fyra fem tre två ett ett två två."), redact="pci") as call:
            await call.say(CLIP[: 2 * RATE])
    assert {word["word"] for word in words_of(*call.messages)} <= {"numret", "är"}


@synchronous
async def test_channels_are_apart_and_a_question_on_one_gets_the_answer_on_the_other_redacted():
    answer_start = CLIP_SECONDS + 1
    script = timed_words("And the security code?", 0.3) + timed_words("It is 737.", answer_start + 0.3)
    async with calling(ScriptedModel(script), channels=2, multichannel="true", redact="pci") as call:
        await call.say(np.concatenate([CLIP, silence(1)]), silence(answer_start))
        await call.say(silence(CLIP_SECONDS), CLIP)
    assert text_of(*results(call.messages, channel=0)) == "And the security code?"
    assert text_of(*results(call.messages, channel=1)) == "It is [CARD]."
    assert not any("737" in text_of(each) for each in call.messages[:-1])
    metadata = call.messages[-1]
    assert (metadata["channels"], metadata["duration"]) == (
        2,
        pytest.approx(answer_start + CLIP_SECONDS, abs=0.01),
    )
