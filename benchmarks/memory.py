"""Measures a real server's resident memory, on a tiny model unless one is named. Linux only."""

import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
from common import RATE, commands, describe, megabytes, read_clips, reset_peak_memory, serve

import support
from support import live
from support import mixed_traffic as mixed
from support.server import serve as serve_tiny
from support.traffic import wav

SPEECH = np.concatenate([np.r_[clip["audio"], live.silence(1)] for clip in support.clips()])
MINUTE = np.resize(SPEECH, 60 * RATE)
ROUNDS = 8
# How much each reading may grow in a soak. Memory varies with the batches that happen to form, and each
# client may start a thread.
MAX_GROWTH = {"memory_mb": 40, "threads": mixed.CLIENTS, "descriptors": 0}


def send(server, route, file, fields):
    server.client.post(
        f"/v1/audio/{route}", files={"file": file}, data=fields, timeout=None
    ).raise_for_status()


def peak_during(server, route, file, fields):
    reset_peak_memory(server.process.pid)
    send(server, route, file, fields)
    return megabytes(server, "VmHWM")


def upload(minutes: int = 180):
    """Measure the peak for a long WAV with word times, and for one a tenth as long, each on a new server."""
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    for length in (max(1, minutes // 10), minutes):
        with tempfile.TemporaryFile() as file, serve_tiny() as server:
            with soundfile.SoundFile(file, "w", RATE, 1, format="WAV") as sound:
                for _ in range(length):
                    sound.write(MINUTE)
            print(f"{length} minutes: {peak_during(server, 'transcriptions', file, fields)} MB")


def session(minutes: int = 60):
    """Compare memory at the start and the end of one long session, sent as fast as the server takes it."""
    with serve_tiny() as server, live.session(server, detect=True) as client:
        resident = []
        for _ in range(minutes):
            client.append(MINUTE)
            client.sync()
            resident.append(megabytes(server))
        turns = len(client.texts(len(client.seen(live.COMMITTED))))
    tenth = max(1, minutes // 10)
    print(
        f"{turns} turns: {max(resident[:tenth])} MB in the first tenth, {max(resident[-tenth:])} in the last"
    )


def score(model: str = "parakeet", precision: str = "auto", seconds: int = 60):
    """Measure how much more memory scoring a recording's text takes than transcribing it."""
    clips = support.clips()
    audio = np.concatenate([clip["audio"] for clip in clips])
    text = " ".join([clip["text"] for clip in clips] * round(seconds * RATE / len(audio)))
    file = wav(np.resize(audio, seconds * RATE))
    with serve(model, precision) as server:
        describe(server)
        transcribing = peak_during(server, "transcriptions", file, {})
        added = peak_during(server, "scores", file, {"text": text}) - transcribing
    print(f"transcribing peaks at {transcribing} MB, and scoring {len(text)} characters adds {added} MB")


def load(
    manifest: Path,
    model: str = "parakeet",
    precision: str = "auto",
    clients: int = 16,
    clips: int = 64,
    minutes: int = 15,
):
    """Measure one server's peak under many clients, and then on one long recording of the same clips."""
    waveforms = [clip.audio for clip in read_clips(manifest)[:clips]]
    with serve(model, precision, "--queue-timeout", 3600) as server, ThreadPoolExecutor(clients) as pool:
        describe(server)
        print(f"At rest: {megabytes(server)} MB")
        reset_peak_memory(server.process.pid)
        list(pool.map(lambda waveform: send(server, "transcriptions", wav(waveform), {}), waveforms))
        print(f"{clients} clients: {megabytes(server, 'VmHWM')} MB")
        recording = wav(np.resize(np.concatenate(waveforms), minutes * 60 * RATE))
        print(f"{minutes} minutes: {peak_during(server, 'transcriptions', recording, {})} MB")


def soak(requests: int = 50_000):
    """Send mixed traffic.

    Exit with 1 if memory, threads or descriptors grow, or the server logs a problem.
    """
    rng, readings = random.Random(0), []
    with (
        tempfile.TemporaryDirectory() as spool,
        serve_tiny("--spool-dir", spool, model=mixed.MODEL) as server,
    ):
        mixed.warm_up(server)
        for index in range(ROUNDS):
            kinds = rng.choices(list(mixed.MIX), list(mixed.MIX.values()), k=requests // ROUNDS)
            mixed.send(server, kinds, seed=index)
            process = mixed.at_rest(server)
            if files := mixed.temporary_files(server, Path(spool).resolve()):
                sys.exit(f"Left behind: {files}")
            held = megabytes(server), process.num_threads(), process.num_fds()
            readings.append(held)
            print(dict(zip(MAX_GROWTH, held, strict=True)), flush=True)
        complaints = mixed.complaints(server)
    # Single readings vary, but a leak raises all late ones: compare the lowest late with the highest early.
    growth = np.min(readings[-ROUNDS // 4 :], axis=0) - np.max(readings[: ROUNDS // 4], axis=0)
    grown = [name for name, more in zip(MAX_GROWTH, growth, strict=True) if more > MAX_GROWTH[name]]
    if grown or complaints:
        sys.exit(f"Grown: {grown}. The server's complaints: {complaints[:10]}")


if __name__ == "__main__":
    commands(upload, session, score, load, soak)
