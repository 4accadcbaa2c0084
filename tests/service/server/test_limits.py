"""Keys, CORS and each limit just past its value, on one server under a cap on memory."""

import resource
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as connect_websocket

from support import clips
from support.live import session
from support.server import serve, wait_until
from support.traffic import (
    FORM,
    TRANSCRIPTIONS,
    multipart,
    noise,
    open_socket,
    reply_of,
    start_upload,
    wav,
)

MIB = 2**20
KEYS = ["flag-key-one", "flag-key-two", "file-key-one", "file/key="]
KEY = {"Authorization": f"Bearer {KEYS[0]}"}
ORIGIN = "https://app.example"
CLIP = clips()[0]["path"].read_bytes()
LIMITS = {
    "--max-upload-mb": 3,
    "--max-audio-seconds": 100,
    "--max-sample-rate": 48_000,
    "--max-channels": 2,
    "--max-form-fields": 10,
    "--max-form-kb": 2,
    "--max-keywords": 3,
    "--max-keyword-length": 8,
    "--max-score-seconds": 5,
    "--max-score-characters": 20,
    "--max-score-total-characters": 30,
    "--max-candidates": 2,
    "--stall-timeout": 3,
}
needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")


@pytest.fixture(scope="module")
def spool(tmp_path_factory):
    return tmp_path_factory.mktemp("spool")


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    return tmp_path_factory.mktemp("keys") / "keys"


@pytest.fixture(scope="module")
def server(key_file, spool):
    key_file.write_text(f"# the second team\r\n{KEYS[2]}\r\n\r\n  {KEYS[3]}  \r\n")
    flags = [part for pair in LIMITS.items() for part in pair]
    flags += ["--api-key-file", key_file, "--cors-origin", ORIGIN, "--spool-dir", spool]
    with serve(*flags, "--log-level", "debug", env={"PORTAVOX_API_KEY": ",".join(KEYS[:2])}) as server:
        if hasattr(resource, "prlimit"):
            cap = psutil.Process(server.process.pid).memory_info().data + 600 * MIB
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server
        assert server.transcribe(CLIP, KEY).status_code == 200


def outcome(reply):
    return reply.status_code, reply.json()["error"]["code"]


def spooled(server, spool):
    """Return the server's open files in the spool folder. They are unnamed, so listing it shows nothing."""
    paths = (link.resolve() for link in Path(f"/proc/{server.process.pid}/fd").iterdir())
    return [path for path in paths if path.parent == spool]


@pytest.mark.parametrize("key", KEYS)
def test_every_key_opens(server, key):
    assert server.client.get("/v1/models", headers={"Authorization": f"bearer {key}"}).status_code == 200


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer flag-key", "Bearer flag-key-one1", "Basic flag-key-one", "Bearer \xe9"]
)
def test_nothing_else_opens(server, header):
    headers = {"Authorization": header.encode("latin-1")}
    for path in ["/v1/models", "/v1/backends", TRANSCRIPTIONS, "/v1/audio/scores", "/%761/models"]:
        reply = server.client.request("POST" if "audio" in path else "GET", path, headers=headers)
        assert outcome(reply) == (401, "invalid_api_key")


def test_a_revoked_keys_session_ends_and_no_other(server, key_file):
    kept = key_file.read_text()
    key_file.write_text(kept + "passing-key\n")
    with (
        session(server, additional_headers={"Authorization": "Bearer passing-key"}) as revoked,
        session(server, additional_headers={"Authorization": f"Bearer {KEYS[2]}"}) as other,
    ):
        key_file.write_text(kept)
        assert revoked.until("error")["error"]["code"] == "invalid_api_key"
        with pytest.raises(ConnectionClosed) as closed:
            revoked.until("session.updated")
        assert closed.value.rcvd.code == 1008
        other.sync()


def test_probes_and_metrics_stay_open(server):
    assert [server.client.get(path).status_code for path in ["/healthz", "/readyz", "/metrics"]] == [200] * 3


def test_the_key_is_checked_before_the_body_is_read(server):
    with closing(start_upload(server.url, multipart(CLIP), sent=0)) as connection:
        assert reply_of(connection)[0] == 401


def test_a_websocket_needs_the_key_as_a_header_or_a_subprotocol(server):
    def status(**options):
        with pytest.raises(InvalidStatus) as refusal:
            connect_websocket(server.url.replace("http", "ws") + "/v1/nothing", proxy=None, **options)
        return refusal.value.response.status_code

    assert status() == status(subprotocols=["realtime", "openai-insecure-api-key.wrong"]) == 401
    assert status(additional_headers=KEY) == 403  # past the keys, where there is no such route
    assert status(subprotocols=["realtime", "openai-insecure-api-key.file%2Fkey%3D"]) == 403


def test_keys_are_never_printed(server):
    server.client.get(f"/v1/models?key={KEYS[1]}", headers=KEY)
    assert "$PORTAVOX_API_KEY" in server.output()
    assert not any(key in server.logs() + server.output() for key in KEYS)


def test_cors_allows_the_named_origin_alone(server):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    allowed = server.client.options(TRANSCRIPTIONS, headers=asking | {"Origin": ORIGIN})
    other = server.client.options(TRANSCRIPTIONS, headers=asking | {"Origin": "https://other.example"})
    refused = server.client.get("/v1/models", headers={"Origin": ORIGIN})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, ORIGIN)
    assert outcome(other) == (400, "cors_refused") and "access-control-allow-origin" not in other.headers
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, ORIGIN)


@pytest.mark.parametrize("chunked", [False, True])
def test_upload_size(server, chunked):
    def send(size):
        body = multipart(wav(noise(16_000)).ljust(size, b"\0"))
        return server.client.post(
            TRANSCRIPTIONS, content=iter([body]) if chunked else body, headers=FORM | KEY
        )

    assert send(3 * MIB).status_code == 200
    assert outcome(send(3 * MIB + 1)) == (413, "upload_too_large")


