"""/v1/listen on a real server: encodings, channels, speakers, refusals and errors."""

import hashlib
import json
from itertools import groupby
from socket import SHUT_RDWR

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from support import clips, read_audio
from support.listen import CLOSE, PCM16K, listening, results, text_of, transcribe, until_closed, words_of
from support.live import RATE, pcm, silence
from support.recordings import with_ffmpeg, with_libsndfile
from support.server import PATIENCE, wait_until

CLIP, OTHER = clips()[4], clips()[2]
AUDIO = CLIP["audio"]


def beginning(clip):
    """Return a clip's first three words. The tiny model garbles the last ones if silence follows."""
    return " ".join(clip["written"].split()[:3])


@pytest.mark.parametrize(
    ("data", "query"),
    [
        (pcm(AUDIO, 44_100), {"encoding": "linear16", "sample_rate": 44_100, "model": "nova-3"}),
        (with_libsndfile(AUDIO, "RAW", "ULAW"), {"encoding": "mulaw", "sample_rate": RATE}),
        (with_ffmpeg(AUDIO, "webm", "libopus", 48_000, bit_rate=128_000, live="1"), {}),
        (with_ffmpeg(AUDIO, "ogg", "libopus", 48_000, bit_rate=128_000), {"encoding": "opus"}),
    ],
    ids=["pcm", "mulaw", "webm", "ogg"],
)
def test_each_encoding_gives_the_text_and_the_closing_metadata(server, data, query):
    messages = transcribe(server, data, query)
    assert text_of(*results(messages)) == CLIP["written"]
    assert messages[-1]["sha256"] == hashlib.sha256(data).hexdigest()
    assert messages[-1]["duration"] == pytest.approx(len(AUDIO) / RATE, abs=0.03)


def test_a_message_of_any_size_is_taken_and_an_empty_one_ends_the_stream(server):
    with listening(server) as socket:
        socket.send('{"type": "KeepAlive"}')
        socket.send([pcm(AUDIO) + pcm(silence(10)), b""])  # which ends with an empty fragment
        socket.send(pcm(silence(1)))
        socket.send(b"")
        messages = until_closed(socket)
    assert text_of(*results(messages)).startswith(beginning(CLIP))
    assert messages[-1]["duration"] == pytest.approx(len(AUDIO) / RATE + 11, abs=0.01)


def test_a_long_silence_is_not_decoded_to_its_end_once_the_client_has_left(server):
    def logged():
        return next((each for each in server.records() if each.get("request_id") == "left-silence"), None)

    with listening(server, {}, additional_headers={"X-Request-ID": "left-silence"}) as socket:
        socket.send(with_libsndfile(silence(900), "FLAC"))
        assert text_of(json.loads(socket.recv(PATIENCE))) == ""
        socket.socket.shutdown(SHUT_RDWR)
    assert wait_until(logged)["audio_seconds"] < 800


def test_a_container_tells_its_channels(server):
    stereo = np.stack([np.pad(each["audio"], (0, 6 * RATE))[: 6 * RATE] for each in (CLIP, OTHER)], axis=1)
    messages = transcribe(server, with_libsndfile(stereo), {"multichannel": "true"})
    assert text_of(*results(messages, channel=0)).startswith(beginning(CLIP))
    assert text_of(*results(messages, channel=1)).startswith(beginning(OTHER))
    assert results(messages, channel=1)[0]["channel_index"] == [1, 2]


