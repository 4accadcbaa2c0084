"""Is a manifest transcribed as well over live sessions, with detected turns, as by uploads?

python benchmarks/live_accuracy.py MANIFEST [--model starter] [--sessions 2] [--paced] [--every 1]
"""

import argparse
import asyncio
from pathlib import Path

import jiwer
from live_sessions import describe, live, read_clips, serve_model, speak

from portavox.text import comparable

TARGET_POINTS = 1.0


def wer(shares, texts):
    """Turns do not follow clips, so each session's text is judged whole."""
    references = [" ".join(clip.text for clip in share) for share in shares]
    return 100 * jiwer.wer(references, [comparable(" ".join(parts)) for parts in texts])


def early_share(sessions):
    """The share of words that came before their turn was committed."""
    early = total = 0
    for events in sessions:
        committed = set()
        for event in events:
            if event["type"] == live.COMMITTED:
                committed.add(event["item_id"])
            elif event["type"] == live.DELTA:
                total += (count := len(event["delta"].split()))
                early += count * (event["item_id"] not in committed)
    return early / total


async def speak_all(server, shares, paced):
    return await asyncio.gather(*(speak(server, share, paced) for share in shares))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--sessions", type=int, default=2)
    parser.add_argument("--paced", action="store_true", help="speak in real time, so that words settle early")
    parser.add_argument("--every", type=int, default=1, help="use every Nth clip")
    options = parser.parse_args()
    clips = read_clips(options.manifest)[:: options.every]
    shares = [clips[first :: options.sessions] for first in range(options.sessions)]

    with serve_model(options.model) as server:
        print(f"{describe(server)}; {len(clips)} clips, {sum(len(c.text.split()) for c in clips)} words")
        uploads = wer(shares, [[server.transcribe(c.path).json()["text"] for c in share] for share in shares])
        print(f"uploads: WER {uploads:.2f}%", flush=True)
        sessions = asyncio.run(speak_all(server, shares, options.paced))
    texts = [
        [event["transcript"] for event in events if event["type"] == live.COMPLETED] for events in sessions
    ]
    heard = wer(shares, texts)
    print(
        f"live: WER {heard:.2f}% in {sum(map(len, texts))} turns; {early_share(sessions):.0%} of words early"
    )
    raise SystemExit(heard - uploads > TARGET_POINTS)


if __name__ == "__main__":
    main()
