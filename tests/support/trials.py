"""The CPU in an accelerator's place, so that start-up holds its trials, under a clock that tests control."""

from types import SimpleNamespace

import torch

from portavox_models.accelerator import detection, triton
from portavox_models.selftest import timing, trials, verdict

CARD = detection.Device("xpu", torch.device("cpu"), "Stand-in", "none", 1 << 30, "none", native_bf16=False)


class Clock:
    """Every round of timing takes a second, and more or less by what its calls `spend`."""

    now = 0.0

    def perf_counter(self):
        self.now += 1
        return self.now

    def spend(self, times_the_plain):
        self.now += (times_the_plain - 1) / timing.CALLS


def stand_in(monkeypatch, cache):
    clock = Clock()
    monkeypatch.setattr(detection, "gpus", lambda: [CARD])
    monkeypatch.setattr(triton, "why_not", lambda device: None)
    monkeypatch.setattr(verdict, "cache_folder", lambda: cache)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=clock.perf_counter))
    monkeypatch.setattr(timing, "CALLS", 1)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(trials, "TIMED_CLIPS", 1)
    return clock


def running(recognizer):
    return {choice.operation: choice.running for choice in recognizer.backend.kernels}
