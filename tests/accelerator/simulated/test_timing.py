"""The trials of fast kernels, under a GPU's rules."""

import pytest

from portavox_models.accelerator import triton
from portavox_models.kernels import fused, spectral
from portavox_models.selftest import timing, trials
from support.parity import load
from support.simulated_device import watch


class SameAsPlain(fused.Twin):
    def __call__(self, *args):
        return self.plain.forward(*args)


@pytest.mark.parametrize("model", ["fastconformer_streaming", "jasper"])
def test_both_versions_are_timed_as_graphs(monkeypatch, model):
    monkeypatch.setattr(triton, "why_not", lambda device: None)
    monkeypatch.setattr(fused, "twin_of", SameAsPlain)
    monkeypatch.setattr(spectral, "MIN_CHANNELS", 1)
    monkeypatch.setattr(spectral, "MIN_WIDTH", 25)
    monkeypatch.setattr(trials, "TIMED_CLIPS", 1)
    monkeypatch.setattr(timing, "CALLS", 1)
    with watch() as seen:
        backend = load(model, precision="fp32").backend
    assert (backend.fallbacks, [choice for choice in backend.kernels if choice.fast_ms is None]) == ([], [])
    assert len(seen.replays) == 2 * len(backend.kernels) * (1 + timing.ROUNDS) > 0
