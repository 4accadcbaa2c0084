"""Times Portavox beside NeMo, onnx-asr, whisper.cpp, transformers and faster-whisper on the CPU.

Run scripts/peers.sh first.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import soundfile
from common import RATE, ROOT, Clip, commands, describe, read_clips, serve

from support.traffic import connect, multipart, post, wav

PEER_PYTHON = ROOT / os.environ.get("PORTAVOX_NEMO_ENV", ".peers/nemo") / "bin/python"
WHISPER_PYTHON = ROOT / os.environ.get("PORTAVOX_WHISPER_ENV", ".peers/whisper") / "bin/python"
FULL_SIZE = ROOT / os.environ.get("PORTAVOX_FULL_SIZE", ".peers/full")
PARAKEET = str(FULL_SIZE / "parakeet-tdt-0.6b.nemo")
PORTAVOX = (sys.executable, "-m", "portavox")
CLIP = ROOT / "tests/fixtures/nemo/clips/clip6.flac"
# Each load is the number of Portavox's clients, a peer's batch size, and the number of clips in a round.
LOADS = (16, 8, 16), (1, 1, 4)
NEMO_START = """
import sys
from nemo.collections.asr.models import ASRModel
model = ASRModel.restore_from(sys.argv[1], map_location="cpu")
print("TEXT", model.transcribe([sys.argv[2]], verbose=False)[0].text, flush=True)
"""


def run(*command, mark=""):
    """Run a command.

    Return its first line that starts with `mark`, the seconds until then, and its peak GB.
    """
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        line = next((line.removeprefix(mark) for line in process.stdout if line.startswith(mark)), None)
        seconds = time.perf_counter() - began
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or line is None:
        sys.exit(f"{command[0]} gave no result: see above.")
    return line, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@contextmanager
def portavox_server(model, precision, **fields):
    with serve(model, precision, "--device", "cpu", "--queue-timeout", 3600) as server:
        describe(server)

        def send(body):
            with closing(connect(server.url, timeout=3600)) as connection:
                status, reply = post(connection, body)
            assert status == 200 and reply["text"], reply

        def seconds_for(clips, clients, _):
            bodies = [multipart(wav(clip.audio), fields.items()) for clip in clips]
            began = time.perf_counter()
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(send, bodies))
            return time.perf_counter() - began

        yield seconds_for


@contextmanager
def peer(name, model, precision, python=PEER_PYTHON):
    script = python, Path(__file__).with_name("contestant.py")
    if name == "onnx-asr":
        subprocess.run([*script, "export", model], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*script, name, model, precision], **pipes) as process:

        def seconds_for(clips, _, batch_size):
            print(
                json.dumps([batch_size, [str(clip.path) for clip in clips]]), file=process.stdin, flush=True
            )
            return next(float(line.split()[1]) for line in process.stdout if line.startswith("SECONDS "))

        yield seconds_for


@contextmanager
def whisper_cpp(model, precision):
    """Time whisper.cpp by its own clock, without loading the model. It has no batches."""
    weights = f"{Path(model).with_suffix('')}-{precision}.bin"

    def seconds_for(clips, *_):
        command = ["parakeet-cli", "--threads", os.environ["OMP_NUM_THREADS"], "--model", weights]
        done = subprocess.run(command + [clip.path for clip in clips], capture_output=True, text=True)
        assert sum(map(bool, done.stdout.splitlines())) == len(clips), done.stderr
        milliseconds = dict(re.findall(r"(load|total) time = *([\d.]+)", done.stderr))
        return (float(milliseconds["total"]) - float(milliseconds["load"])) / 1000

    yield seconds_for


def race(contestants, clips, rounds):
    """Print each contestant's best RTFx.

    A contestant is a function that times some clips, and they run alternately.
    """
    for seconds_for in contestants.values():
        seconds_for(clips[-2:], 2, 2)
    fresh = iter(clips)
    for clients, batch_size, count in LOADS:
        best = dict.fromkeys(contestants, 0.0)
        for _ in range(rounds):
            chosen = [next(fresh) for _ in range(count)]
            for name, seconds_for in contestants.items():
                rtfx = sum(clip.seconds for clip in chosen) / seconds_for(chosen, clients, batch_size)
                best[name] = max(best[name], rtfx)
        speeds = ", ".join(f"{name} {rtfx:.1f}" for name, rtfx in best.items())
        print(f"RTFx with {clients} at once, or at batch {batch_size}: {speeds}", flush=True)


def speed(
    manifest: Path,
    contestants: list[str],
    model: str = PARAKEET,
    served: str = "",
    rounds: int = 3,
    threads: int = 2,
):
    """Time Portavox over HTTP and peers in process. Name them as in portavox:auto nemo:bf16 onnx-asr:int8.

    Every round has new clips of 5 to 10 s, of lengths that no contestant has seen.
    --served names another model of the same size for Portavox, such as parakeet. On random weights its
    repair stage would retry the nonsense, which the peers do not.
    whisper.cpp:q8_0 needs its parakeet-cli on the PATH, and MODEL-q8_0.bin, from its own converter and
    parakeet-quantize, beside MODEL.nemo.
    """
    clips = list({clip.seconds: clip for clip in read_clips(manifest) if 5 <= clip.seconds <= 10}.values())
    if len(clips) < (needed := rounds * sum(count for *_, count in LOADS) + 2):
        sys.exit(f"{manifest} has fewer than {needed} lengths of clip between 5 and 10 s.")
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    with ExitStack() as stack:
        started = {}
        for contestant in contestants:
            name, precision = contestant.split(":")
            start = {"portavox": portavox_server, "whisper.cpp": whisper_cpp}.get(name, partial(peer, name))
            weights = served if served and name == "portavox" else model
            started[contestant] = stack.enter_context(start(weights, precision))
        race(started, clips, rounds)


def whisper(
    manifest: Path,
    model: str = "openai/whisper-large-v3-turbo",
    rounds: int = 2,
    long_seconds: int = 120,
    threads: int = 2,
):
    """Time Portavox over HTTP and faster-whisper in process, in INT8 on the same weights, given English.

    The loads are one clip at a time, 16 at once, and one long recording of joined clips. Only the first is
    repeated for `rounds`, and the best round counts.
    """
    converted = FULL_SIZE / f"{model.rpartition('/')[2]}-ct2"
    if not converted.exists():
        files = "--copy_files", "tokenizer.json", "preprocessor_config.json"
        converter = WHISPER_PYTHON.with_name("ct2-transformers-converter")
        flags = "--model", model, "--output_dir", converted, "--quantization", "int8", *files
        subprocess.run([converter, *flags], check=True)
    all_clips = read_clips(manifest)
    fresh = (clip for clip in all_clips if 5 <= clip.seconds <= 10)
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    with ExitStack() as stack:
        contestants = {"Portavox": stack.enter_context(portavox_server(model, "int8", language="en"))}
        for name in ("faster-whisper", "faster-whisper-batched"):
            contestants[name] = stack.enter_context(peer(name, converted, "int8", WHISPER_PYTHON))
        long_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "long.wav")
        joined = np.concatenate([clip.audio for clip in all_clips[:long_seconds]])
        soundfile.write(long_path, joined[: long_seconds * RATE], RATE)

        warm_up = [next(fresh)]
        for seconds_for in contestants.values():
            seconds_for(warm_up, 1, 1)
        loads = {
            "1 client": [[next(fresh)] for _ in range(rounds)],
            "16 clients": [[next(fresh) for _ in range(16)]],
            f"{long_seconds} s recording": [[Clip(long_path, "")]],
        }
        for load, all_rounds in loads.items():
            best = dict.fromkeys(contestants, 0.0)
            for clips, (name, seconds_for) in product(all_rounds, contestants.items()):
                seconds = seconds_for(clips, len(clips), 8)
                best[name] = max(best[name], sum(clip.seconds for clip in clips) / seconds)
            ours, *theirs = best.values()
            speeds = ", ".join(f"{name} {rtfx:.2f}" for name, rtfx in best.items())
            print(f"RTFx, {load}: {speeds}. {ours / max(theirs):.2f} times the faster peer", flush=True)


def start(model: str = PARAKEET, precision: str = "auto", runs: int = 3, nemo: bool = True):
    """Time from process start to a short clip's text, after one untimed start that fills every cache."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # compiled modules are one of the caches
    flags = ("--model", model, "--device", "cpu", "--precision", precision)
    contestants = {"Portavox": lambda: run(*PORTAVOX, "transcribe", CLIP, *flags)}
    if nemo:
        contestants["NeMo"] = lambda: run(PEER_PYTHON, "-c", NEMO_START, model, CLIP, mark="TEXT")
    for name, once in contestants.items():
        _, *results = (once()[1:] for _ in range(1 + runs))
        seconds, peak = map(statistics.median, zip(*results, strict=True))
        print(f"{name}: {seconds:.1f} s, peak {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    commands(speed, whisper, start)
