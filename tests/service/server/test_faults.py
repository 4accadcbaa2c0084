"""Overload, fairness, device faults and shutdown, on real servers whose device can be held or broken."""

import signal
from contextlib import ExitStack, closing, contextmanager

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from support import clips
from support.faulty_server import POISON
from support.live import session
from support.server import Faults, serve, wait_until
from support.traffic import connect, multipart, noise, post, reply_of, start_upload, wav

CLIPS = clips()
CLIP = CLIPS[0]
BLOCKER_SAMPLES = 7_777  # the length by which the clip that blocks the device is recognised
GREEDY, MODEST = ({"X-Forwarded-For": f"192.0.2.{number}"} for number in (1, 2))


@pytest.fixture
def faults(tmp_path):
    return Faults(tmp_path)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    faults = Faults(tmp_path_factory.mktemp("faults"))
    with serve(
        "--max-requests", 8, "--max-sessions", 2, "--max-queue-seconds", 20, **faults.options
    ) as server:
        yield server, faults


@contextmanager
def held(server, faults, clients):
    """Keep the device busy with one clip, and yield that request's future."""
    wait_until(lambda: server.metric("portavox_requests_in_flight") == 0)
    with faults.on("hold"):
        seen = len(faults.batches())
        blocker = clients.submit(server.transcribe, wav(noise(BLOCKER_SAMPLES)))
        wait_until(lambda: [BLOCKER_SAMPLES] in faults.batches()[seen:])
        yield blocker


def queue_up(server, clients, uploads):
    requests = [clients.submit(server.transcribe, upload) for upload in uploads]
    wait_until(lambda: server.metric("portavox_queue_depth") == len(uploads))
    return requests


def outcome(reply):
    return reply.status_code, reply.json()["error"]["code"]


def is_right(text, clip):
    return text in (clip["text"], clip["written"])


def test_waiting_clients_share_a_batch(rig, clients):
    server, faults = rig
    with held(server, faults, clients):
        requests = queue_up(server, clients, [CLIP["path"]] * 4)
    assert all(is_right(request.result().json()["text"], CLIP) for request in requests)
    assert faults.batches()[-1] == [len(CLIP["audio"])] * 4


