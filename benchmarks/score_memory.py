"""A real server's peak memory while it transcribes 60 s, and then while it scores them. Linux only.

PYTHONPATH=tests python benchmarks/score_memory.py .peers/full/parakeet-tdt-0.6b.nemo [SERVE FLAGS]
"""

import io
import re
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

from support import clips
from support.server import serve

SECONDS = 60
TARGET_MB = 500


def recording():
    """The test clips over and over, and their text."""
    audio, text = np.concatenate([clip["audio"] for clip in clips()]), " ".join(c["text"] for c in clips())
    file = io.BytesIO()
    soundfile.write(file, np.resize(audio, SECONDS * 16_000), 16_000, format="WAV")
    return file.getvalue(), " ".join([text] * round(SECONDS * 16_000 / len(audio)))


def peak_mb(server, route, audio, **fields):
    process = Path(f"/proc/{server.process.pid}")
    (process / "clear_refs").write_text("5")  # forget the peak so far
    start = time.perf_counter()
    server.client.post(f"/v1/audio/{route}", files={"file": audio}, data=fields).raise_for_status()
    peak = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024 / 1e6
    print(f"{route}: peak {peak:.0f} MB, {time.perf_counter() - start:.1f} s")
    return peak


def main():
    model, *flags = sys.argv[1:]
    audio, text = recording()
    with serve(*flags, model=model, env={"PORTAVOX_PRECISION": "auto"}) as server:
        print(f"{server.client.get('/v1/backends').json()['data'][0]['precision']}, {len(text)} characters")
        transcribing = peak_mb(server, "transcriptions", audio)
        added = peak_mb(server, "scores", audio, text=text) - transcribing
    print(f"scoring adds {added:.0f} MB")
    raise SystemExit(added >= TARGET_MB)


if __name__ == "__main__":
    main()
