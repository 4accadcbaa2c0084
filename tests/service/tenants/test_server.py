"""Usage and limits on a real server. tests/jobs has those of jobs."""

import json
import sqlite3
from contextlib import closing

import pytest
from websockets.exceptions import ConnectionClosed

from support import clips, wyoming_client
from support.jobs import wav
from support.listen import listening, until_closed
from support.live import COMPLETED, RATE, session, silence
from support.recordings import with_libsndfile
from support.server import PATIENCE, serve, wait_until

CLIP = clips()[4]
AUDIO, SECONDS = CLIP["path"].read_bytes(), len(CLIP["audio"]) / RATE
LIMITS = {
    "quota": "max_audio_seconds_per_day = 0.5",
    "live": f"max_audio_seconds_per_day = {SECONDS + 0.01}",
    "listen": "max_audio_seconds_per_day = 5",
    "single": "max_concurrent_requests = 1",
    "default": f"max_audio_seconds_per_day = {1.5 * SECONDS}",
    **dict.fromkeys(["routes", "stereo", "last"], ""),
}


def key(tenant):
    return {"Authorization": f"Bearer s3cret-{tenant}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tenants")


@pytest.fixture(scope="module")
def server(folder):
    tables = [f'[tenants.{name}]\nkeys = ["s3cret-{name}"]\n{limit}\n' for name, limit in LIMITS.items()]
    (folder / "tenants.toml").write_text("version = 1\n" + "".join(tables))
    flags = ["--tenants", folder / "tenants.toml", "--api-key", "s3cret-stranger", "--data-dir", folder]
    with serve(*flags, "--wyoming-port", 0) as server:
        yield server
        assert "s3cret" not in server.logs()


def usage(server, tenant):
    days = server.client.get("/v1/usage", headers=key(tenant)).json()["data"]
    return sum(day["requests"] for day in days), pytest.approx(
        sum(day["audio_seconds"] for day in days), abs=2e-3
    )


def post(server, route, tenant, file=AUDIO, **fields):
    return server.client.post(route, files={"file": file}, data=fields, headers=key(tenant))


def test_every_route_counts_the_audio_that_was_sent(server):
    text = CLIP["written"]
    uploads = [
        ("transcriptions", {}),
        ("transcriptions", {"stream": "true"}),
        ("scores", {"text": text}),
        ("scores", {"text": text, "style": "ignore"}),
        ("alignments", {"text": text}),
    ]
    for count, (route, fields) in enumerate(uploads, 1):
        assert post(server, f"/v1/audio/{route}", "routes", **fields).status_code == 200
        assert usage(server, "routes") == (count, count * SECONDS)
    assert server.transcribe(b"not audio", key("routes")).status_code == 400
    with session(server, additional_headers=key("routes")) as client:
        client.say(CLIP["audio"])
        client.append(silence(2))  # which is never committed
        client.sync()
        assert usage(server, "routes") == (6, 6 * SECONDS + 2)

    assert server.metric("portavox_tenant_audio_seconds_total", tenant="routes") == pytest.approx(
        6 * SECONDS + 2
    )
    wait_until(lambda: any(record.get("route") == "/v1/realtime" for record in server.records()))
    logged = [each.get("audio_seconds", 0) for each in server.records() if each.get("tenant") == "routes"]
    assert sum(logged) == pytest.approx(6 * SECONDS + 2, abs=0.01)


def test_chunks_and_channels_count_once(server):
    assert server.transcribe(wav([[0.0, 0.0]] * RATE * 35), key("stereo"), channels="separate").is_success
    assert usage(server, "stereo") == (1, 35)


def test_a_key_that_no_tenant_lists_has_its_own_usage_but_no_label(server):
    server.transcribe(AUDIO, key("stranger"))
    assert usage(server, "stranger") == (1, SECONDS)
    labels = {sample.labels["tenant"] for sample in server.samples() if "tenant" in sample.labels}
    assert labels == {*LIMITS, "unlisted"}


def test_a_used_quota_refuses_audio_and_nothing_else(server):
    reply = server.transcribe(
        AUDIO, key("quota"), response_format="verbose_json", timestamp_granularities="word"
    )
    assert reply.json()["text"] == CLIP["written"]
    refused = server.transcribe(AUDIO, key("quota"))
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "quota_exceeded")
    assert 0 < int(refused.headers["retry-after"]) <= 86_400
    assert server.metric("portavox_tenant_refusals_total", tenant="quota", code="quota_exceeded") == 1
    assert post(server, "/v1/subtitles", "quota", reply.content).status_code == 200
    assert usage(server, "quota") == (1, SECONDS)


def test_a_session_that_uses_up_the_quota_gets_its_text_and_ends(server):
    with session(server, additional_headers=key("live")) as client:
        client.append(CLIP["audio"])
        client.append(silence(0.1))
        assert client.until(COMPLETED)["transcript"]
        assert json.loads(client.socket.recv(PATIENCE))["error"]["code"] == "quota_exceeded"
        with pytest.raises(ConnectionClosed) as caught:
            client.socket.recv(PATIENCE)
    assert caught.value.rcvd.code == 1008


def test_a_quota_also_stops_one_message_that_holds_much_audio(server):
    with listening(server, {}, additional_headers=key("listen")) as socket:
        socket.send(with_libsndfile(silence(600), "FLAC"))
        [error] = until_closed(socket)
    assert (error["code"], socket.close_code) == ("quota_exceeded", 1008)
    assert server.metric("portavox_tenant_audio_seconds_total", tenant="listen") == pytest.approx(6, abs=1)


def test_wyoming_is_the_default_tenant(server):
    assert wyoming_client.say(server, CLIP["audio"])["text"]
    assert usage(server, "default") == (1, SECONDS)
    events = wyoming_client.exchange(server, wyoming_client.audio_events(CLIP["audio"]), last="error")
    assert events[-1].data["code"] == "quota_exceeded"


def test_sessions_and_uploads_share_the_limit_on_concurrent_work(server):
    with session(server, additional_headers=key("single")):
        refused = server.transcribe(AUDIO, key("single"))
        assert (refused.status_code, refused.json()["error"]["code"]) == (429, "concurrency_exceeded")
    wait_until(lambda: server.transcribe(AUDIO, key("single")).is_success)


def test_usage_is_given_for_the_days_that_are_asked_for(server):
    def get(**query):
        return server.client.get("/v1/usage", params=query, headers=key("stranger"))

    server.transcribe(AUDIO, key("stranger"))
    day = get().json()["data"][-1]
    assert day["model"] == server.client.get("/v1/models", headers=key("stranger")).json()["data"][0]["id"]
    assert get(start=day["date"], end=day["date"]).json()["data"] == [day]
    assert get(end="0001-01-01").json()["data"] == []
    assert get(start="9999-01-01").json()["error"]["param"] == "start"
    assert get(end="yesterday").json()["error"]["param"] == "end"


def test_the_last_request_is_stored_as_the_server_stops(server, folder):
    """This ends the shared server, so it comes last."""
    server.transcribe(AUDIO, key("last"))
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0
    with closing(sqlite3.connect(folder / "portavox.db")) as database:
        rows = database.execute("SELECT requests, audio_seconds FROM usage WHERE tenant = 'last'").fetchall()
    assert rows == [(1, pytest.approx(SECONDS))]
