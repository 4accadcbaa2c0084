"""Throughput over HTTP, beside the same model in process and transformers' CTC model, in one run.

    python benchmarks/http_throughput.py MANIFEST [--peer-python PYTHON]

The clips are the manifest's first, as they are coded, in their own mixed order. In process and for the peer
they are decoded beforehand. The contestants take turns, and each one's best turn counts.
The peer runs in BF16, or in FP32 with --precision fp32.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import soundfile
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

PEER_MODEL = "facebook/wav2vec2-base-960h"


def paths_of(manifest, count):
    rows = map(json.loads, manifest.read_text().splitlines()[:count])
    return [manifest.parent / row["audio_filepath"] for row in rows]


def seconds_for(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def be_the_peer(waveforms, bf16):
    """Runs in the peer's environment. One clip at a time, since padding changes this model's text."""
    from transformers import AutoModelForCTC

    model = AutoModelForCTC.from_pretrained(PEER_MODEL).eval().to(torch.bfloat16 if bf16 else torch.float32)

    def transcribe(clips):
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            for clip in map(torch.from_numpy, clips):
                model(((clip - clip.mean()) / clip.std())[None]).logits.argmax(-1)

    transcribe(waveforms[:4])
    print("ready", flush=True)
    for _ in sys.stdin:
        transcribe(waveforms)
        print("done", flush=True)


def start_peer(python, stack):
    command = [python, *sys.argv, "--be-the-peer"]
    peer = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    assert peer.stdout.readline() == b"ready\n"

    def turn():
        peer.stdin.write(b"\n")
        peer.stdin.flush()
        assert peer.stdout.readline() == b"done\n"

    return turn


def our_contestants(options, paths, waveforms, stack):
    from portavox_models import Recognizer
    from support.server import serve
    from support.traffic import connect, multipart, post

    flags = ["--precision", options.precision, "--device", options.device]
    flags += ["--queue-timeout", "3600"]  # or a slow machine would refuse some of the clients
    server = stack.enter_context(serve(*flags, model=options.model, env={"OMP_NUM_THREADS": None}))
    recognizer = Recognizer.load(options.model, device=options.device, precision=options.precision)
    bodies = [multipart(path.read_bytes()) for path in paths]

    def client(remaining):
        with closing(connect(server.url)) as connection:
            for body in remaining:
                status, reply = post(connection, body)
                assert status == 200, reply

    def over_http(clients, bodies=bodies):
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(client, [iter(bodies)] * clients))

    over_http(8, bodies[:8])
    recognizer.transcribe(waveforms[:8])
    return {
        "in process": partial(recognizer.transcribe, waveforms),
        "16 clients": partial(over_http, 16),
        "8 clients": partial(over_http, 8),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--clips", type=int, default=64)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--peer-python", help="a Python that has transformers")
    parser.add_argument("--be-the-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    paths = paths_of(options.manifest, options.clips)
    waveforms = [soundfile.read(path, dtype="float32")[0] for path in paths]
    if options.be_the_peer:
        return be_the_peer(waveforms, bf16=options.precision != "fp32")

    with ExitStack() as stack:
        contestants = our_contestants(options, paths, waveforms, stack)
        if options.peer_python:
            contestants["transformers"] = start_peer(options.peer_python, stack)
        turns = [
            {name: seconds_for(work) for name, work in contestants.items()} for _ in range(options.turns)
        ]
    audio = sum(map(len, waveforms)) / 16_000
    rtfx = {name: audio / min(turn[name] for turn in turns) for name in contestants}
    print(f"{len(paths)} clips, {audio:.0f} s of audio")
    for name in contestants:
        print(f"{name:13} RTFx {rtfx[name]:6.1f}  turns {[round(audio / turn[name], 1) for turn in turns]}")
    missed = False
    for ours, theirs, target in [("16 clients", "in process", 0.9), ("8 clients", "transformers", 1.2)]:
        if theirs in rtfx:
            print(f"{ours} over {theirs}: {rtfx[ours] / rtfx[theirs]:.2f} (target {target})")
            missed |= rtfx[ours] / rtfx[theirs] < target
    return missed


if __name__ == "__main__":
    sys.exit(main())
