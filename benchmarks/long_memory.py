"""A server's peak memory and time for 18 minutes and for 3 hours of audio, on a tiny model. Linux only.

python benchmarks/long_memory.py [--format WAV|FLAC|MP3]
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import support
from support.server import serve

RATE = 16_000
MINUTES = (18, 180)
TARGET_MB, TARGET_GROWTH = 300, 1.25


def write(path, minutes, format):
    speech = np.concatenate([np.r_[clip["audio"], np.zeros(RATE // 2)] for clip in support.clips()])
    minute = np.resize(speech, 60 * RATE)
    with soundfile.SoundFile(path, "w", RATE, 1, format=format) as file:
        for _ in range(minutes):
            file.write(minute)


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(path):
    """Each length gets a new server, whose high-water mark is then its own."""
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    with serve() as server, path.open("rb") as file:
        pid = server.process.pid
        start, cpu = time.monotonic(), cpu_seconds(pid)
        reply = server.client.post(
            "/v1/audio/transcriptions", files={"file": file}, data=fields, timeout=None
        )
        wall, cpu = time.monotonic() - start, cpu_seconds(pid) - cpu
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
    return peak, cpu, wall, len(reply.raise_for_status().json()["words"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", default="WAV")
    arguments = parser.parse_args()

    peaks, paces = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long")
        for minutes in MINUTES:
            write(path, minutes, arguments.format)
            peak, cpu, wall, words = measure(path)
            print(
                f"{minutes} min: peak {peak:.0f} MB, {cpu:.1f} s of CPU, {wall:.1f} s in all, {words} words"
            )
            peaks.append(peak)
            paces.append(cpu / minutes)
    more, growth = peaks[1] - peaks[0], paces[1] / paces[0]
    print(f"{more:.0f} MB more, and {growth:.2f} times the CPU for each minute")
    if more > TARGET_MB or growth > TARGET_GROWTH:
        raise SystemExit(f"Missed the target of {TARGET_MB} MB and {TARGET_GROWTH} times.")


if __name__ == "__main__":
    main()
