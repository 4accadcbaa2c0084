"""Measures what one client's load does to the others, on a real server with default settings. Linux only."""

import asyncio
import json
import logging
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from socket import SHUT_RDWR
from threading import Event
from types import SimpleNamespace

import numpy as np
from common import RATE, commands, describe, megabytes, read_clips, reset_peak_memory, serve, speak
from websockets.exceptions import ConnectionClosed

from support import fuzzing, live
from support.recordings import with_ffmpeg
from support.server import serve as serve_tiny
from support.server import wait_until
from support.speaker_model import speaker_model
from support.traffic import TRANSCRIPTIONS, connect, multipart, start_upload, wav

GREEDY_CLIENT = {"X-Forwarded-For": "192.0.2.1"}  # on loopback, this header makes a request another client's
TURN_SECONDS = 2
SHORT_UPLOAD_SECONDS = 5
SHORT_UPLOAD_INTERVAL_SECONDS = 10
BURST_SECONDS = 0.3  # within which the events of one batch arrive


def speech_of(manifest, seconds):
    """Return `seconds` of speech, made by joining a manifest's clips and repeating them if need be."""
    parts, clips = [], iter(read_clips(manifest))
    while sum(map(len, parts)) < seconds * RATE and (clip := next(clips, None)):
        parts.append(clip.audio)
    return np.resize(np.concatenate(parts), seconds * RATE)