def test_too_much_waiting_audio_is_a_429_before_the_body(rig, clients):
    server, faults = rig
    with held(server, faults, clients):
        (just_under,) = queue_up(server, clients, [wav(noise(20 * 16_000 - 1))])
        last = clients.submit(server.transcribe, CLIP["path"])
        wait_until(lambda: server.metric("portavox_queue_depth") == 2)
        with closing(start_upload(server.url, multipart(b"never sent"), sent=0)) as connection:
            assert reply_of(connection)[1]["error"]["code"] == "queue_full"
        refused = server.transcribe(CLIP["path"])
        assert refused.status_code == 429 and int(refused.headers["retry-after"]) >= 1
        assert [server.client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert just_under.result().status_code == last.result().status_code == 200


def test_too_many_uploads_is_a_429(rig):
    server, _ = rig
    wait_until(lambda: server.metric("portavox_requests_in_flight") == 0)
    body = multipart(CLIP["path"].read_bytes())
    uploads = [start_upload(server.url, body, sent=100) for _ in range(8)]
    wait_until(lambda: server.metric("portavox_requests_in_flight") == 8)
    assert outcome(server.transcribe(CLIP["path"])) == (429, "too_many_requests")
    for upload in uploads:
        with closing(upload):
            upload.send(body[100:])
            assert is_right(reply_of(upload)[1]["text"], CLIP)


def test_the_newest_upload_of_the_client_with_the_most_gives_way(rig):
    server, _ = rig
    wait_until(lambda: server.metric("portavox_requests_in_flight") == 0)
    body = multipart(CLIP["path"].read_bytes())
    with ExitStack() as stack:
        opened = []
        while len(opened) < 8:
            opened.append(stack.enter_context(closing(start_upload(server.url, body, 2000, GREEDY))))
            wait_until(lambda: server.metric("portavox_requests_in_flight") == len(opened))
        assert server.transcribe(CLIP["path"], GREEDY).status_code == 429
        assert server.transcribe(CLIP["path"], MODEST).status_code == 200
        status, reply = reply_of(opened.pop())
        assert (status, reply["error"]["code"]) == (429, "too_many_requests")
        for connection in opened:
            connection.send(body[2000:])
            assert reply_of(connection)[0] == 200


def test_a_session_is_found_room_without_ending_another(rig):
    server, _ = rig
    with ExitStack() as stack:
        opened = [stack.enter_context(session(server, additional_headers=GREEDY)) for _ in range(2)]
        with pytest.raises(InvalidStatus):
            stack.enter_context(session(server, additional_headers=GREEDY))
        opened.append(stack.enter_context(session(server, additional_headers=MODEST)))
        assert all(client.say(CLIP["audio"])["transcript"] for client in opened)


@pytest.mark.parametrize("stream", ["false", "true"])
def test_abandoned_work_never_reaches_the_device(rig, clients, stream):
    server, faults = rig
    with held(server, faults, clients) as blocker:
        with closing(start_upload(server.url, multipart(wav(noise(9_999)), [("stream", stream)]))):
            wait_until(lambda: server.metric("portavox_queue_depth") == 1)
        wait_until(lambda: server.metric("portavox_queue_depth") == 0)
    assert blocker.result().status_code == server.transcribe(CLIP["path"]).status_code == 200
    assert not any(9_999 in batch for batch in faults.batches())
    assert server.metric("portavox_dropped_jobs_total", reason="abandoned") >= 1


def test_one_bad_clip_does_not_fail_its_batch_mates(rig, clients):
    server, faults = rig
    with held(server, faults, clients):
        bad, *good = queue_up(server, clients, [wav(noise(POISON)), CLIP["path"], CLIP["path"]])
    assert outcome(bad.result()) == (500, "internal_error")
    assert all(is_right(request.result().json()["text"], CLIP) for request in good)
    assert any(POISON in batch and len(batch) == 3 for batch in faults.batches())
    logged = [line for line in server.records() if line["message"] == "Unexpected error"]
    assert [line["request_id"] for line in logged] == [bad.result().headers["x-request-id"]]
    assert "private transcript" not in server.logs() + bad.result().text


def test_a_fallback_shows_in_the_log_the_backends_and_a_metric(rig):
    server, _ = rig
    (fallback,) = server.client.get("/v1/backends").json()["data"][0]["fallbacks"]
    assert server.logs().count(fallback["reason"]) == 1
    assert server.metric("portavox_fallbacks", operation="normalization") == 1


def test_at_overload_there_are_only_right_answers_and_429s(rig, clients):
    server, faults = rig

    def client(index):
        clip = CLIPS[index % len(CLIPS)]
        with closing(connect(server.url)) as connection:
            replies = [post(connection, multipart(clip["path"].read_bytes())) for _ in range(10)]
        assert all(is_right(body["text"], clip) for status, body in replies if status == 200)
        return {status for status, _ in replies}

    with faults.on("slow", 0.05):
        assert set().union(*clients.map(client, range(16))) == {200, 429}


def test_out_of_memory_lowers_the_budget_and_a_dead_device_ends_the_process(faults, clients):
    with serve(**faults.options) as server:
        with faults.on("small"):
            for _ in range(2):
                with held(server, faults, clients):
                    requests = queue_up(server, clients, [CLIP["path"]] * 4)
                    seen = len(faults.batches())
                assert all(is_right(request.result().json()["text"], CLIP) for request in requests)
        assert [len(batch) for batch in faults.batches()[seen:]] == [2, 2]
        assert server.metric("portavox_batch_budget_seconds") == pytest.approx(
            2 * len(CLIP["audio"]) / 16_000
        )

        with held(server, faults, clients) as running:
            waiting = queue_up(server, clients, [CLIP["path"]] * 3)
            (faults.folder / "dead").touch()
        for reply in (request.result() for request in [running, *waiting]):
            assert outcome(reply) == (503, "device_lost") and "retry-after" in reply.headers
        assert server.process.wait(300) == 1
        assert "illegal memory access" in server.logs()


def test_waiting_has_a_deadline_and_a_hung_device_fails_health(faults, clients):
    with serve("--queue-timeout", 1, "--device-timeout", 2, **faults.options) as server:
        with held(server, faults, clients) as running:
            waiting = server.transcribe(wav(noise(9_999)))
            assert outcome(running.result()) == (503, "device_hung")
            # On a very slow machine the device may be given up first.
            assert outcome(waiting) in [(429, "queue_timeout"), (503, "device_hung")]
            assert outcome(server.client.get("/healthz")) == (503, "device_hung")
            assert outcome(server.transcribe(CLIP["path"])) == (503, "device_hung")
        wait_until(lambda: server.client.get("/healthz").status_code == 200)
        assert not any(9_999 in batch for batch in faults.batches())

        with held(server, faults, clients) as running:
            running.result()
            server.process.terminate()
            assert server.process.wait(300) == 1


def test_a_server_whose_device_stays_hung_exits_by_itself(faults, clients):
    with serve("--device-timeout", 1, "--exit-after-hung", 0.5, **faults.options) as server:
        with held(server, faults, clients) as running:
            assert outcome(running.result()) == (503, "device_hung")
            assert server.process.wait(300) == 1
        assert "exits to be restarted" in server.logs()


def test_sigterm_turns_readiness_off_and_finishes_all_accepted_work(faults, clients):
    with serve(**faults.options) as server:
        body = multipart(CLIP["path"].read_bytes())
        with held(server, faults, clients) as running:
            waiting = queue_up(server, clients, [clip["path"] for clip in CLIPS])
            uploading = start_upload(server.url, body, sent=100)
            wait_until(lambda: server.metric("portavox_requests_in_flight") == len(CLIPS) + 2)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.client.get("/readyz").status_code == 503)
            assert server.client.get("/healthz").status_code == 200
            assert outcome(server.transcribe(CLIP["path"])) == (503, "draining")
        assert running.result().status_code == 200
        assert all(is_right(r.result().json()["text"], clip) for r, clip in zip(waiting, CLIPS, strict=True))
        with closing(uploading):
            uploading.send(body[100:])
            assert is_right(reply_of(uploading)[1]["text"], CLIP)
        assert server.process.wait(300) == 0


