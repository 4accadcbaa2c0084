"""Long messages come in fragments and wait on disk, and none costs more than its limits allow."""

import base64
import json
import random

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.protocol import SERVER, Protocol

from portavox.server.sockets.connection import FRAGMENT_BYTES, Fragmenter
from support import clips
from support.live import COMPLETED, pcm, session, silence
from support.server import wait_until

CLIP = clips()[4]
APPEND = "input_audio_buffer.append"


@pytest.mark.parametrize("seed", range(3))
def test_fragments_join_to_the_messages_however_the_bytes_arrive(seed):
    rng = random.Random(seed)
    sizes = [
        0,
        1,
        125,
        126,
        2**16,
        FRAGMENT_BYTES,
        FRAGMENT_BYTES + 1,
        3 * FRAGMENT_BYTES,
        2 * FRAGMENT_BYTES + 7,
    ]
    sent = [rng.randbytes(size) for size in rng.sample(sizes, len(sizes))]
    frames = [Frame(Opcode.BINARY, data) for data in sent[2:]]
    frames += [Frame(Opcode.BINARY, sent[0], fin=False), Frame(Opcode.CONT, sent[1])]
    wire = b"".join(frame.serialize(mask=True) for frame in frames)
    fragmenter, parser, start = Fragmenter(), Protocol(SERVER, max_size=None), 0
    while start < len(wire):
        # The first header arrives a byte at a time.
        end = start + rng.choice([1, 1, 3, 1000, 2 * FRAGMENT_BYTES] if start > 40 else [1])
        parser.receive_data(b"".join(fragmenter.feed(wire[start:end])))
        start = end
    received = [b""]
    for frame in parser.events_received():
        assert len(frame.data) <= FRAGMENT_BYTES
        received[-1] += frame.data
        if frame.fin:
            received.append(b"")
    assert received[:-1] == [*sent[2:], sent[0] + sent[1]]


def test_a_long_append_loses_no_sample(server):
    audio = np.concatenate([silence(40), CLIP["audio"]])
    with session(server) as client:
        assert client.say(audio, size=10**8)["usage"]["seconds"] == pytest.approx(len(audio) / 16_000)
        assert client.texts(1) == [client.say(audio, size=32_000)["transcript"]] != [""]


def test_a_client_may_send_fragments_of_its_own(server):
    text = json.dumps({"type": APPEND, "audio": base64.b64encode(pcm(CLIP["audio"])).decode()})
    with session(server) as client:
        client.socket.send([text[start : start + 4096] for start in range(0, len(text), 4096)])
        assert client.say(b"")["transcript"] == CLIP["written"]


def hints(**fields):
    return json.dumps({"type": "session.update", "session": {"input_audio_transcription": fields}})


@pytest.mark.parametrize(
    ("message", "code", "event_id"),
    [
        (lambda: hints(keywords=[1] * 700_000), "event_too_large", None),
        (lambda: hints(keywords=[1] * 30_000), "event_too_large", None),
        (lambda: hints(keywords=[1] * 10_000), "invalid_value", None),
        (lambda: hints(languages=[" " * 2**21]), "event_too_large", None),
        (
            lambda: json.dumps({"type": APPEND, "audio": "!" * 2**21, "event_id": "mine"}),
            "invalid_value",
            "mine",
        ),
        (lambda: "[" * 2**21, "invalid_json", None),
        (lambda: bytes(2**21), "invalid_event", None),
    ],
)
def test_a_costly_message_is_refused_and_the_session_goes_on(server, message, code, event_id):
    with session(server) as client:
        client.socket.send(message())
        error = client.until("error")["error"]
        assert (error["code"], error["event_id"]) == (code, event_id)
        client.sync()


def test_a_message_past_the_limit_closes_the_connection(server):
    with session(server) as client, pytest.raises(ConnectionClosed) as caught:
        client.socket.send(" " * (45 * 2**19 + 1))
        client.until("error")
    assert caught.value.rcvd.code == 1009


def test_the_rest_of_a_long_append_is_dropped_when_its_client_has_left(server):
    before = server.metric("portavox_audio_seconds_total")
    with session(server, detect=True, close_timeout=0) as client:
        client.append(np.resize(np.r_[CLIP["audio"], silence(1)], 480 * 16_000), size=10**8)
        client.until(COMPLETED)
    wait_until(lambda: not server.metric("portavox_sessions"))
    assert server.metric("portavox_audio_seconds_total") - before < 200
