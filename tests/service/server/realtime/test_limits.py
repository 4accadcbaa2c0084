"""Keys, origins, limits, load, faults and shutdown."""

import base64
import json
import socket
from contextlib import ExitStack, suppress
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support import clips
from support.faulty_server import POISON
from support.listen import listening
from support.live import COMMITTED, COMPLETED, DELTA, FAILED, STARTED, session, silence
from support.server import PATIENCE, Faults, serve, wait_until

CLIP = clips()[4]
KEY = "s3cret/key=="
BEARER = {"additional_headers": {"Authorization": f"Bearer {KEY}"}}


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def guarded_server(faults):
    flags = ["--api-key", KEY, "--cors-origin", "https://app.example/", "--max-sessions", 2]
    with serve(*flags, "--max-buffer-seconds", 5, "--stall-timeout", 3, **faults.options) as server:
        yield server
        assert "s3cret" not in server.logs()


@pytest.fixture
def guarded(guarded_server):
    wait_until(lambda: guarded_server.metric("portavox_sessions") == 0, "earlier sessions to end")
    return guarded_server


def refusal(server, **options):
    with pytest.raises(InvalidStatus) as caught, session(server, **options):
        pass
    response = caught.value.response
    return response.status_code, json.loads(response.body)["error"]["code"]


def close_code(client):
    with pytest.raises(ConnectionClosed) as caught:
        client.socket.recv(PATIENCE)
    return caught.value.rcvd.code


def test_a_key_is_needed(guarded):
    assert refusal(guarded) == (401, "invalid_api_key")
    assert refusal(guarded, additional_headers={"Authorization": "Bearer no"}) == (401, "invalid_api_key")
    assert refusal(guarded, subprotocols=["realtime", "openai-insecure-api-key.no"]) == (
        401,
        "invalid_api_key",
    )


def test_the_key_may_be_a_subprotocol(guarded):
    with session(guarded, subprotocols=[f"openai-insecure-api-key.{quote(KEY, '')}", "realtime"]) as client:
        assert client.socket.subprotocol == "realtime"


def test_only_the_servers_own_origin_and_those_allowed_get_in(guarded):
    for origin in ("https://other.example", "null", "http://127.0.0.1", "https://app.example.other.example"):
        assert refusal(guarded, origin=origin, **BEARER) == (403, "origin_not_allowed")
    with (
        session(guarded, origin=guarded.url, **BEARER),
        session(guarded, origin="https://app.example", **BEARER),
    ):
        assert guarded.metric("portavox_sessions") == 2


def test_one_session_too_many_is_refused(guarded):
    with session(guarded, **BEARER), session(guarded, **BEARER):
        assert refusal(guarded, **BEARER) == (429, "too_many_sessions")


def test_a_full_buffer_refuses_audio_and_keeps_what_it_has(guarded):
    with session(guarded, **BEARER) as client:
        client.append(silence(5))
        client.append(b"\0\0")
        assert client.until("error")["error"]["code"] == "input_audio_buffer_full"
        assert client.say(b"")["usage"]["seconds"] == 5


def test_a_detected_turn_is_committed_at_the_limit_and_another_starts(guarded):
    with session(guarded, detect=True, **BEARER) as client:
        client.append(np.tile(CLIP["audio"], 3))
        assert 5 <= client.until(COMPLETED)["usage"]["seconds"] < 5.5
        client.sync()
        assert len(client.seen(STARTED)) == 2


def test_an_append_is_limited_to_15_mib(guarded):
    with session(guarded, **BEARER) as client:
        for size, code in ((15 * 2**20, "input_audio_buffer_full"), (15 * 2**20 + 1, "audio_too_large")):
            client.send("input_audio_buffer.append", audio=base64.b64encode(bytes(size)).decode())
            assert client.until("error")["error"]["code"] == code


