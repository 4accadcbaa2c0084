"""Speech for which the model gives no words is reported."""

import io

import numpy as np
import pytest

from portavox.audio import Recording
from portavox.pipeline.pipeline import Pipeline
from portavox_models.starter import sample
from support.fake_model import FakeModel, resolved_for, running_engine, synchronous
from support.recordings import RATE, with_libsndfile


@synchronous
async def test_a_voice_that_gets_no_words_is_a_warning_at_its_time_and_a_metric():
    file = io.BytesIO(with_libsndfile(np.pad(sample.waveform(), 40 * RATE)))
    async with running_engine(FakeModel("")) as engine:
        ticket = engine.admit()
        transcription = await Pipeline(Recording(file), ticket, resolved_for(engine)).run()

    [warning] = transcription.warnings
    assert warning.code == "missed_speech"
    assert (warning.start, warning.end) == pytest.approx((40.2, 42.9), abs=0.3)
    counted = {entry.name: entry.value for metric in ticket.metrics.collect() for entry in metric.samples}
    missed_seconds = counted["portavox_missed_speech_seconds_total"]
    assert missed_seconds == pytest.approx(warning.end - warning.start, abs=0.01)
    assert counted["portavox_audio_seconds_total"] == pytest.approx(transcription.duration)
