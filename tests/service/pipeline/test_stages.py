"""A stage joins the pipeline from outside, serves files and live turns alike, and can be turned off."""

import asyncio
import io
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

from portavox.audio import Recording
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.stage import Stage, StageConfig
from portavox.pipeline.stages import STAGES, StageEntry
from portavox.streaming.events import Final
from portavox.streaming.session import Session
from portavox.transcript import TranscriptWarning
from support.fake_model import FakeModel, resolved_for, running_engine, synchronous, until
from support.recordings import RATE, with_libsndfile

NOISE = np.random.default_rng(0).normal(0, 0.05, 2 * RATE).astype(np.float32)


@dataclass(frozen=True)
class ShoutConfig(StageConfig):
    mark: str = "!"


class Shout(Stage[ShoutConfig]):
    async def process_chunk(self, work, text):
        return text._replace(
            words=[replace(word, word=word.word.upper() + self.config.mark) for word in text.words]
        )

    async def finish(self, transcription, resolved):
        return replace(transcription, warnings=(*transcription.warnings, TranscriptWarning("loud", "Sorry.")))


async def transcribe_file(engine):
    recording = Recording(io.BytesIO(with_libsndfile(NOISE)))
    return await Pipeline(recording, engine.admit(), resolved_for(engine)).run()


async def transcribe_live(engine):
    events = []

    async def send(event):
        events.append(event)

    session = Session(engine.admit(), resolved_for(engine), math.inf, send)
    running = asyncio.create_task(session.run())
    await session.append(NOISE)
    await session.commit()
    await until(lambda: events and isinstance(events[-1], Final))
    running.cancel()
    return events[-1]


@pytest.mark.parametrize("transcribe", [transcribe_file, transcribe_live])
@pytest.mark.parametrize(
    ("enabled", "words", "codes"),
    [(True, "ONE! TWO! THREE! FOUR!", ["loud"]), (False, "one two three four", [])],
)
@synchronous
async def test_a_toy_stage_needs_no_change_to_the_source(monkeypatch, transcribe, enabled, words, codes):
    monkeypatch.setitem(STAGES, "shout", StageEntry(Shout, ShoutConfig(enabled)))
    async with running_engine(FakeModel("one two three four")) as engine:
        result = await transcribe(engine)
    assert [word.word for word in result.words] == words.split()
    assert [warning.code for warning in result.warnings] == codes


@pytest.mark.parametrize(("repair", "text"), [(True, ""), (False, "Yeah.")])
@synchronous
async def test_repair_can_be_turned_off(repair, text):
    async with running_engine(FakeModel("Yeah."), repair=repair) as engine:
        assert (await transcribe_file(engine)).text == text
