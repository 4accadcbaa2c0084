import asyncio
import io

import numpy as np
import pytest

from portavox.audio import Recording
from portavox.engine import Engine
from portavox.formats import replies
from portavox.pipeline.options import Options
from portavox.pipeline.pipeline import Pipeline
from portavox.settings import PipelineSettings
from portavox_models.results import Transcript
from portavox_models.runtime.runner import Runner
from portavox_models.starter import sample
from portavox_models.tasks import (
    TranscribeResult,
)
from support.recordings import RATE, with_libsndfile
from support.server import TINY


def test_a_voice_that_gets_no_words_is_a_warning_at_its_time_and_a_metric(monkeypatch):
    finish = Runner.finish
    monkeypatch.setattr(
        Runner, "finish", lambda *args: [TranscribeResult(Transcript("", ())) for _ in finish(*args)]
    )
    file = io.BytesIO(with_libsndfile(np.pad(sample.waveform(), 40 * RATE)))

    async def run():
        async with Engine.open(PipelineSettings(model=str(TINY), device="cpu", precision="fp32")) as engine:
            with engine.admit() as ticket:
                return await Pipeline(Recording(file), ticket, Options()).run(), ticket.metrics

    transcription, metrics = asyncio.run(run())
    (warning,) = replies.reply(transcription, replies.Detail(), verbose=False)["warnings"]
    assert warning["code"] == "missed_speech"
    assert (warning["start"], warning["end"]) == pytest.approx((40.2, 42.9), abs=0.3)
    counted = {entry.name: entry.value for metric in metrics.collect() for entry in metric.samples}
    assert counted["portavox_missed_speech_seconds_total"] == pytest.approx(
        warning["end"] - warning["start"], abs=0.01
    )
    assert counted["portavox_audio_seconds_total"] == pytest.approx(transcription.duration)
