"""What the start-up checks find on this machine, and what they cost.

python benchmarks/startup_checks.py starter jasper10x5dr.nemo --precision bf16 int8
"""

import argparse
import time

from portavox_models import Recognizer
from portavox_models.selftest import verdict


def timed_load(model: str, precision: str) -> tuple[Recognizer, float]:
    start = time.perf_counter()
    return Recognizer.load(model, precision=precision, force_precision=True), time.perf_counter() - start


def measure(model: str, precision: str) -> str:
    verdict.forget_all()
    checked = timed_load(model, precision)[1]
    recognizer, cached = timed_load(model, precision)
    backend = recognizer.backend
    ratios = ", ".join(f"{check.operation} {check.snr_db}" for check in backend.checks)
    return (
        f"{recognizer.name} in {precision}: loads in {checked:.1f} s with checks and {cached:.1f} s without; "
        f"{len(backend.fallbacks)} fallbacks; dB: {ratios}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--precision", nargs="+", default=["auto"])
    arguments = parser.parse_args()
    for model in arguments.models:
        for precision in arguments.precision:
            print(measure(model, precision), flush=True)


if __name__ == "__main__":
    main()
