"""Helpers that the benchmarks share. docs/performance.md has the benchmarks' results."""

import asyncio
import json
import os
import re
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile
import typer
from websockets.asyncio.client import connect

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import live, server  # noqa: E402

RATE = 16_000
WIRE_RATE = 24_000  # the sample rate of the Realtime protocol
CHUNK_SECONDS = 0.04  # of audio in each message of a live session
GAP_SECONDS = 1.0  # of silence after each clip in a live session


def commands(*functions):
    """Run a command line in which each function is a subcommand, and its parameters are the flags."""
    app = typer.Typer(help=sys.modules["__main__"].__doc__, add_completion=False, no_args_is_help=True)
    for function in functions:
        app.command()(function)
    app()


@dataclass
class Clip:
    path: Path
    text: str

    @cached_property
    def audio(self):
        audio, rate = soundfile.read(self.path, dtype="float32")
        assert rate == RATE and audio.ndim == 1, f"{self.path} is not 16 kHz mono"
        return audio

    @cached_property
    def seconds(self):
        return soundfile.info(self.path).duration


def read_clips(manifest):
    rows = map(json.loads, manifest.read_text().splitlines())
    return [Clip((manifest.parent / row["audio_filepath"]).resolve(), plain(row["text"])) for row in rows]


def plain(text):
    """Return the text in lower case and without punctuation."""
    return " ".join(re.findall(r"\w+(?:'\w+)*", text.lower()))


def serve(model, precision, *flags):
    """Start a server with the device and the threads that a user would get, not those of the tests."""
    inherited = {name: os.getenv(name) for name in ("OMP_NUM_THREADS", "PORTAVOX_DEVICE")}
    return server.serve("--precision", precision, *flags, model=model, env=inherited)


def describe(server):
    """Print the server's model, precision, device and number of threads."""
    [backend] = server.client.get("/v1/backends").json()["data"]
    print("{model} in {precision} on {name}, {threads} threads".format(**backend))


def megabytes(server, field="VmRSS"):
    """Return the server's resident memory in MB, or with "VmHWM" its peak. Linux only."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return round(int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6)


def reset_peak_memory(pid):
    """Make Linux forget a process's peak memory (VmHWM) so far."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")


async def speak(server, clips, paced, detection=None):
    """Stream clips through a live session, in real time if `paced`, and return the server's events.

    Each event gets the key `at`: when it arrived, in seconds from the start of the audio.
    """
    audio = np.concatenate([part for clip in clips for part in (clip.audio, live.silence(GAP_SECONDS))])
    chunks = live.chunks(live.pcm(audio, WIRE_RATE), round(2 * WIRE_RATE * CHUNK_SECONDS))
    async with connect(live.address(server), ping_interval=None, open_timeout=None, proxy=None) as socket:
        if detection:
            update = {"type": "transcription_session.update", "session": {"turn_detection": detection}}
            await socket.send(json.dumps(update))
        began = time.monotonic()

        async def send():
            for count, chunk in enumerate(
                chunks, 1
            ):  # like a microphone, send a chunk only once it has ended
                await asyncio.sleep(began + count * CHUNK_SECONDS - time.monotonic() if paced else 0)
                await socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": chunk}))
            # The reply to this empty update shows that the server has read all the audio.
            await socket.send(json.dumps({"type": "session.update", "session": {}}))

        sending = asyncio.create_task(send())
        events = []
        open_turns = 0
        is_all_read = False
        while open_turns or not is_all_read:
            event = json.loads(await socket.recv()) | {"at": time.monotonic() - began}
            assert "error" not in event, event
            events.append(event)
            if event["type"] == live.STARTED:
                open_turns += 1
            elif event["type"] == live.COMPLETED:
                open_turns -= 1
            elif event["type"] == "session.updated":
                is_all_read = True
        await sending
    return events


def speak_together(server, shares, paced, detection=None):
    """Run a session for each list of clips, all at once, and return each session's events."""

    async def sessions():
        return await asyncio.gather(*(speak(server, share, paced, detection) for share in shares))

    return asyncio.run(sessions())
