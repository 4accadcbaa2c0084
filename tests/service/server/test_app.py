"""What a server with default settings says about itself, and the shape of its errors."""

import json
import re
import shutil
import subprocess
from contextlib import closing
from importlib import metadata

import openai
import pytest

from portavox_models.starter import sample
from support import clips
from support.server import serve, wait_until
from support.traffic import BOUNDARY, FORM, TRANSCRIPTIONS, connect, multipart, open_socket, reply_of, wav

CLIP = clips()[0]
SAMPLE_TEXT = sample.PATH.with_suffix(".txt").read_text()


def words(text):
    return re.findall(r"[a-z']+", text.lower())


@pytest.fixture(scope="module")
def starter():
    with serve("--precision", "auto", model="starter") as server:
        yield server


def test_the_openai_client_transcribes_the_sample(starter):
    client = openai.OpenAI(base_url=f"{starter.url}/v1", api_key="none", _strict_response_validation=True)
    with client:
        reply = client.audio.transcriptions.create(model="whisper-1", file=sample.PATH)
        assert [model.id for model in client.models.list()] == ["starter"]
    assert words(reply.text) == words(SAMPLE_TEXT)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_printed_curl_line_works(starter, tmp_path):
    assert f"at {starter.url}\n" in starter.output()
    line = next(line for line in starter.output().splitlines() if "curl" in line)
    reply = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert words(json.loads(reply.stdout)["text"]) == words(SAMPLE_TEXT)


def test_the_backend_is_described(server):
    (backend,) = server.client.get("/v1/backends").json()["data"]
    assert (backend["backend"], backend["precision"], backend["fallbacks"]) == ("cpu", "fp32", [])
    assert backend["architecture"] and backend["model"] == "fastconformer_tdt"
    assert backend["version"] == metadata.version("portavox")


def test_clients_at_once_each_get_their_own_text(server, clients):
    sent = clips() * 8
    replies = clients.map(lambda clip: server.transcribe(clip["path"]), sent)
    assert [words(reply.json()["text"]) for reply in replies] == [words(clip["text"]) for clip in sent]


def test_metrics_count_what_was_sent_and_name_the_device(server):
    names = ["audio_seconds_total", "real_time_factor_count", "batch_size_sum", "queue_wait_seconds_count"]
    labels = {"backend": "cpu", "device": "cpu", "precision": "fp32", "model": "fastconformer_tdt"}
    before = [server.metric(f"portavox_{name}", **labels) for name in names]
    assert server.transcribe(CLIP["path"]).status_code == 200
    after = [server.metric(f"portavox_{name}", **labels) for name in names]
    gained = [new - old for new, old in zip(after, before, strict=True)]
    assert gained == pytest.approx([len(CLIP["audio"]) / 16_000, 1, 1, 1])
    for name in ["compute_seconds_total", "ready", "device_memory_used_bytes", "batch_budget_seconds"]:
        assert server.metric(f"portavox_{name}", **labels) > 0
    assert all(labels.items() <= s.labels.items() for s in server.samples() if s.name.startswith("portavox"))


def test_a_reply_and_its_log_line_share_an_id_and_times(server):
    reply = server.transcribe(CLIP["path"], headers={"X-Request-Id": "trace-1.a"})
    assert reply.headers["x-request-id"] == "trace-1.a"
    assert reply.headers["x-portavox-model"] == "fastconformer_tdt"
    queue, compute = re.fullmatch(
        r"queue;dur=(.+), compute;dur=(.+)", reply.headers["server-timing"]
    ).groups()
    (line,) = wait_until(lambda: [r for r in server.records() if r.get("request_id") == "trace-1.a"])
    assert (line["route"], line["status"]) == (TRANSCRIPTIONS, 200)
    assert (line["queue_ms"], line["compute_ms"]) == (float(queue), float(compute))
    assert 0 < line["compute_ms"] <= line["duration_ms"]
    assert "bee" not in words(re.sub(r'"request_id": "\w+"', "", server.logs()))


