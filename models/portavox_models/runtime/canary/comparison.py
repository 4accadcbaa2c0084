"""Tells a device's fault from its rounding, in the frames and tokens that it gave for the known clip."""

from difflib import SequenceMatcher
from functools import cached_property

import numpy as np
import torch

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.results import Frames
from portavox_models.runtime.probe import ProbeResult
from portavox_models.runtime.runner import Runner
from portavox_models.runtime.selftest.checks import ENCODER_FLOOR_DB, median_frame_snr_db, snr_db
from portavox_models.runtime.selftest.known_answer import KnownAnswer

# Each batch shape rounds differently, so the median frame may be this much noisier than in the self-test.
MAX_SNR_LOSS_DB = 15.0
WHOLE_CLIP_FLOOR_DB = 0.0  # rounding never gives more noise than signal, but a few wild frames do
MIN_TOKEN_AGREEMENT = 0.8  # the share of tokens that two hypotheses must have in common
# Below this mean probability of its tokens a model is guessing, and rounding alone changes its text.
MIN_CONFIDENCE = 0.5


class Comparison:
    """Compares one runner's results with its known answer. Use it on the device's thread."""

    def __init__(self, runner: Runner, known: KnownAnswer):
        self.runner = runner
        self.known = known
        self._floor_db = min(known.snr_db - MAX_SNR_LOSS_DB, ENCODER_FLOOR_DB["fp32"])

    def find_fault(self, result: ProbeResult) -> str | None:
        """Describe what is wrong with a result, or return None if rounding can explain it."""
        if not (np.isfinite(result.frames).all() and np.isfinite(result.hypothesis.logprobs).all()):
            return "values that are not finite"
        found, expected = torch.from_numpy(result.frames), torch.from_numpy(self.known.frames)
        for measure, floor_db in (median_frame_snr_db, self._floor_db), (snr_db, WHOLE_CLIP_FLOOR_DB):
            if (ratio_db := measure(found, expected)) < floor_db:
                return f"{ratio_db:.1f} dB of signal to noise, where {floor_db:.1f} dB is the floor"
        if self._has_wrong_tokens(result):
            return "the wrong tokens"
        return None

    @cached_property
    def _expected(self) -> Hypothesis:
        """Return the tokens that the known frames gave at the first check."""
        return self._decode_eagerly(self.known.frames)

    def _has_wrong_tokens(self, result: ProbeResult) -> bool:
        expected = self._expected
        if _agree(result.hypothesis, expected):
            return False
        if expected.ids and np.exp(expected.logprobs).mean() < MIN_CONFIDENCE:
            return False
        # The encoder's rounding can tip a near tie, and so change every later token. That is no fault if
        # these frames give the same tokens without graphs or a batch, and that simpler path is still right.
        if not _agree(result.hypothesis, self._decode_eagerly(result.frames)):
            return True
        return not _agree(self._decode_eagerly(self.known.frames), expected)

    def _decode_eagerly(self, frames: Frames) -> Hypothesis:
        runner = self.runner
        device = runner.placement.device
        with runner.on_device(), runner.graphs.paused():
            encoded = torch.from_numpy(frames)[None].to(device)
            [hypothesis] = runner.decoder.decode(encoded, torch.tensor([len(frames)]).to(device))
        return hypothesis


def _agree(first: Hypothesis, second: Hypothesis) -> bool:
    return SequenceMatcher(None, first.ids, second.ids, autojunk=False).ratio() >= MIN_TOKEN_AGREEMENT
