"""Measures the throughput and latency of a real server on loopback."""

import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from common import GAP_SECONDS, RATE, commands, describe, read_clips, serve, speak_together

import support
from portavox_models import Recognizer
from support import live
from support.server import serve as serve_tiny
from support.traffic import connect, multipart, post, wav

CLIENTS = 16
OVERLOAD_FACTOR = 5  # times the server's capacity


def loadtest(server, clips, *flags):
    """Run `portavox loadtest` on the clips, and return its results."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as manifest:
        for clip in clips:
            print(
                json.dumps({"audio_filepath": str(clip.path), "text": clip.text}), file=manifest, flush=True
            )
        command = [sys.executable, "-m", "portavox", "loadtest", server.url, "--audio", manifest.name]
        command += ["--json", "--timeout", "3600", "--max-error-rate", "1", *map(str, flags)]
        return json.loads(subprocess.check_output(command))["levels"][0]


def peak_rtfx(server, clips):
    level = loadtest(server, clips, "--clients", CLIENTS, "--requests", len(clips))
    assert not level["errors"], level["errors"]
    return level["rtfx"]


def throughput(manifest: Path, model: str = "parakeet", precision: str = "auto", clips: int = 48):
    """Compare RTFx over HTTP with the same model's in process on decoded audio, by the better of two runs."""
    chosen = read_clips(manifest)[:clips]
    waveforms = [clip.audio for clip in chosen]

    def in_process():
        start = time.perf_counter()
        recognizer.transcribe(waveforms)
        return sum(clip.seconds for clip in chosen) / (time.perf_counter() - start)

    with serve(model, precision, "--queue-timeout", 3600) as server:  # or a slow machine would refuse some
        describe(server)
        recognizer = Recognizer.load(model, precision=precision)
        direct, served = np.max([(in_process(), peak_rtfx(server, chosen)) for _ in range(2)], axis=0)
    print(f"RTFx {direct:.1f} in process and {served:.1f} over HTTP: {served / direct:.2f} times")


def overload(
    manifest: Path, model: str = "parakeet", precision: str = "auto", clips: int = 32, seconds: int = 120
):
    """Send five times the server's peak load at a fixed rate, and measure how much of the peak it keeps."""
    chosen, probes = read_clips(manifest)[:clips], []
    with serve(model, precision) as server, ThreadPoolExecutor(1) as pool:
        describe(server)
        peak = max(peak_rtfx(server, chosen) for _ in range(2))
        rate = OVERLOAD_FACTOR * peak / np.mean([clip.seconds for clip in chosen])
        flood = pool.submit(loadtest, server, chosen, "--rate", rate, "--duration", seconds)
        while not flood.done():
            probes.append(server.client.get("/healthz").raise_for_status().elapsed.total_seconds())
            time.sleep(0.1)
        peak = max(peak, peak_rtfx(server, chosen))
    share = flood.result()["rtfx"] / peak
    print(
        f"{share:.0%} of the peak RTFx of {peak:.1f}; /healthz p99 {1000 * np.percentile(probes, 99):.0f} ms"
    )


def overhead(requests: int = 320):
    """Measure the CPU that a 10 s WAV costs in every thread but the one that runs the model. Linux only."""
    body = multipart(wav(np.concatenate([clip["audio"] for clip in support.clips()])[: 10 * RATE]))

    def send(count):
        with closing(
            connect(server.url)
        ) as connection:  # http.client is cheap, and the client shares the CPU
            for _ in range(count):
                assert post(connection, body)[0] == 200

    def milliseconds():
        threads = Path(f"/proc/{server.process.pid}/task").iterdir()
        return {int(each.name): int((each / "schedstat").read_text().split()[0]) / 1e6 for each in threads}

    with serve_tiny() as server:
        send(20)
        for clients in (1, CLIENTS):
            before, counts = milliseconds(), [requests // clients] * clients
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(send, counts))
            spent = {thread: total - before.get(thread, 0) for thread, total in milliseconds().items()}
            model_thread = max(spent.keys() - {server.process.pid}, key=spent.get)
            del spent[model_thread]
            print(f"{clients} clients: {sum(spent.values()) / sum(counts):.1f} ms of CPU a request")


def delays(server, clips, events):
    """Yield four delays for each clip, in seconds.

    They run from the start of speech to the first word, from the end of speech to `speech_stopped` and to the
    final text, and from `speech_stopped` to the final text.
    """
    stops, offset = [event for event in events if event["type"] == live.STOPPED], 0.0
    for clip in clips:
        fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
        words = server.transcribe(clip.path, **fields).json()["words"]
        end = offset + clip.seconds + GAP_SECONDS
        turns = {stop["item_id"] for stop in stops if offset < stop["audio_end_ms"] / 1000 <= end}
        own = [event for event in events if event.get("item_id") in turns]
        first = min(event["at"] for event in own if event["type"] == live.DELTA)
        stop, text = (
            max(event["at"] for event in own if event["type"] == kind) - offset - words[-1]["end"]
            for kind in (live.STOPPED, live.COMPLETED)
        )
        yield first - offset - words[0]["start"], stop, text, text - stop
        offset = end


def latency(
    manifest: Path,
    model: str = "parakeet",
    precision: str = "auto",
    sessions: list[int] = (1,),
    sentences: int = 9,
    window_ms: int = 500,
    semantic: bool = False,
):
    """Measure live latency on clips of 3 to 10 s, sent in real time.

    An upload's word times say where the speech starts and ends.
    """
    clips = [clip for clip in read_clips(manifest) if 3 <= clip.seconds <= 10]
    random.Random(0).shuffle(clips)
    detection = {"type": "semantic_vad" if semantic else "server_vad", "silence_duration_ms": window_ms}
    names = "first word", "window closed", "final text", "text after the window"
    with serve(model, precision, "--max-sessions", max(sessions)) as server:
        describe(server)
        for count in sessions:
            shares = [clips[first::count][:sentences] for first in range(count)]
            by_session = zip(shares, speak_together(server, shares, True, detection), strict=True)
            found = [each for share, events in by_session for each in delays(server, share, events)]
            figures = zip(names, *np.percentile(found, [50, 90], axis=0), strict=True)
            print(f"{count} sessions:", "; ".join("{} {:.2f} s (p90 {:.2f})".format(*row) for row in figures))


if __name__ == "__main__":
    commands(throughput, overload, overhead, latency)