def beside(
    manifest: Path, model: str = "parakeet", precision: str = "auto", alone: int = 40, together: int = 60
):
    """Time a 30-minute upload alone, and then beside short uploads and a session that speaks every 3 s."""
    audio = speech_of(manifest, 1800)
    progress = []  # for each event of the long upload, its arrival and the end of its last word
    done = Event()
    body, short = wav(audio), wav(audio[: SHORT_UPLOAD_SECONDS * RATE])
    turns = np.split(audio[: together // 3 * TURN_SECONDS * RATE], together // 3)

    def upload():
        fields = {"stream": "true", "response_format": "verbose_json", "timestamp_granularities[]": "word"}
        with server.client.stream("POST", TRANSCRIPTIONS, files={"file": body}, data=fields) as reply:
            for line in reply.iter_lines():
                if line.startswith("data:") and (words := json.loads(line[5:]).get("words")):
                    progress.append((time.monotonic(), words[-1]["end"]))
                if done.is_set():
                    return

    def short_uploads():
        latencies = []
        while not done.wait(SHORT_UPLOAD_INTERVAL_SECONDS - (latencies[-1] if latencies else 0)):
            start = time.monotonic()
            server.transcribe(short).raise_for_status()
            latencies.append(time.monotonic() - start)
        return latencies

    def speed(start, end):
        """Return the long upload's RTFx, from the first end of a batch after `start` to the last
        before `end`.
        """
        within = [point for point in progress if start < point[0] < end - BURST_SECONDS]
        ends = [point for point in within if not any(0 < at - point[0] < BURST_SECONDS for at, _ in progress)]
        return (ends[-1][1] - ends[0][1]) / (ends[-1][0] - ends[0][0])

    with serve(model, precision) as server, ThreadPoolExecutor(2) as threads:
        describe(server)
        began, uploading = time.monotonic(), threads.submit(upload)
        time.sleep(alone)
        joined, shorts = time.monotonic(), threads.submit(short_uploads)
        events = asyncio.run(speak(server, [SimpleNamespace(audio=turn) for turn in turns], paced=True))
        ended = time.monotonic()
        assert not uploading.done(), "the upload ended too soon: shorten --alone and --together"
        done.set()
        latencies = shorts.result()

    stopped = {event["item_id"]: event for event in events if event["type"] == live.STOPPED}
    finals = [(event["at"], stopped[event["item_id"]]) for event in events if event["type"] == live.COMPLETED]
    for name, waits in {
        "the turn's end": [at - stop["at"] for at, stop in finals],
        "its last audio": [at - stop["audio_end_ms"] / 1000 for at, stop in finals],
    }.items():
        median, p90 = np.percentile(waits, [50, 90])
        print(
            f"{len(waits)} finals after {name}: median {median:.2f} s, p90 {p90:.2f}, most {max(waits):.2f}"
        )
    print(f"{len(latencies)} short uploads: median {np.median(latencies):.2f} s, most {max(latencies):.2f}")
    before, during = speed(began, joined), speed(joined, ended)
    print(f"The long upload: RTFx {before:.1f} alone, {during:.1f} beside the others ({during / before:.0%})")


def probe(url, stop):
    """Return the slowest /healthz until `stop` is set.

    It runs in its own process, so that the load's client does not delay it.
    """
    slowest = 0
    with closing(connect(url)) as connection:
        while not stop.wait(0.02):
            start = time.monotonic()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            slowest = max(slowest, time.monotonic() - start)
    return slowest


def trickle(server, audio):
    """Hold 256 uploads open without finishing them, and see whether another client is served."""
    body = multipart(wav(audio[: 30 * RATE]))
    with ExitStack() as stack:
        for _ in range(256):
            stack.enter_context(closing(start_upload(server.url, body, 2000, GREEDY_CLIENT)))
        wait_until(lambda: server.metric("portavox_requests_in_flight") == 256)
        return f"another client gets {server.transcribe(wav(audio[: 2 * RATE])).status_code}"


def numbers_as_keywords(server, _):
    """Send session updates of up to 20 MB whose keywords are JSON numbers."""
    with live.session(server) as client:
        for size in (1, 2, 8, 20):
            keywords = "1," * (size * 500_000)
            client.socket.send(
                f'{{"type":"session.update","session":{{"input_audio_transcription":{{"keywords":[{keywords}1]}}}}}}'
            )
            code = client.until("error")["error"]["code"]
    return code


def keywords_of_numbers(server, _):
    """Send 1,000 keywords of 20 numbers each, which must be spelled out in four languages."""
    rng, start = random.Random(1), time.monotonic()
    keywords = [" ".join(str(rng.randrange(1000, 10_000)) for _ in range(20)) for _ in range(1000)]
    with live.session(server) as client:
        client.update(transcription={"keywords": keywords, "languages": ["en", "de", "fr", "ru"]})
    return f"compiled in {time.monotonic() - start:.1f} s"


def long_appends(server, audio, seconds=12):
    """Send the largest possible audio messages on 16 sessions, and disconnect after `seconds`.

    Transcribing it all would take an hour.
    """
    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # it complains of sockets that are cut
    [chunk] = live.chunks(live.pcm(audio), 2**24)
    message = json.dumps({"type": "input_audio_buffer.append", "audio": chunk}).encode()

    def send(client):
        with suppress(ConnectionClosed):
            for _ in range(3):
                client.socket.send(message, text=True)

    with ThreadPoolExecutor(16) as threads, ExitStack() as stack:
        clients = [stack.enter_context(live.session(server, True, close_timeout=0)) for _ in range(16)]
        for client in clients:
            threads.submit(send, client)
        time.sleep(seconds)
        still_open = server.metric("portavox_sessions")
        for client in clients:
            client.socket.socket.shutdown(SHUT_RDWR)
    return f"{still_open:.0f} sessions still open"


def long_silences(server, audio):
    """Do as `long_appends` with silence, which never reaches the device and so meets no backpressure."""
    return long_appends(server, np.zeros_like(audio), seconds=8)


def leaving(server, audio):
    """Abandon uploads of compressed audio at different moments, and count the errors in the log."""
    body = multipart(with_ffmpeg(audio[: 30 * RATE], "ogg", "libopus", 48_000) * 20)
    for number in range(12):
        with closing(start_upload(server.url, body)):
            time.sleep(0.05 + 0.03 * number)
    wait_until(lambda: not server.metric("portavox_requests_in_flight"))
    raw = [line for line in server.logs().splitlines() if not line.startswith("{")]
    errors = [record for record in server.records() if record["level"] == "error"]
    return f"{len(raw)} raw lines and {len(errors)} errors in the log"


@contextmanager
def watched(server, prober, stop, found):
    """Append to `found` the memory that the block adds to the server, and the slowest /healthz during it."""
    reset_peak_memory(server.process.pid)
    before, probing = megabytes(server), prober.submit(probe, server.url, stop)
    try:
        yield
    finally:
        stop.set()
    found += [f"{megabytes(server, 'VmHWM') - before} MB more", f"/healthz at most {probing.result():.2f} s"]


def loads(manifest: Path, model: str = "parakeet", precision: str = "auto", only: str = ""):
    """Measure the memory that each hostile load adds, and how long it keeps /healthz waiting."""
    audio, spawn = speech_of(manifest, 490), get_context("spawn")
    with (
        serve(model, precision) as server,
        spawn.Manager() as manager,
        ProcessPoolExecutor(1, spawn) as prober,
    ):
        describe(server)
        prober.submit(int).result()
        with live.session(server, detect=True) as client:  # warm up, so that lazy imports are not counted
            client.update(transcription={"keywords": ["a 1"], "languages": ["en", "de", "fr", "ru"]})
        server.transcribe(wav(audio[: 5 * RATE])).raise_for_status()
        for load in (trickle, numbers_as_keywords, keywords_of_numbers, leaving, long_appends, long_silences):
            if only in load.__name__:
                wait_until(lambda: not server.metric("portavox_sessions"), "the last load to end")
                with watched(server, prober, manager.Event(), found := []):
                    found.append(load(server, audio))
                print(f"{load.__name__}: {', '.join(found)}", flush=True)


def fuzz(seeds: int = 20, count: int = 200):
    """Run the tests' fuzzer with more seeds, on a tiny model."""
    codes, statuses = Counter(), Counter()
    with serve_tiny("--speaker-model", speaker_model()) as server, fuzzing.capped(server):
        for seed in range(seeds):
            codes += fuzzing.fuzz_session(server, seed, count)
            statuses += fuzzing.fuzz_forms(server, seed, count)
        print(
            f"Events refused: {dict(codes)}\nForms: {dict(statuses)}\nPeak: {megabytes(server, 'VmHWM')} MB"
        )


if __name__ == "__main__":
    commands(beside, loads, fuzz)