def test_speakers_keep_their_numbers_from_turn_to_turn(server, shared):
    names = ["1998-15444-0000", "2033-164914-0000", "1998-15444-0001", "2033-164914-0001"]
    turns = [read_audio(shared / f"speech/other/{name}.ogg")[: 3 * RATE] for name in names]
    audio = np.concatenate([part for turn in turns for part in (turn, silence(1))])
    finals = results(transcribe(server, pcm(audio), PCM16K | {"diarize": "true"}))
    assert [speaker for speaker, _ in groupby(word["speaker"] for word in words_of(*finals))] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("query", "code", "param"),
    [
        ({"redact": ["pci", "pii"]}, "unsupported_option", "redact"),
        ({"redact_pii": "true"}, "unsupported_option", "redact_pii"),
        ({"profanity_filter": "true"}, "unsupported_option", "profanity_filter"),
        ({"callback": "https://app.example"}, "unsupported_option", "callback"),
        ({"search": "word"}, "unsupported_option", "search"),
        ({"keywords": "word:-2"}, "unsupported_option", "keywords"),
        ({"encoding": "g729"}, "unsupported_option", "encoding"),
        ({"sample_rate": ""}, "missing_required_parameter", "sample_rate"),
        ({"sample_rate": 0}, "unsupported_sample_rate", "sample_rate"),
        ({"channels": 9, "multichannel": "true"}, "too_many_channels", "channels"),
        ({"endpointing": "-1"}, "invalid_value", "endpointing"),
        ({"diarize": "perhaps"}, "invalid_value", "diarize"),
        ({"replace": "a=b"}, "invalid_value", "replace"),
        ({"keyterm": "x" * 1000}, "keyword_too_long", "keywords"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(server, query, code, param):
    with pytest.raises(InvalidStatus) as caught, listening(server, PCM16K | query):
        pass
    error = json.loads(caught.value.response.body)["error"]
    assert (caught.value.response.status_code, error["code"], error["param"]) == (400, code, param)


def test_a_browser_is_told_why_it_is_refused(server):
    with listening(server, {"redact": "pii"}, origin=server.url) as socket:
        [error] = until_closed(socket)
    assert (error["type"], error["param"], socket.close_code) == ("Error", "redact", 1008)


def test_an_option_that_is_off_is_accepted_and_an_unknown_one_gets_a_warning(server):
    query = PCM16K | {"profanity_filter": "false", "no_delay": "true", "keywords": "valley:2", "diarze": "0"}
    [final] = results(transcribe(server, pcm(AUDIO), query))
    [warning] = final["warnings"]
    assert warning["code"] == "unknown_field" and "Did you mean 'diarize'?" in warning["message"]


def test_configure_adds_lists_that_no_url_could_hold(server):
    first, second = CLIP["written"].split()[:2]
    rules = [f"unsaid{'x' * 100}{n}=y" for n in range(800)] + [f"{second}=Two"]
    with listening(server, PCM16K | {"replace[]": f"{first}=One"}) as socket:
        socket.send(json.dumps({"type": "Configure", "replace[]": rules}))
        socket.send(pcm(AUDIO))
        socket.send(CLOSE)
        assert text_of(*results(until_closed(socket))).startswith("One Two ")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"keyterm": ["x" * 101]}, "keyword_too_long"),
        ({"keyterm": "word"}, "invalid_value"),
        ({"redact": ["pci"]}, "invalid_value"),
        ({"keyterm": ["x" * 10**6]}, "event_too_large"),
    ],
)
def test_configure_is_checked(server, fields, code):
    with listening(server) as socket:
        socket.send(json.dumps({"type": "Configure"} | fields))
        [error] = until_closed(socket)
    assert (error["code"], socket.close_code) == (code, 1008)


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("{", "invalid_json"),
        ("[]", "invalid_event"),
        (CLOSE.lower(), "invalid_event"),
        ("x" * 5_000, "event_too_large"),
        ('{"type": "Configure"}', "invalid_event"),
    ],
    ids=["json", "list", "type", "long", "late"],
)
def test_a_bad_message_ends_the_session_after_the_text_so_far(server, message, code):
    with listening(server) as socket:
        socket.send(pcm(AUDIO))
        socket.send(message)
        *finals, error = until_closed(socket)
    assert text_of(*finals) == CLIP["written"]
    assert (error["type"], error["code"], socket.close_code) == ("Error", code, 1008)
