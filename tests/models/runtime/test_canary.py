"""What the canary takes for rounding and what for a fault, and its round on a CPU."""

from dataclasses import replace

import numpy as np
import pytest

from portavox_models import Recognizer
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.runtime.canary.comparison import Comparison
from portavox_models.runtime.probe import Probe
from portavox_models.starter import sample
from support.server import TINY


@pytest.fixture(scope="module")
def runner():
    return Recognizer.load(TINY, device="cpu", precision="bf16").runner


@pytest.fixture(scope="module")
def healthy(runner):
    return runner.run([Probe(sample.waveform(), runner.known_answer.samples)])[0]


@pytest.mark.parametrize(
    ("frames", "factor", "fault"),
    [
        (slice(10, 13), 0.2, None),  # a healthy Parakeet in BF16 can lose a few frames like this
        (slice(None), 0.8, "signal to noise"),
        (slice(10, 11), 100, "signal to noise"),
        (slice(10, 11), np.nan, "not finite"),
    ],
)
def test_frames(runner, healthy, frames, factor, fault):
    changed = healthy.frames.copy()
    changed[frames] *= factor
    found = Comparison(runner, runner.known_answer).find_fault(replace(healthy, frames=changed))
    assert found is None if fault is None else fault in found


def test_lost_tokens_are_a_fault_though_the_frames_are_right(runner, healthy):
    without_tokens = replace(healthy, hypothesis=Hypothesis([], [], [], []))
    assert Comparison(runner, runner.known_answer).find_fault(without_tokens) == "the wrong tokens"


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_cpu_warms_up_with_one_check_that_passes(precision):
    recognizer = Recognizer.load(TINY, device="cpu", precision=precision)
    recognizer.warm_up(32, 120)
    assert (recognizer.canary.checks, recognizer.canary.mismatches) == (1, 0)
