"""Spans, as a collector that the test starts gets them."""

import os
import secrets
from collections import Counter

import pytest

from portavox.telemetry import tracing
from support import clips, listen
from support.collector import attributes, collecting
from support.faulty_server import POISON
from support.live import pcm, session
from support.server import TINY, Faults, serve, wait_until
from support.traffic import wav
from support.wyoming_client import say

CLIP = clips()[4]
CALLER = "b7ad6b7169203331"


@pytest.fixture(scope="module")
def collector():
    with collecting() as running:
        yield running


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def server(collector, faults):
    """Whatever the tests send it, no span may hold a text."""
    options = faults.options | {"env": faults.options["env"] | collector.env}
    with serve("--wyoming-port", 0, **options) as running:
        yield running
        running.process.terminate()
        assert running.process.wait() == 0
    exported = b"".join(collector.bodies).lower()
    assert [word for word in (b"foxes", b"valley", b"private") if word in exported] == []


def traced(sampled=True):
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CALLER}-{sampled:02x}"}


def logged_trace(server, **fields):
    def find():
        return next((each for each in server.records() if fields.items() <= each.items()), None)

    return wait_until(find, "the log line").get("trace_id")


def test_a_request_continues_its_callers_trace(server, collector, faults):
    trace_id, headers = traced()
    with faults.on("slow", 0.2):
        reply = server.transcribe(CLIP["path"], headers, prompt="Private", model="private")
    assert reply.json()["text"] == CLIP["written"]
    root, (decode, queue, batch) = collector.trace(trace_id)
    assert (root.name, root.parent_span_id.hex()) == ("POST /v1/audio/transcriptions", CALLER)
    assert attributes(root) == {
        "http.request.method": "POST",
        "http.route": "/v1/audio/transcriptions",
        "http.response.status_code": 200,
        "portavox.request_id": reply.headers["x-request-id"],
    }
    assert logged_trace(server, request_id=reply.headers["x-request-id"]) == trace_id

    steps = [decode, queue, batch]
    assert [step.name for step in steps] == ["decode", "queue", "batch"]
    assert {step.parent_span_id for step in steps} == {root.span_id}
    inner = [time for step in steps for time in (step.start_time_unix_nano, step.end_time_unix_nano)]
    times = [root.start_time_unix_nano, *inner, root.end_time_unix_nano]
    assert times == pytest.approx(sorted(times), abs=1e6, rel=0)
    assert batch.end_time_unix_nano - batch.start_time_unix_nano > 0.2e9
    assert attributes(batch) == {
        "portavox.model": TINY.stem,
        "portavox.device": "cpu",
        "portavox.batch_size": 1,
        "portavox.audio_seconds": len(CLIP["audio"]) / 16_000,
    }
    assert attributes(collector.exports()[0].resource)["service.name"] == "portavox"


@pytest.mark.parametrize("route", ["scores", "alignments"])
def test_scores_and_alignments(server, collector, route):
    trace_id, headers = traced()
    form = {"files": {"file": ("private.flac", CLIP["path"].read_bytes())}, "data": {"text": CLIP["text"]}}
    server.client.post(f"/v1/audio/{route}?private", headers=headers, **form).raise_for_status()
    assert {span.name for span in collector.trace(trace_id)[1]} == {"decode", "queue", "batch"}


def test_a_session_has_spans_for_its_final_texts(server, collector):
    trace_id, headers = traced()
    with session(server, additional_headers=headers) as client:
        assert [client.say(CLIP["audio"])["transcript"] for _ in range(2)] == [CLIP["written"]] * 2
    root, steps = collector.trace(trace_id)
    assert root.name == "GET /v1/realtime"
    assert Counter(step.name for step in steps).keys() == {"queue", "batch"}


def test_the_query_and_key_of_a_listen_session_reach_no_span_or_log(server, collector):
    trace_id, headers = traced()
    query = listen.PCM16K | {"keyterm": "Private", "replace": "private:x", "private": "1"}
    options = {"additional_headers": headers, "subprotocols": ["token", "private"]}
    listen.transcribe(server, pcm(CLIP["audio"]), query, **options)
    root, _ = collector.trace(trace_id)
    assert root.name == "GET /v1/listen"
    assert logged_trace(server, route="/v1/listen") == trace_id
    assert "private" not in f"{root}{server.logs()}".lower()


def test_an_utterance_begins_a_trace(server, collector):
    assert say(server, CLIP["audio"], language="en")["text"] == CLIP["written"]
    root, steps = collector.trace(logged_trace(server, route="wyoming"))
    assert (root.name, root.parent_span_id) == ("wyoming", b"")
    assert {step.name for step in steps} == {"queue", "batch"}


@pytest.mark.parametrize(
    ("audio", "status", "code", "failed"),
    [
        (wav(CLIP["audio"][:POISON]), 500, "internal_error", ["batch"]),
        (b"private", 400, "unsupported_audio", []),
    ],
    ids=["ours", "theirs"],
)
def test_only_the_servers_own_failures_are_errors(server, collector, audio, status, code, failed):
    trace_id, headers = traced()
    assert server.transcribe(audio, headers).status_code == status
    root, steps = collector.trace(trace_id)
    assert attributes(root)["error.type"] == code
    assert [span.name for span in (*steps, root) if span.status.code] == failed + [root.name] * bool(failed)


def test_probes_unsampled_requests_and_unknown_paths_leave_nothing(server, collector):
    (probe, probing), (unsampled, declining) = traced(), traced(sampled=False)
    server.client.get("/readyz", headers=probing).raise_for_status()
    server.transcribe(CLIP["path"], declining).raise_for_status()
    server.client.get("/private", headers={"traceparent": "private", "x-request-id": "last"})
    root, _ = collector.trace(logged_trace(server, request_id="last"))
    assert (root.name, root.parent_span_id) == ("GET other", b"")
    assert not {probe, unsampled} & {span.trace_id.hex() for span in collector.spans()}


@pytest.fixture
def variables(monkeypatch, collector):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def give(**more):
        for name, value in (collector.env | more).items():
            monkeypatch.setenv(name, value)

    return give


def test_the_last_spans_are_sent_at_the_end(variables, collector):
    variables(OTEL_BSP_SCHEDULE_DELAY="3600000", OTEL_SERVICE_NAME="speech")
    with tracing.exporting(), tracing.request("the last"):
        pass
    assert collector.spans()[-1].name == "the last"
    assert attributes(collector.exports()[-1].resource)["service.name"] == "speech"


@pytest.mark.parametrize(
    ("name", "value", "warns"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", False),
        ("OTEL_SDK_DISABLED", "true", False),
        ("OTEL_TRACES_EXPORTER", "none", False),
        ("OTEL_TRACES_EXPORTER", "zipkin", True),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", True),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "no scheme", True),
    ],
)
def test_it_stays_off(variables, caplog, name, value, warns):
    variables(**{name: value})
    with tracing.exporting():
        assert not tracing.is_on()
    assert (name in caplog.text) == warns
