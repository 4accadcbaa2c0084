"""Measures how much silence `semantic_vad` waits for after whole sentences, and after their first halves."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import typer
from common import RATE, describe, read_clips, serve

from support.live import COMMITTED, STARTED, session, silence

WORD_TIME_FIELDS = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}


def silence_that_ends(server, audio):
    """Return the shortest of three silences, in seconds, after which the last turn is committed."""
    with session(server) as client:
        client.update(turn_detection={"type": "semantic_vad"})
        client.append(audio, size=2 * RATE)
        sent = 0.0
        for seconds in (0.4, 1, 2.5):
            client.append(silence(seconds - sent))
            client.sync()
            if len(client.seen(COMMITTED)) == len(client.seen(STARTED)):
                return seconds
            sent = seconds
    return np.inf


def main(
    manifest: Path, language: str = "en", clips: int = 20, model: str = "parakeet", precision: str = "auto"
):
    rows = map(json.loads, manifest.read_text().splitlines())
    chosen = [
        clip for clip, row in zip(read_clips(manifest), rows, strict=True) if row["language"] == language
    ]
    whole, halves = Counter(), Counter()
    with serve(model, precision) as server:
        describe(server)
        for clip in chosen[:clips]:
            words = server.transcribe(clip.path, **WORD_TIME_FIELDS).json()["words"]
            for counts, last in ((whole, words[-1]), (halves, words[(len(words) - 1) // 2])):
                counts[silence_that_ends(server, clip.audio[: round(last["end"] * RATE)])] += 1
    for name, counts in {"whole": whole, "halves": halves}.items():
        print(
            f"{name}:", ", ".join(f"{count} ended within {time} s" for time, count in sorted(counts.items()))
        )


if __name__ == "__main__":
    typer.run(main)
