"""The official client, with strict validation, against a real server that runs a tiny model."""

import io
import json
import math
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
import soundfile

import support
from support.recordings import ENCODINGS, RATE, with_ffmpeg, with_libsndfile
from support.server import serve, wait_until

CLIPS = support.clips()
CLIP = CLIPS[3]
WAV = with_libsndfile(CLIP["audio"])
SECONDS = len(CLIP["audio"]) / RATE
TEXT = CLIP["written"]
FORMATS = ["json", "text", "srt", "vtt", "verbose_json"]


@pytest.fixture(scope="module")
def server():
    with serve("--max-keywords", 3, "--max-keyword-length", 10, "--max-channels", 2) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    options = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", **options) as client:
        yield client


@pytest.fixture
def create(client):
    def create(audio=WAV, **options):
        return client.audio.transcriptions.create(
            file=("talk.mp3", audio, "text/plain"), model="any", **options
        )

    return create


def hiss(minutes):
    return with_libsndfile(np.random.default_rng(0).normal(0, 0.1, minutes * 60 * RATE), subtype="PCM_U8")


def test_json(create):
    reply = create()
    assert reply.text == TEXT
    assert reply.usage.seconds == pytest.approx(SECONDS, abs=1e-3)
    assert reply.logprobs is None
    assert not reply.model_extra


def test_text_and_subtitles(create):
    assert create(response_format="text") == TEXT + "\n"
    number, times, text = create(response_format="srt").strip().split("\n")
    assert (number, text) == ("1", TEXT)
    assert create(response_format="vtt") == f"WEBVTT\n\n{times.replace(',', '.')}\n{TEXT}\n\n"


def test_subtitles_take_a_line_length_and_a_line_count(create):
    srt = create(response_format="srt", extra_body={"max_line_length": 1, "max_line_count": 1})
    assert [cue.split("\n", 2)[2] for cue in srt.strip().split("\n\n")] == TEXT.split()


@pytest.mark.parametrize("channels", ["mix", "separate"])
@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_a_reply_that_is_sent_back_gives_the_same_subtitles(server, form, channels):
    speech = np.concatenate([np.pad(clip["audio"], (0, RATE)) for clip in CLIPS[:3]])
    audio = with_libsndfile(np.c_[speech, np.roll(speech, RATE) * (channels == "separate")])
    timed = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    saved = server.transcribe(audio, channels=channels, **timed).text.encode("utf-8-sig")
    fields = {"response_format": form, "max_line_length": 12}
    written = server.client.post("/v1/subtitles", files={"file": saved}, data=fields)
    direct = server.transcribe(audio, channels=channels, **fields)
    assert written.text == direct.text and written.text.count("-->") >= 3
    assert written.headers["content-type"] == direct.headers["content-type"]


