"""What the live benchmarks share: a real server, and a session that speaks clips to it."""

import asyncio
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from websockets.asyncio.client import connect

from portavox.manifests import read_manifest
from portavox.text import comparable

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import live, read_audio
from support.server import serve

WIRE_RATE, CHUNK_SECONDS = 24_000, 0.04
GAP_SECONDS = 1.0  # of silence after each clip


@dataclass
class Clip:
    path: Path
    text: str
    audio: np.ndarray

    @property
    def seconds(self):
        return len(self.audio) / live.RATE


def read_clips(manifest):
    return [
        Clip(row.audio, comparable(row.text), read_audio(row.audio)) for row in read_manifest(manifest).rows
    ]


def serve_model(model):
    """With the threads and the precision that a user gets."""
    return serve("--precision", "auto", model=model, env={"OMP_NUM_THREADS": os.getenv("OMP_NUM_THREADS")})


def describe(server):
    backend = server.client.get("/v1/backends").json()["data"][0]
    return f"{backend['model']}, {backend['precision']}, {backend['name']}, {backend['threads']} threads"


async def speak(server, clips, paced):
    """A default session's events. Each has `at`, its arrival in seconds from the start of the audio."""
    audio = np.concatenate([part for clip in clips for part in (clip.audio, live.silence(GAP_SECONDS))])
    chunks = live.chunks(live.pcm(audio, WIRE_RATE), round(2 * WIRE_RATE * CHUNK_SECONDS))
    async with connect(live.address(server), ping_interval=None, open_timeout=None, proxy=None) as socket:
        began = time.monotonic()

        async def send():
            for count, chunk in enumerate(chunks, 1):  # a chunk leaves once all of it has been spoken
                await asyncio.sleep(began + count * CHUNK_SECONDS - time.monotonic() if paced else 0)
                await socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": chunk}))
            await socket.send(json.dumps({"type": "session.update", "session": {}}))

        sending, events, open_turns, all_heard = asyncio.create_task(send()), [], 0, False
        while open_turns or not all_heard:
            events.append(event := json.loads(await socket.recv()) | {"at": time.monotonic() - began})
            assert "error" not in event, event
            open_turns += (event["type"] == live.STARTED) - (event["type"] == live.COMPLETED)
            all_heard |= event["type"] == "session.updated"
        await sending
    return events