def test_loading_answers_probes_only_and_a_shutdown_delay_keeps_serving(faults):
    (faults.folder / "loading").touch()
    with serve("--shutdown-delay", 3600, ready=False, **faults.options) as server:
        assert server.client.get("/healthz").json() == {"status": "loading"}
        assert server.client.get("/metrics").status_code == 200
        for path in ("/readyz", "/v1/models", "/v1/backends", "/", "/openapi.json"):
            assert outcome(server.client.get(path)) == (503, "loading")
        assert outcome(server.transcribe(CLIP["path"])) == (503, "loading")

        (faults.folder / "loading").unlink()
        server.wait_ready()
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: server.client.get("/readyz").status_code == 503)
        assert is_right(server.transcribe(CLIP["path"]).json()["text"], CLIP)

        server.process.send_signal(signal.SIGINT)  # a second Ctrl-C does not wait
        assert server.process.wait(300) == -signal.SIGINT
        with pytest.raises(httpx.TransportError):
            server.client.get("/healthz")


HELD_DECODES = """
import os, pathlib, time, uuid
from portavox.audio import Recording
from portavox.cli import main

folder, real_blocks = pathlib.Path(os.environ["FAULTS"]), Recording.blocks

def blocks(self):
    (folder / f"decoding-{uuid.uuid4()}").touch()
    while (folder / "hold").exists():
        time.sleep(0.01)
    yield from real_blocks(self)

Recording.blocks = blocks
main()
"""


def test_recordings_past_the_limit_on_decodes_wait_in_order(faults):
    def started():
        return len(list(faults.folder.glob("decoding-*")))

    with serve("--max-decodes", 2, program=["-c", HELD_DECODES], env=faults.options["env"]) as server:
        with faults.on("hold"):
            flac = wav(CLIP["audio"], kind="FLAC")  # a short WAV needs no decoder
            uploads = [start_upload(server.url, multipart(flac)) for _ in range(3)]
            wait_until(lambda: started() >= 2 and server.metric("portavox_requests_in_flight") == 3)
            for _ in range(10):  # the event loop is free, and has had every chance to start the third
                assert server.client.get("/healthz").status_code == 200
            assert started() == 2
        for upload in uploads:
            with closing(upload):
                assert is_right(reply_of(upload)[1]["text"], CLIP)
        assert started() == 3
