"""Measures what live streams cost with a streaming model, and with one that must re-decode its turns."""

import asyncio
import math
import resource
import sys
import time
from pathlib import Path

import numpy as np
from common import GAP_SECONDS, RATE, ROOT, commands, read_clips

sys.path.insert(0, str(ROOT))

from kit import nemotron_weights
from portavox.engine import Engine
from portavox.pipeline.resolved_request import resolve
from portavox.request import TranscribeRequest
from portavox.settings import PipelineSettings
from portavox.streaming.endpointing import EndpointingOptions
from portavox.streaming.events import Failed
from portavox.streaming.session import Session
from portavox_models import Recognizer
from portavox_models.starter import sample
from support import live
from support.streams import STREAMING

BLOCK_SAMPLES = RATE // 2  # a busy device gathers about this much audio from each stream for a batch


def weights(folder: Path, manifest: Path):
    """Write a full-size Nemotron with random weights, which gives five tokens a second for this speech."""
    nemotron_weights.write(folder, "full", speech_of(read_clips(manifest), 20))


def cost(
    manifest: Path, model: str = "parakeet", streams: str = "1,8", seconds: int = 15, latency_ms: int = 0
):
    """Measure the CPU time of live sessions, and so how many one core holds. Set OMP_NUM_THREADS=1.

    The sessions send half a second at a time and wait for the device, so that the machine's load does not
    change their work: a model that re-decodes gives one partial result for each block.
    """

    async def measure():
        clips = read_clips(manifest)
        async with Engine.open(PipelineSettings(model=model, latency_ms=latency_ms or None)) as engine:
            print(f"{engine.recognizer.name} in {engine.recognizer.report.precision}")
            await converse(engine, [speech_of(clips, 3)])
            for count in map(int, streams.split(",")):
                calls = [speech_of(clips[number::count], seconds) for number in range(count)]
                began = time.process_time()
                await converse(engine, calls)
                held = count * seconds / (time.process_time() - began)
                print(f"{count} streams at once: {held:.1f} seconds of audio for each second of CPU time")

    asyncio.run(measure())


def memory(model: str = str(STREAMING), minutes: int = 60, latency_ms: int = 560):
    """Compare the peak memory after the first tenth of one unbroken stream with that at its end."""
    recognizer = Recognizer.load(model, latency_ms=latency_ms)
    minute, peaks = np.resize(sample.waveform(), 60 * RATE), []

    def blocks():
        for _ in range(minutes):
            yield from np.split(minute, len(minute) // BLOCK_SAMPLES)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)

    words = sum(1 for _ in recognizer.transcribe_stream(blocks()))
    print(f"{words} words: {peaks[minutes // 10]:.1f} MB after a tenth, and {peaks[-1]:.1f} MB at the end")


def speech_of(clips, seconds):
    parts = [part for clip in clips[:seconds] for part in (clip.audio, live.silence(GAP_SECONDS))]
    return np.resize(np.concatenate(parts), seconds * RATE)


async def converse(engine, calls):
    """Run a session for each call, with server-side turn detection."""

    async def check(event):
        assert not isinstance(event, Failed), event

    resolved = resolve(TranscribeRequest(), engine.models.default, engine.settings)
    tickets = [engine.admit() for _ in calls]
    sessions = [Session(ticket, resolved, math.inf, check) for ticket in tickets]
    running = [asyncio.create_task(session.run()) for session in sessions]
    for session in sessions:
        session.buffer.set_endpointing(EndpointingOptions())
        session.pacer.record = lambda *_: None
    for start in range(0, len(calls[0]), BLOCK_SAMPLES):
        for session, call in zip(sessions, calls, strict=True):
            await session.append(call[start : start + BLOCK_SAMPLES])
        await until_idle(tickets)
    for session, task in zip(sessions, running, strict=True):
        await session.finish()
        task.cancel()


async def until_idle(tickets):
    while True:
        for _ in range(10):  # a result passes through several tasks before it causes the next submission
            await asyncio.sleep(0)
        if not (pending := [future for ticket in tickets for future in ticket.pending]):
            return
        await asyncio.wait(pending)


if __name__ == "__main__":
    commands(weights, cost, memory)