def test_an_announced_size_is_refused_before_the_body(server):
    with closing(start_upload(server.url, b"", headers=KEY | {"Content-Length": 10**12})) as connection:
        assert reply_of(connection)[0] == 413


@pytest.mark.parametrize(
    "start", [multipart(b"")[:-24], multipart(b""), b""], ids=["file", "after", "before"]
)
def test_a_stream_is_refused_while_it_is_still_arriving(server, start):
    head = f"POST {TRANSCRIPTIONS} HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in (FORM | KEY).items())
    chunk = start + b"x" * 4 * MIB
    with open_socket(server.url) as connection:
        connection.sendall(f"{head}\r\n{len(chunk):x}\r\n".encode() + chunk)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_duration(server):
    def silence(samples):
        return server.transcribe(wav(np.zeros(samples, np.int16), kind="FLAC"), KEY)

    assert silence(100 * 16_000).status_code == 200
    assert outcome(silence(100 * 16_000 + 1)) == (400, "audio_too_long")


def test_a_small_file_of_many_hours_is_refused_within_the_memory_cap(server):
    hours = wav(np.zeros(5 * 3600 * 1000, np.int16), rate=1000, kind="FLAC")  # 1.1 GB at 16 kHz
    assert outcome(server.transcribe(hours, KEY)) == (400, "audio_too_long")


@pytest.mark.parametrize(
    ("within", "past", "code"),
    [
        (wav(noise(800), 48_000), wav(noise(800), 48_001), "unsupported_sample_rate"),
        (wav(noise(800, 2)), wav(noise(800, 3)), "too_many_channels"),
    ],
    ids=["rate", "channels"],
)
def test_audio_format(server, within, past, code):
    assert server.transcribe(within, KEY).status_code == 200
    assert outcome(server.transcribe(past, KEY)) == (400, code)


@pytest.mark.parametrize(
    ("field", "within", "past", "status"),
    [
        ("unknown", ["a"] * 10, ["a"] * 11, 413),
        ("prompt", "a" * 2048, "a" * 2049, 413),
        ("keywords[]", ["bee", "apple", "kettle"], ["bee", "apple", "kettle", "fox"], 400),
        ("keywords[]", "a" * 8, "a" * 9, 400),
    ],
    ids=["fields", "text", "keywords", "keyword length"],
)
def test_form(server, field, within, past, status):
    assert server.transcribe(CLIP, KEY, **{field: within}).status_code == 200
    assert server.transcribe(CLIP, KEY, **{field: past}).status_code == status


def test_scoring(server):
    def score(samples, texts):
        files = {"file": wav(noise(samples))}
        return server.client.post("/v1/audio/scores", files=files, data={"text": texts}, headers=KEY)

    assert score(80_000, ["a" * 20, "b" * 10]).status_code == 200
    assert outcome(score(80_001, ["a"])) == (400, "audio_too_long")
    for texts, limit in [
        (["a" * 21], "20 characters in one text"),
        (["a" * 20, "b" * 11], "30 characters in all texts"),
        (["a", "b", "c"], "2 candidates"),
    ]:
        reply = score(800, texts)
        assert outcome(reply) == (400, "invalid_value") and limit in reply.json()["error"]["message"]


def test_stalled_clients_are_cut_off(server, clients):
    body = multipart(CLIP)

    def stalls():
        with closing(start_upload(server.url, body, 2000, KEY)) as connection:
            return reply_of(connection)[1]["error"]["code"]

    def trickles(start):
        with open_socket(server.url) as connection, pytest.raises(OSError):
            connection.sendall(start)
            for _ in range(1000):
                connection.sendall(b"x")
                time.sleep(0.1)
        return True

    def says_nothing():
        with open_socket(server.url) as connection:
            return connection.recv(1)

    def never_reads():
        with open_socket(server.url) as connection:
            connection.sendall(b"GET /openapi.json HTTP/1.1\r\nHost: x\r\n\r\n" * 2000)
            port, process = connection.getsockname()[1], psutil.Process(server.process.pid)

            def held():
                return any(open.raddr and open.raddr.port == port for open in process.net_connections())

            return wait_until(held) and wait_until(lambda: not held())

    post = f"POST {TRANSCRIPTIONS} HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n"
    refused = f"{post}\r\n"
    admitted = post + "".join(f"{name}: {value}\r\n" for name, value in (FORM | KEY).items()) + "\r\n"
    running = [clients.submit(client) for client in (stalls, says_nothing, never_reads)]
    running += [clients.submit(trickles, start.encode()) for start in (post, refused, admitted)]
    assert [client.result() for client in running] == ["upload_stalled", b"", True, True, True, True]


@needs_prlimit
def test_a_large_upload_is_spooled_and_removed_when_its_client_leaves(server, spool):
    with closing(start_upload(server.url, multipart(b"x" * 3 * MIB), 2 * MIB, KEY)):
        wait_until(lambda: spooled(server, spool))
        assert not list(spool.iterdir())
    wait_until(lambda: not spooled(server, spool))


@needs_prlimit
def test_a_full_disk_is_a_507_and_small_uploads_go_on(server, spool):
    large = wav(noise(16_000)).ljust(3 * MIB, b"\0")
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2 * MIB, before[1]))
    try:
        assert outcome(server.transcribe(large, KEY)) == (507, "insufficient_storage")
        assert server.transcribe(CLIP, KEY).status_code == 200
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)
    assert server.transcribe(large, KEY).status_code == 200
    wait_until(lambda: not spooled(server, spool))
