"""How soon do the first word and the final text come, when sentences are spoken in real time?

python benchmarks/live_latency.py MANIFEST [--model starter] [--sessions 1 4] [--sentences 10]

A sentence is a clip of 3 to 10 s. Its speech starts and ends where its upload puts its first and last words.
"""

import argparse
import asyncio
import random
from pathlib import Path

import numpy as np
from live_sessions import GAP_SECONDS, describe, live, read_clips, serve_model, speak

SILENCE_WINDOW, TARGET = 0.5, 0.5  # seconds


def speech_span(server, clip):
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    words = server.transcribe(clip.path, **fields).json()["words"]
    return words[0]["start"], words[-1]["end"]


def delays(clips, spans, events):
    """For each sentence, from its start to its first word, and from the window's end to its last text."""
    offset = 0.0
    for clip, (start, end) in zip(clips, spans, strict=True):
        stops = [event for event in events if event["type"] == live.STOPPED]
        turns = {
            e["item_id"] for e in stops if 0 < e["audio_end_ms"] / 1000 - offset <= clip.seconds + GAP_SECONDS
        }
        own = [event for event in events if event.get("item_id") in turns]
        first = min(event["at"] for event in own if event["type"] == live.DELTA)
        last = max(event["at"] for event in own if event["type"] == live.COMPLETED)
        yield first - offset - start, last - offset - end - SILENCE_WINDOW
        offset += clip.seconds + GAP_SECONDS


async def measure(server, shares):
    spans = [[speech_span(server, clip) for clip in share] for share in shares]
    sessions = await asyncio.gather(*(speak(server, share, paced=True) for share in shares))
    return np.array(
        [pair for session in zip(shares, spans, sessions, strict=True) for pair in delays(*session)]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--sessions", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--sentences", type=int, default=10, help="for each session")
    options = parser.parse_args()
    clips = [clip for clip in read_clips(options.manifest) if 3 <= clip.seconds <= 10]
    random.Random(0).shuffle(clips)

    missed = False
    with serve_model(options.model) as server:
        print(describe(server))
        for count in options.sessions:
            shares = [clips[first::count][: options.sentences] for first in range(count)]
            found = asyncio.run(measure(server, shares))
            (first, final), (first_90, final_90) = np.percentile(found, [50, 90], axis=0)
            print(
                f"{count} at once, {len(found)} sentences: first word {first:.2f} s (p90 {first_90:.2f}); "
                f"final text {final:.2f} s (p90 {final_90:.2f}) beyond the silence window"
            )
            missed |= count == 1 and final >= TARGET
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
