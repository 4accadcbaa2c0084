"""Seconds from process start to first text, and peak resident memory, with every cache warm.

Usage: second_start.py [MODEL.nemo] [--runs 3]      (after scripts/peers.sh; Linux)
Each contender starts once unmeasured, then the median of the runs is printed. The exit status is 1
unless Portavox needs at most a third of NeMo's time and 60% of its memory.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[1]
CLIP = ROOT / "tests/fixtures/nemo/clips/clip6.flac"
NEMO_PYTHON = ROOT / os.environ.get("PORTAVOX_NEMO_ENV", ".peers/nemo") / "bin/python"
MODEL = ROOT / os.environ.get("PORTAVOX_FULL_SIZE", ".peers/full") / "parakeet-tdt-0.6b.nemo"
NEMO = """
import sys
from nemo.collections.asr.models import ASRModel
model = ASRModel.restore_from(sys.argv[1], map_location="cpu")
print("TEXT", model.transcribe([sys.argv[2]], verbose=False)[0].text, flush=True)
"""
TIME_SHARE, MEMORY_SHARE = 1 / 3, 0.6


def measure(command, first_text):
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        text = first_text(process)
        seconds = time.perf_counter() - began
    finally:
        with suppress(ProcessLookupError):
            os.kill(process.pid, 9)  # Popen.kill would reap a finished process, and its usage with it
        usage = os.wait4(process.pid, 0)[2]
    if not text:
        sys.exit(f"No text came from: {' '.join(map(str, command))}")
    return seconds, usage.ru_maxrss * 1024 / 1e9


def line_with(mark, process):
    return next((line.strip() for line in process.stdout if mark in line), None)


def nemo(model):
    return measure([NEMO_PYTHON, "-c", NEMO, model, CLIP], partial(line_with, "TEXT"))


def transcribe(model, precision):
    flags = ["--model", model, "--device", "cpu", "--precision", precision]
    return measure([sys.executable, "-m", "portavox", "transcribe", CLIP, *flags], partial(line_with, ""))


def serve(model, precision):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def first_reply(process):
        if not line_with("curl", process):  # printed once the server is warm
            return None
        url = f"http://127.0.0.1:{port}/v1/audio/transcriptions"
        return client.post(url, files={"file": CLIP.read_bytes()}).raise_for_status().json()["text"]

    flags = ["--model", model, "--device", "cpu", "--precision", precision, "--port", str(port)]
    with httpx.Client(timeout=600, trust_env=False) as client:
        return measure([sys.executable, "-m", "portavox", "serve", *flags], first_reply)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--precision", nargs="+", default=["auto", "fp32"])
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # compiled modules are one of the caches
    contenders = {"NeMo": nemo} | {
        f"{command.__name__} {precision}": partial(command, precision=precision)
        for precision in arguments.precision
        for command in (transcribe, serve)
    }
    results, met = {}, True
    for name, run in contenders.items():
        _, *runs = (run(arguments.model) for _ in range(1 + arguments.runs))
        results[name] = seconds, gigabytes = [statistics.median(each) for each in zip(*runs, strict=True)]
        shares = {
            "of_nemos_time": seconds / results["NeMo"][0],
            "of_its_memory": gigabytes / results["NeMo"][1],
        }
        met &= name == "NeMo" or (
            shares["of_nemos_time"] <= TIME_SHARE and shares["of_its_memory"] <= MEMORY_SHARE
        )
        figures = {"seconds": seconds, "peak_gb": gigabytes} | shares
        print(
            json.dumps({"run": name} | {key: round(value, 2) for key, value in figures.items()}), flush=True
        )
    sys.exit(not met)


if __name__ == "__main__":
    main()
