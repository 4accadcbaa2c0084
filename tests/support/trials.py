"""Makes the CPU pass for an accelerator, so that start-up runs its timed trials under a fake clock."""

from types import SimpleNamespace

import torch

from portavox_models.accelerator import detection, triton
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.triton.kernels import triton_kernels
from portavox_models.runtime.selftest import plan, timing, trials

CARD = detection.Device("xpu", torch.device("cpu"), "Stand-in", "none", 1 << 30, "none", native_bf16=False)


class Clock:
    """A clock on which each timed round takes one second, unless a kernel changes that with `spend`."""

    now = 0.0

    def perf_counter(self):
        self.now += 1
        return self.now

    def spend(self, relative_time):
        self.now += (relative_time - 1) / timing.CALLS_PER_ROUND


def pretend_cpu_is_gpu(monkeypatch, cache):
    clock = Clock()
    monkeypatch.setattr(detection, "gpus", lambda: [CARD])
    monkeypatch.setattr(triton, "why_not", lambda device: None)
    monkeypatch.setattr(plan, "cache_folder", lambda: cache)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=clock.perf_counter))
    monkeypatch.setattr(timing, "CALLS_PER_ROUND", 1)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(trials, "TIMED_CLIPS", 1)
    return clock


def triton_kernel(reference, placement=None):
    """Build the Triton kernel that implements `reference`, whether or not a trial would choose it."""
    (implementation,) = [each for each in triton_kernels() if each.reference_type is type(reference)]
    return implementation(reference, placement or Placement())


def running(recognizer):
    return {choice.operation: choice.running for choice in recognizer.report.kernels}
