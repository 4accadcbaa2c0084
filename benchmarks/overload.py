"""Five times a server's capacity for two minutes, and then SIGTERM under that load.

    python benchmarks/overload.py MANIFEST [--model starter] [--seconds 120]

Peak throughput is measured with 16 clients, before and after. Requests then arrive on a fixed schedule,
whatever the replies. A 200 is right if its text is nearer to its own clip's than to any other clip's.
"""

import argparse
import asyncio
import itertools
import json
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import jiwer
import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.server import serve
from support.traffic import FORM, TRANSCRIPTIONS, multipart

OVERLOAD = 5


@dataclass
class Clip:
    body: bytes
    seconds: float
    text: str


@dataclass
class Reply:
    status: int  # 0 where the connection broke
    text: str
    start: float
    end: float
    clip: Clip | None


def read_clips(manifest, count):
    rows = [json.loads(line) for line in manifest.read_text().splitlines()[:count]]
    paths = [manifest.parent / row["audio_filepath"] for row in rows]
    return [
        Clip(multipart(path.read_bytes()), soundfile.info(path).duration, row["text"].lower())
        for row, path in zip(rows, paths, strict=True)
    ]


async def ask(url, clip=None):
    """Transcribe a clip, or ask /healthz. Bare streams, since the client shares the CPU with the server."""
    place, start, body = urlsplit(url), time.monotonic(), clip.body if clip else b""
    head = f"POST {TRANSCRIPTIONS}" if clip else "GET /healthz"
    head += f" HTTP/1.1\r\nHost: x\r\nContent-Type: {FORM['Content-Type']}\r\nContent-Length: {len(body)}"
    try:
        reader, writer = await asyncio.open_connection(place.hostname, place.port)
        writer.write(f"{head}\r\n\r\n".encode() + body)
        status, *headers = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")
        length = next(int(line.split(b":")[1]) for line in headers if line.startswith(b"content-length"))
        reply = json.loads(await reader.readexactly(length))
        writer.close()
    except (OSError, asyncio.IncompleteReadError):
        return Reply(0, "", start, time.monotonic(), clip)
    return Reply(int(status.split()[1]), reply.get("text", ""), start, time.monotonic(), clip)


async def peak(url, clips):
    async def client(remaining):
        for clip in remaining:
            assert (await ask(url, clip)).status == 200

    start, remaining = time.monotonic(), iter(clips)
    await asyncio.gather(*(client(remaining) for _ in range(16)))
    return sum(clip.seconds for clip in clips) / (time.monotonic() - start)


async def arrivals(url, clips, rate, seconds):
    start, requests = time.monotonic(), []
    for index, clip in zip(range(int(rate * seconds)), itertools.cycle(clips)):
        await asyncio.sleep(start + index / rate - time.monotonic())
        requests.append(asyncio.create_task(ask(url, clip)))
    return await asyncio.gather(*requests)


def wrong_texts(replies, clips):
    heard = {(reply.text.lower(), reply.clip.text) for reply in replies if reply.status == 200}
    return [text for text, own in heard if min(clips, key=lambda c: jiwer.wer(c.text, text)).text != own]


async def overload(server, clips, seconds):
    await peak(server.url, clips[:16])
    capacity = await peak(server.url, clips)
    rate = OVERLOAD * capacity / np.mean([clip.seconds for clip in clips])
    replies, probes = await asyncio.gather(
        arrivals(server.url, clips, rate, seconds), arrivals(server.url, [None], 10, seconds)
    )
    best = max(capacity, await peak(server.url, clips))
    good = [reply for reply in replies if reply.status == 200]
    useful = sum(reply.clip.seconds for reply in good) / (max(r.end for r in good) - replies[0].start)
    health_ms = 1000 * np.percentile([probe.end - probe.start for probe in probes], 99)
    statuses, wrong = Counter(reply.status for reply in replies), wrong_texts(replies, clips)
    print(f"{rate:.1f} requests a second for {seconds} s: {dict(statuses)}, {len(wrong)} wrong texts")
    print(f"useful RTFx {useful:.1f}, {useful / best:.0%} of the peak of {best:.1f}")
    print(f"/healthz p99 {health_ms:.1f} ms; longest 200 took {max(r.end - r.start for r in good):.1f} s")
    healthy = health_ms < 100 and all(probe.status == 200 for probe in probes)
    return rate, set(statuses) == {200, 429} and not wrong and useful >= 0.9 * best and healthy


async def sigterm(server, clips, rate):
    """Everything sent before the signal must be answered or refused, and nothing be cut off."""
    traffic = asyncio.create_task(arrivals(server.url, clips, rate, 3))
    await asyncio.sleep(2)
    server.process.terminate()
    signalled = time.monotonic()
    replies = await traffic
    status = await asyncio.to_thread(server.process.wait)
    finished = sum(reply.status == 200 and reply.end > signalled for reply in replies)
    lost = sum(reply.status == 0 and reply.start < signalled for reply in replies)
    statuses = Counter(reply.status for reply in replies)
    print(f"SIGTERM: {dict(statuses)}; {finished} finished after it, {lost} lost, exit status {status}")
    return finished > 0 and not lost and status == 0 and not wrong_texts(replies, clips)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--clips", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=120)
    options = parser.parse_args()
    clips = read_clips(options.manifest, options.clips)
    flags = ["--device", "auto", "--precision", "auto"]
    with serve(*flags, model=options.model, env={"OMP_NUM_THREADS": None}) as server:
        rate, survived = await overload(server, clips, options.seconds)
        return await sigterm(server, clips, rate) and survived


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
