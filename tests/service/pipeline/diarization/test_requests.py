"""Diarization through the official client. The tiny model's words are nonsense, but the voices are real."""

import base64
import json
from itertools import groupby

import numpy as np
import openai
import pytest

from portavox import Transcriber
from portavox.server.errors import as_api_error
from portavox_models import InputError
from portavox_models.errors import SpeakerModelError
from support import clips, read_audio
from support.recordings import RATE, with_libsndfile
from support.server import TINY, serve
from support.speaker_model import speaker_model

CLIP = clips()[3]
WAV = with_libsndfile(CLIP["audio"])


@pytest.fixture(scope="module")
def server():
    with serve("--speaker-model", speaker_model(), "--max-form-kb", 4) as server:
        yield server


@pytest.fixture(scope="module")
def create(server):
    options = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", **options) as client:
        yield lambda audio, **fields: client.audio.transcriptions.create(
            file=("call.wav", audio), model="any", **{"response_format": "diarized_json"} | fields
        )


@pytest.fixture(scope="module")
def voices(shared):
    """Return five clips of three seconds: two of a woman, two of a man, and one of someone else."""
    names = ["1998-15444-0000", "1998-15444-0001", "2033-164914-0000", "2033-164914-0001", "367-130732-0001"]
    return [without_pauses(read_audio(shared / f"speech/other/{name}.ogg"))[: 3 * RATE] for name in names]


@pytest.fixture(scope="module")
def call(voices):
    return with_libsndfile(np.concatenate([voices[0], voices[2]]))


def without_pauses(audio):
    """Cut out the pauses, into which the tiny model would write words too."""
    frames = audio[: len(audio) // 800 * 800].reshape(-1, 800)
    return frames[frames.std(1) > 0.002].ravel()


def data_url(audio):
    return "data:audio/wav;base64," + base64.b64encode(with_libsndfile(audio)).decode()


def speaker_turns(segments):
    return [speaker for speaker, _ in groupby(segment.speaker for segment in segments)]


def test_a_stream_has_the_plain_replys_segments(create, call):
    plain = create(call, chunking_strategy="auto")
    assert (plain.task, plain.duration, speaker_turns(plain.segments)) == ("transcribe", 6, ["A", "B"])
    assert next(each.start for each in plain.segments if each.speaker == "B") == pytest.approx(3, abs=0.7)
    *events, done = create(call, stream=True)
    deltas, segments = events[::2], events[1::2]
    assert [each.model_dump() for each in segments] == [each.model_dump() for each in plain.segments]
    assert [each.segment_id for each in deltas] == [each.id for each in segments]
    assert "".join(each.delta for each in deltas) == done.text == plain.text


def test_known_speakers_get_their_names_and_no_one_else_does(server, create, call, voices):
    references = [data_url(voices[4]), data_url(voices[3])]
    reply = create(call, known_speaker_names=["A", "Åke <b>"], known_speaker_references=references)
    assert speaker_turns(reply.segments) == ["B", "Åke <b>"]
    assert "Åke" not in server.logs()


@pytest.mark.parametrize(
    ("names", "references", "cause"),
    [
        (["a"], ["reference.wav"], "not a data URL"),
        (["a"], ["data:audio/wav;base64,!!"], "not a data URL"),
        (["a"], ["data:audio/wav;base64,AAAA"], "cannot be read"),
        (["a"], [data_url(CLIP["audio"][:RATE])], "2 to 10 s"),
        (["a"], [data_url(np.tile(CLIP["audio"], 6))], "2 to 10 s"),
        (["a"], [data_url(np.zeros(3 * RATE))], "no voice"),
        (["a", "b"], [""], "needs one reference"),
        (["a", "a"], ["x", "x"], "must differ"),
        (list("abcde"), list("abcde"), "limit is 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reference_is_a_400(create, names, references, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        create(WAV, known_speaker_names=names, known_speaker_references=references)
    assert caught.value.param.startswith("known_speaker_")


def test_every_format_has_labels(server):
    def reply(form, **fields):
        return server.transcribe(WAV, response_format=form, speakers="auto", **fields)

    assert reply("text").text == f"[Speaker A] {CLIP['written']}\n"
    assert " ".join(reply("srt").text.split()).endswith(f" [Speaker A] {CLIP['written']}")
    assert f"\n<v Speaker A>{CLIP['written']}\n" in reply("vtt").text
    assert [segment["speaker"] for segment in reply("json").json()["segments"]] == ["A"]
    words = reply("verbose_json", timestamp_granularities="word").json()["words"]
    assert {word["speaker"] for word in words} == {"A"}
    assert '"speaker":"A"' in reply("json", stream="true").text
    assert "speaker" not in server.transcribe(WAV, response_format="verbose_json").text


def test_segments_have_their_language_in_json_as_in_verbose_json(server, voices):
    known = {"known_speaker_names": "Åke", "known_speaker_references": data_url(voices[0])}
    [verbose] = server.transcribe(WAV, response_format="verbose_json").json()["segments"]
    assert verbose["language"] != "und"
    for fields in ({"speakers": "auto"}, known):
        [segment] = server.transcribe(WAV, **fields).json()["segments"]
        assert segment["language"] == verbose["language"]


def test_a_name_stays_text_in_subtitles(server):
    words = [{"word": "Hi", "start": n, "end": n + 1, "speaker": s} for n, s in enumerate(["A", "x\n\n<i>"])]
    files = {"file": json.dumps({"words": words})}
    vtt, srt = (
        server.client.post("/v1/subtitles", files=files, data={"response_format": form}).text
        for form in ("vtt", "srt")
    )
    assert "<v Speaker A>Hi\n" in vtt and "<v x &lt;i&gt;>Hi\n" in vtt
    assert "[x <\u2060i>] Hi\n" in srt


def test_each_channel_has_speakers_of_its_own(create, voices):
    stereo = np.stack([np.concatenate([voices[0], voices[2]]), np.concatenate([voices[1], voices[0]])], 1)
    segments = create(with_libsndfile(stereo), extra_body={"channels": "separate"}).segments
    left, right = (speaker_turns(each for each in segments if each.channel == side) for side in (0, 1))
    assert (len(left), len(right), len({*left, *right})) == (2, 1, 3)
    assert [each.start for each in segments] == sorted(each.start for each in segments)


def test_silence_has_no_speakers(create):
    assert create(with_libsndfile(np.zeros(RATE))).segments == []


def test_the_model_is_checked_and_counted(server, create):
    before = server.metric("portavox_speaker_seconds_total")
    create(WAV)
    assert 1 < server.metric("portavox_speaker_seconds_total") - before < 2
    [backend] = server.client.get("/v1/backends").json()["data"]
    assert [check["passed"] for check in backend["checks"] if check["operation"] == "speaker_model"] == [True]


def test_the_library_takes_a_number(call):
    with Transcriber(TINY, speaker_model=speaker_model()) as transcriber:
        assert {word.speaker for word in transcriber.transcribe(call, speakers=1).words} == {"A"}
        for wrong in (0, True, 2.5, "two", 27):
            with pytest.raises(InputError, match="`speakers` is"):
                transcriber.transcribe(call, speakers=wrong)


def test_without_weights_all_else_works(tmp_path):
    with Transcriber(TINY, speaker_model=str(tmp_path / "absent.pt")) as transcriber:
        with pytest.raises(SpeakerModelError, match="No such file") as caught:
            transcriber.transcribe(WAV, speakers="auto")
        assert transcriber.transcribe(WAV).text == CLIP["written"]
    error = as_api_error(caught.value)
    assert (error.status, error.code) == (503, "speaker_model_unavailable")