def test_nothing_that_a_client_sends_reaches_a_label_a_header_or_the_log(server):
    odd = {"X-Request-Id": 'zzz" level="error', "Host": "zzz"}
    replies = [
        server.client.get("/zzz%0d%0aX-Zzz:1?zzz=1", headers=odd),
        server.client.get("/v1/models/", headers=odd),
        server.transcribe(CLIP["path"], headers=odd, model="zzz\r\nX-Zzz: 1", zzz="zzz"),
        server.transcribe(CLIP["path"], response_format="zzz"),
        server.client.post(TRANSCRIPTIONS, content=f"--{BOUNDARY}\r\nzzz zzz", headers=FORM),
    ]
    assert [reply.status_code for reply in replies] == [404, 404, 200, 400, 400]
    seen = [server.client.get("/metrics").text, server.logs(), *(str(reply.headers.raw) for reply in replies)]
    assert not any("zzz" in text.lower() for text in seen)


GOOD = multipart(CLIP["path"].read_bytes())
BAD_BODIES = {
    "json": (b"{}", {"Content-Type": "application/json"}, "invalid_content_type"),
    "no type": (GOOD, {}, "invalid_content_type"),
    "no boundary": (GOOD, {"Content-Type": "multipart/form-data"}, "invalid_content_type"),
    "long boundary": (GOOD, {"Content-Type": "multipart/form-data; boundary=" + "x" * 9000}, "invalid_form"),
    "empty": (b"", FORM, "invalid_form"),
    "not multipart": (b"RIFF" * 100, FORM, "invalid_form"),
    "cut short": (GOOD[:-30], FORM, "invalid_form"),
    "nameless part": (GOOD.replace(b' name="file";', b""), FORM, "invalid_form"),
    "two files": (multipart(b"a", [("file", "b")]), FORM, "invalid_form"),
    "audio in another field": (GOOD.replace(b'"file"', b'"audio"'), FORM, "invalid_form"),
    "no file": (multipart(b"a").replace(b'"file"', b'"model"'), FORM, "missing_required_parameter"),
    "not audio": (multipart(b"plain text " * 50), FORM, "unsupported_audio"),
}


@pytest.mark.parametrize(("body", "headers", "code"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_body_is_a_400_that_names_the_cause(server, body, headers, code):
    reply = server.client.post(TRANSCRIPTIONS, content=body, headers=headers)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], error["type"]) == (400, code, "invalid_request_error")
    assert set(error) == {"message", "type", "param", "code"}


def test_a_body_may_arrive_in_any_chunks_with_blank_fields(server):
    body = multipart(CLIP["path"].read_bytes(), [("language", ""), ("temperature", "")])
    chunks = (body[start : start + 7] for start in range(0, len(body), 7))
    reply = server.client.post(TRANSCRIPTIONS, content=chunks, headers=FORM)
    assert words(reply.json()["text"]) == words(CLIP["text"])


def test_wrong_paths_and_methods_have_the_same_shape(server):
    assert server.client.get("/v1/nothing").json()["error"]["code"] == "not_found"
    reply = server.client.get(TRANSCRIPTIONS)
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")
    assert reply.json()["error"]["code"] == "method_not_allowed"


@pytest.mark.parametrize("sent", [b"hello\r\n\r\n", b"GET /healthz HTTP/1.1\r\nX: ".ljust(2**16 + 1, b"x")])
def test_broken_http_has_the_same_shape(server, sent):
    with open_socket(server.url) as connection:
        connection.sendall(sent)
        head, body = connection.makefile("rb").read().split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400") and json.loads(body)["error"]["code"] == "invalid_http"


def test_cors_is_off(server):
    reply = server.client.get("/v1/models", headers={"Origin": "https://app.example"})
    assert not any(name.startswith("access-control") for name in reply.headers)


@pytest.mark.parametrize("size", [7, 5_000])
def test_a_body_whose_chunks_arrive_together_is_read_whole(server, size):
    body = multipart(audio := wav(CLIP["audio"]))
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    framed = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    with closing(connect(server.url)) as connection:
        connection.request("POST", TRANSCRIPTIONS, framed, FORM | {"Transfer-Encoding": "chunked"})
        assert reply_of(connection) == (200, server.transcribe(audio).json())