def test_a_client_that_stops_reading_is_cut_off(guarded):
    address = urlsplit(guarded.url)
    with socket.create_connection((address.hostname, address.port)) as raw, ExitStack() as stack:
        client = stack.enter_context(session(guarded, sock=raw, max_queue=1, close_timeout=0, **BEARER))
        with suppress(ConnectionClosed):
            for _ in range(1_000):  # each is echoed, and together they are far more than TCP's buffers hold
                client.send(
                    "session.update", session={"input_audio_transcription": {"languages": [" " * 10**5]}}
                )
        wait_until(lambda: guarded.metric("portavox_sessions") == 0, "the session to be cut off")


def test_a_turn_that_fails_is_reported_and_the_session_goes_on(guarded):
    with session(guarded, **BEARER) as client:
        client.append(CLIP["audio"][:POISON], size=10**6)
        client.send("input_audio_buffer.commit")
        failed = client.until(FAILED)
        assert failed["item_id"] == client.seen(COMMITTED)[0]["item_id"]
        assert failed["error"]["code"] == "internal_error" and "private" not in failed["error"]["message"]
        assert client.say(CLIP["audio"])["transcript"] == CLIP["written"]


def test_a_busy_device_drops_partial_results_and_keeps_the_final_one(guarded, faults):
    def dropped():
        return guarded.metric("portavox_dropped_jobs_total", reason="partial")

    with session(guarded, **BEARER) as first, session(guarded, **BEARER) as second:
        before = dropped()
        with faults.on("hold"):
            first.append(CLIP["audio"][:4_321], size=10**6)
            first.send("input_audio_buffer.commit")
            wait_until(lambda: (faults.folder / "batches").exists() and [4_321] in faults.batches())
            second.append(CLIP["audio"][:16_000])
            wait_until(lambda: dropped() > before, "a partial result to be dropped")
            second.append(CLIP["audio"][16_000:])
            second.send("input_audio_buffer.commit")
            second.until(COMMITTED)
        assert second.texts(1) == [CLIP["written"]]
        assert [event["delta"] for event in second.seen(DELTA)] == [CLIP["written"]]


def test_the_work_of_a_client_that_leaves_is_dropped(guarded, faults):
    with faults.on("hold"):
        with session(guarded, **BEARER) as client:
            for length in (1_111, 2_222):
                client.append(CLIP["audio"][:length])
                client.send("input_audio_buffer.commit")
                client.until(COMMITTED)
        wait_until(lambda: guarded.metric("portavox_sessions") == 0)
    with session(guarded, **BEARER) as client:
        client.say(CLIP["audio"])
    assert not any(2_222 in batch for batch in faults.batches())


@pytest.fixture(scope="module")
def short_lived():
    """Yield a server for the last two tests, the second of which stops it."""
    with serve("--idle-timeout", 3) as server:
        yield server


def test_an_idle_session_gets_its_last_text_and_is_closed(short_lived):
    with session(short_lived) as client:
        client.append(CLIP["audio"])
        assert client.texts(1) == [CLIP["written"]]
        assert client.until("error")["error"]["code"] == "session_idle"
        assert close_code(client) == 1000


def test_sigterm_finishes_the_turn_that_is_being_spoken(short_lived):
    server = short_lived
    with session(server, detect=True) as client:
        client.append(CLIP["audio"])
        client.sync()
        server.process.terminate()
        assert client.texts(1) == [CLIP["written"]]
        assert client.until("error")["error"]["code"] == "draining"
        assert close_code(client) == 1012
        assert server.process.wait(PATIENCE) == 0


def test_deepgrams_socket_has_the_same_keys_origins_and_slots(guarded):
    def status(**options):
        with pytest.raises(InvalidStatus) as caught, listening(guarded, **options):
            pass
        return caught.value.response.status_code

    token = {"additional_headers": {"Authorization": f"Token {KEY}"}}
    assert status() == status(subprotocols=["token", "no"]) == 401
    assert status(origin="https://other.example", **token) == 403
    with (
        listening(guarded, subprotocols=["token", quote(KEY, safe="")]) as browser,
        session(guarded, **token),
    ):
        assert browser.subprotocol == "token"
        assert status(**token) == 429