@pytest.mark.parametrize("large", ["file", "word", "speaker", "escapes"])
def test_timed_words_have_a_limit(server, large):
    word = {"word": "a", "start": 0, "end": 1, large: "a" * (2 * 2**20 + 1)}
    if large == "escapes":
        word = {"word": "&<>" * (2 * 2**20 // len("&amp;&lt;&gt;") + 1), "start": 0, "end": 1}
    file = (
        b'{"words": []}'.ljust(8 * 2**20 + 1) if large == "file" else json.dumps({"words": [word]}).encode()
    )
    refusal = server.client.post("/v1/subtitles", files={"file": file})
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (413, "upload_too_large")


def test_verbose_json_with_no_granularity_has_segments(create):
    reply = create(response_format="verbose_json")
    assert [segment.text for segment in reply.segments] == [" " + TEXT]
    assert reply.words is None
    assert reply.duration == pytest.approx(SECONDS, abs=1e-3)


def test_every_number_follows_from_the_tokens(create):
    logprobs = create(include=["logprobs"]).logprobs
    assert "".join(token.token for token in logprobs).strip() == TEXT
    assert bytes(int(byte) for token in logprobs for byte in token.bytes).decode().strip() == TEXT

    reply = create(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    (segment,), words = reply.segments, reply.words
    assert [word.word for word in words] == TEXT.split()
    times = [time for word in words for time in (word.start, word.end)]
    assert [word.start for word in words] == sorted(word.start for word in words)
    assert 0 <= segment.start == times[0] < times[-1] == segment.end <= SECONDS
    assert len(segment.tokens) == len(logprobs)
    assert segment.avg_logprob == pytest.approx(np.mean([token.logprob for token in logprobs]))
    assert segment.compression_ratio == len(TEXT) / len(zlib.compress(TEXT.encode()))
    confidences = [word.confidence for word in words]
    spoken = [token.logprob for token in logprobs if token.token.strip()]
    assert min(confidences) == pytest.approx(math.exp(min(spoken)))
    assert segment.confidence == pytest.approx(np.mean(confidences))
    assert segment.no_speech_prob == math.prod(1 - confidence for confidence in confidences)


def test_the_stream(create):
    *deltas, done = create(
        with_libsndfile(np.c_[CLIP["audio"], CLIP["audio"]]), stream=True, include=["logprobs"]
    )
    assert {delta.type for delta in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done"
    assert "".join(delta.delta for delta in deltas) == done.text == TEXT
    assert len(done.logprobs) == sum(len(delta.logprobs) for delta in deltas) > 0


def test_a_verbose_stream_has_progress_and_timed_words_and_ends_with_the_plain_reply(create):
    audio = with_libsndfile(np.concatenate([np.pad(clip["audio"], (0, 12 * RATE)) for clip in CLIPS]))
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    *deltas, done = (event.to_dict() for event in create(audio, stream=True, **options))
    assert done | {"usage": 0} == create(audio, **options).to_dict() | {"usage": 0, "type": done["type"]}
    assert [word for delta in deltas for word in delta["words"]] == done["words"]
    progress = [delta["progress"] for delta in deltas]
    assert progress == sorted(progress) and 0 < progress[0] < 0.5 < progress[-1] <= 1


def test_a_stream_of_bad_audio_is_still_a_400(create):
    with pytest.raises(openai.BadRequestError, match="not audio"):
        create(b"not a recording", stream=True)


def test_an_error_late_in_a_stream_raises_in_the_client_and_is_logged(server, create):
    audio = np.r_[np.resize(support.clips()[0]["audio"], 420 * RATE), np.nan]
    with pytest.raises(openai.APIError, match="non-finite"):
        list(create(with_libsndfile(audio, subtype="FLOAT"), stream=True))
    logged = {"status": 200, "code": "non_finite_audio"}.items()
    wait_until(lambda: any(logged <= line.items() for line in server.records()), "the log line", timeout=60)


def test_keywords_and_a_prompt_are_written_as_given_and_what_is_skipped_is_a_warning(create):
    reply = create(keywords=["AT&T", "蜂", "Buy=sell"], prompt="We have BallOOns, or 蜂蜜.")
    assert reply.text == TEXT.replace("sell", "Buy").replace("balloons", "BallOOns") != TEXT
    [warning] = reply.warnings
    assert warning["code"] == "unspellable_keyword" and "'蜂'." in warning["message"]


def test_hints_that_the_model_cannot_use_are_accepted(create):
    hints = {"prompt": "Balloons.", "temperature": 0.7, "chunking_strategy": {"type": "server_vad"}}
    reply = create(response_format="verbose_json", language="en-GB", **hints)
    assert (reply.text, reply.language, reply.segments[0].temperature) == (TEXT, "en", 0)


@pytest.mark.parametrize(
    ("options", "param", "cause"),
    [
        ({"extra_body": {"speakers": "0"}}, "speakers", "'auto' or a number from 1"),
        ({"response_format": "srt", "stream": True}, "stream", "json or text"),
        ({"language": "not a language"}, "language", "ISO 639-1"),
        ({"extra_body": {"max_line_count": 0}}, "max_line_count", "greater than or equal to 1"),
        ({"temperature": 2}, "temperature", "less than or equal to 1"),
        ({"timestamp_granularities": ["letter"]}, "timestamp_granularities", "'word'"),
        ({"keywords": ["bee"] * 4}, "keywords", "limit is 3"),
        ({"keywords": ["b" * 11]}, "keywords", "limit is 10"),
        ({"audio": b""}, "file", "empty"),
        ({"audio": b"#EXTM3U\n#EXTINF:9,\nother.mp3\n"}, "file", "not audio"),
        ({"audio": with_ffmpeg(None, "mp4", None, video=True)}, "file", "no audio track"),
        ({"audio": with_libsndfile(np.full(99, np.inf), subtype="FLOAT")}, "file", "non-finite"),
        ({"audio": with_libsndfile(np.zeros((99, 3)))}, "file", "3 channels"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_the_cause(create, options, param, cause):
    with pytest.raises(openai.BadRequestError) as caught:
        create(**options)
    assert caught.value.param == param
    assert cause in caught.value.body["message"]
    assert caught.value.code


def test_options_belong_to_one_request(create):
    before = create(include=["logprobs"])
    create(keywords=["Bee", "yellow", "b" * 10], extra_body={"channels": "separate"})
    with pytest.raises(openai.BadRequestError):
        create(b"junk", keywords=["hollow"], response_format="srt")
    assert create(include=["logprobs"]) == before


@pytest.mark.parametrize(
    "audio", [np.zeros(0), CLIP["audio"][9000:9048], np.zeros(RATE), np.zeros(95 * RATE)]
)
def test_silence_and_a_few_milliseconds_give_empty_text(create, audio):
    json, text, srt, vtt, verbose = (create(with_libsndfile(audio), response_format=form) for form in FORMATS)
    assert (json.text, text, srt, vtt, verbose.segments) == ("", "\n", "", "WEBVTT\n\n", [])
    assert verbose.duration == len(audio) / RATE
    assert [event.text for event in create(with_libsndfile(audio), stream=True)] == [""]


def test_a_truncated_recording_gives_its_text_and_says_so(server, create):
    cut = with_libsndfile(np.r_[CLIP["audio"], np.zeros(RATE)])[: len(WAV)]
    reply = create(cut)
    assert reply.text == TEXT
    assert [warning["code"] for warning in reply.warnings] == ["truncated"]
    assert list(create(cut, stream=True))[-1].warnings == reply.warnings
    assert server.transcribe(cut, response_format="srt").headers["X-Portavox-Warnings"] == "truncated"


def test_a_short_clip_reads_the_same_beside_others(create):
    files = [clip["path"].read_bytes() for clip in CLIPS] * 2 + [hiss(1)]
    with ThreadPoolExecutor(len(files)) as pool:
        texts = [reply.text for reply in pool.map(create, files)]
    assert texts[:-1] == [clip["written"] for clip in CLIPS] * 2


def test_seven_minutes_are_counted_once_though_their_pieces_overlap(server, create):
    before = server.metric("portavox_audio_seconds_total")
    reply = create(hiss(7), response_format="verbose_json", timestamp_granularities=["word"])
    assert reply.duration == 420
    assert all(0 <= word.start <= word.end <= 420 for word in reply.words)
    assert server.metric("portavox_audio_seconds_total") - before == pytest.approx(420)


@pytest.fixture(scope="module")
def three_hours():
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(-9_000, 9_000, 3 * 3600 * 1_000, np.int16)
    soundfile.write(file, noise, 1_000, "PCM_U8", format="WAV")
    return file.getvalue()


@pytest.mark.parametrize("stream", ["true", "false"])
def test_a_long_file_starves_nobody_and_stops_when_its_client_leaves(server, create, three_hours, stream):
    def served():
        return server.metric("portavox_audio_seconds_total") - before

    before = server.metric("portavox_audio_seconds_total")
    url = httpx.URL(server.url)
    request = httpx.Request("POST", url, files={"file": three_hours}, data={"stream": stream})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(f"POST /v1/audio/transcriptions HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        wait_until(served, "the long file to start")
        assert create().text == TEXT
        assert server.client.get("/healthz").status_code == 200
        assert server.metric("portavox_queue_audio_seconds") < 300
    wait_until(lambda: not server.metric("portavox_requests_in_flight"), "the request to end")
    assert server.metric("portavox_queue_depth") == 0
    assert create().text == TEXT
    assert served() < 3 * 3600 / 2


def test_broken_files_are_never_a_500(server):
    chance = np.random.default_rng(0)
    for name, encode in ENCODINGS.items():
        data = np.frombuffer(encode(CLIP["audio"][:8_000]), np.uint8).copy()
        data[chance.integers(0, 200, 3)] = chance.integers(0, 256, 3)
        reply = server.transcribe(data.tobytes(), response_format="verbose_json")
        assert reply.status_code in (200, 400), name
        json.loads(reply.text, parse_constant=pytest.fail)
