"""Runs the timed trials of optimised kernels on the simulated GPU."""

import pytest

from portavox_models.accelerator import triton
from portavox_models.kernels import spectral
from portavox_models.kernels.triton.kernels import triton_kernels
from portavox_models.runtime.selftest import timing, trials
from support.parity import load
from support.simulated_device import watch


def launch_reference(kernel, *args):
    return kernel.fallback.forward(*args)


@pytest.mark.parametrize("model", ["fastconformer_streaming", "jasper"])
def test_both_versions_are_timed_as_graphs(monkeypatch, model):
    monkeypatch.setattr(triton, "why_not", lambda device: None)
    for implementation in triton_kernels():
        monkeypatch.setattr(implementation, "launch", launch_reference)
    monkeypatch.setattr(spectral, "MIN_CHANNELS", 1)
    monkeypatch.setattr(spectral, "MIN_WIDTH_TAPS", 25)
    monkeypatch.setattr(trials, "TIMED_CLIPS", 1)
    monkeypatch.setattr(timing, "CALLS_PER_ROUND", 1)
    with watch() as seen:
        report = load(model, precision="fp32").report
    assert (report.fallbacks, [choice for choice in report.kernels if choice.fast_ms is None]) == ([], [])
    assert len(seen.replays) == 2 * len(report.kernels) * (1 + timing.ROUNDS) > 0
