"""Portavox beside NeMo, onnx-asr and transformers on the CPU. Run scripts/peers.sh first."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from common import ROOT, commands, read_clips

PEER_PYTHON = ROOT / os.environ.get("PORTAVOX_NEMO_ENV", ".peers/nemo") / "bin/python"
PARAKEET = str(ROOT / os.environ.get("PORTAVOX_FULL_SIZE", ".peers/full") / "parakeet-tdt-0.6b.nemo")
PORTAVOX = (sys.executable, "-m", "portavox")
CLIP = ROOT / "tests/fixtures/nemo/clips/clip6.flac"
NEMO_START = """
import sys
from nemo.collections.asr.models import ASRModel
model = ASRModel.restore_from(sys.argv[1], map_location="cpu")
print("TEXT", model.transcribe([sys.argv[2]], verbose=False)[0].text, flush=True)
"""


def run(*command, mark=""):
    """The first line of output that starts with `mark`, the seconds until it came, and the peak in GB."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        line = next((line.removeprefix(mark) for line in process.stdout if line.startswith(mark)), None)
        seconds = time.perf_counter() - began
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or line is None:
        sys.exit(f"{command[0]} gave no result: see above.")
    return line, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def speed(manifest: Path, contestants: list[str], model: str = PARAKEET, clips: int = 16, threads: int = 2):
    """RTFx at batch 8 and 1. A contestant is portavox, nemo, onnx-asr or transformers, as in nemo:bf16."""
    chosen = [clip for clip in read_clips(manifest) if 5 <= clip.seconds <= 10][:clips]
    if len(chosen) < clips:
        sys.exit(f"{manifest} has fewer than {clips} clips of 5 to 10 s.")
    paths = [str(clip.path) for clip in sorted(chosen, key=lambda clip: clip.seconds)]
    plan = json.dumps({8: paths, 1: paths[::2]})  # every second clip halves the run and keeps the mix
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    script = Path(__file__).with_name("contestant.py")
    for name, precision in (contestant.split(":") for contestant in contestants):
        python = sys.executable if name == "portavox" else PEER_PYTHON
        if name == "portavox":  # it exits with 1 on a fallback, or on a precision that is only emulated
            flags = ("--model", model, "--device", "cpu", "--precision", precision)
            subprocess.run([*PORTAVOX, "doctor", *flags], stdout=sys.stderr, check=True)
        elif name == "onnx-asr":  # apart, so that its memory is not counted
            subprocess.run([python, script, "export", model], check=True)
        speeds, _, peak = run(python, script, name, model, precision, plan, mark="RTFx ")
        print(f"{name} in {precision}: RTFx {speeds.strip()}; peak {peak:.1f} GB", flush=True)


def start(model: str = PARAKEET, precision: str = "auto", runs: int = 3, nemo: bool = True):
    """From process start to a short clip's text. An unmeasured start fills every cache."""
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
    commands(speed, start)
