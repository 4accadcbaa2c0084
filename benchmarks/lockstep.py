"""Compares the WER of a live session with that of uploads, on a device that cannot keep up with real time.

The audio waits for each transcription, so the words are those of a device that takes no time. `quality.py
live --paced` uses a real server and the clock.
"""

import asyncio
import math
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import jiwer
import numpy as np
import typer
from accuracy import decode, read_rows
from common import CHUNK_SECONDS, GAP_SECONDS, RATE

from portavox.audio import Recording
from portavox.engine import Engine
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import resolve
from portavox.request import TranscribeRequest
from portavox.settings import PipelineSettings
from portavox.streaming import buffer, partials
from portavox.streaming.endpointing import EndpointingOptions
from portavox.streaming.events import Committed, Final, Stable
from portavox.streaming.session import Session
from portavox.text import whisper_normalized
from support.live import silence


async def uploaded(engine, row):
    with row["path"].open("rb") as file, engine.admit() as ticket:
        return (
            await Pipeline(
                Recording(file), ticket, resolve(TranscribeRequest(), ticket.choice, engine.settings)
            ).run()
        ).text


async def spoken(engine, rows, detection):
    """Return the events of one session, in which each clip is followed by a second of silence."""
    audio = np.concatenate([part for row in rows for part in (decode(row), silence(GAP_SECONDS))])
    events, size = asyncio.Queue(), round(CHUNK_SECONDS * RATE)
    with engine.admit() as ticket:
        session = Session(
            ticket, resolve(TranscribeRequest(), ticket.choice, engine.settings), math.inf, events.put
        )
        session.buffer.set_endpointing(detection)
        running = asyncio.create_task(session.run())
        idle = len(asyncio.all_tasks())  # each transcription in progress adds a task
        with patch.object(buffer, "time", SimpleNamespace(monotonic=lambda: session.buffer.position / RATE)):
            for start in range(0, len(audio), size):
                await session.append(audio[start : start + size])
                await asyncio.sleep(0)
                while ticket.pending or len(asyncio.all_tasks()) > idle:
                    await asyncio.sleep(0.01)
            await session.finish()
        running.cancel()
    return [events.get_nowait() for _ in range(events.qsize())]


def early_share(events):
    """Return the share of words that became stable before their turn was committed."""
    early, committed = [], set()
    for event in events:
        if isinstance(event, Committed):
            committed.add(event.turn)
        elif isinstance(event, Stable):
            early += [event.turn not in committed] * len(event.words)
    return np.mean(early)


def main(
    manifests: list[Path],
    model: str = "parakeet",
    precision: str = "auto",
    every: int = 1,
    first: int = 0,
    window_ms: int = 500,
    step: float = typer.Option(0.5, help="Seconds between partials."),
    show: bool = typer.Option(False, help="Print the texts."),
):
    async def compare():
        async with Engine.open(PipelineSettings(model=model, precision=precision)) as engine:
            for manifest in manifests:
                rows = read_rows(manifest)[first::every]
                uploads = [await uploaded(engine, row) for row in rows]
                events = await spoken(engine, rows, EndpointingOptions(silence_duration_ms=window_ms))
                turns = [" ".join(word.word for word in e.words) for e in events if isinstance(e, Final)]
                # The texts are compared as a whole, since turns do not begin and end with the clips.
                said = whisper_normalized(" ".join(row["text"] for row in rows), "en")
                print(f"{manifest.stem}: {len(rows)} clips, {len(said.split())} words, {len(turns)} turns")
                for name, texts in {"uploads": uploads, "live": turns}.items():
                    wer = jiwer.wer(said, whisper_normalized(" ".join(texts), "en"))
                    print(f"{name}: WER {wer:.2%}", *(texts if show else ()), sep="\n  ")
                print(f"{early_share(events):.0%} of words came before their turn ended", flush=True)

    with patch.multiple(partials, MIN_INTERVAL_SECONDS=step, MAX_INTERVAL_SECONDS=step):
        asyncio.run(compare())


if __name__ == "__main__":
    typer.run(main)
