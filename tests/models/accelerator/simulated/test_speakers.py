"""The speaker model on the simulated GPU."""

import pytest

from portavox_models import Recognizer
from portavox_models.speaker_embedding import rows, selftest
from portavox_models.tasks import (
    Embed,
)
from support import clips
from support.server import TINY
from support.simulated_device import watch
from support.speaker_model import speaker_model


def test_it_falls_back_to_fp32_and_never_blocks(monkeypatch):
    monkeypatch.setattr(rows, "SHORTEST_DEVICE_ROW", 64)
    monkeypatch.setitem(selftest.FLOOR_DB, "bf16", 90.0)
    jobs = [Embed(clips()[5]["audio"], segments=((0, 0.4, 0.7), (0.8, 1.2)))]
    on_cpu = Recognizer.load(TINY, device="cpu", precision="fp32", speaker_model=speaker_model())
    recognizer = Recognizer.load(TINY, graphs=False, speaker_model=speaker_model())
    recognizer.speaker_embedder.start()
    with watch() as seen:
        [result] = recognizer.run(jobs)

    half, full = recognizer.report.later_checks
    assert (half.precision, half.passed, full.precision, full.passed) == ("bf16", False, "fp32", True)
    assert half.snr_db > 20
    assert [fallback.operation for fallback in recognizer.report.fallbacks] == ["speaker_model"]
    assert seen.blocking_copies == 0
    for found, expected in zip(result.embeddings, on_cpu.run(jobs)[0].embeddings, strict=True):
        assert found == pytest.approx(expected, abs=1e-4)
