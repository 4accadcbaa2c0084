"""Tests the language bias, and decoding a clip's frames again, on a tiny checkpoint for each decoder."""

import numpy as np
import pytest
import torch

from portavox_models.decoding.bias import apply_bias
from portavox_models.kernels.transducer import BestLabel
from portavox_models.tasks import Transcribe
from support import clips
from support.parity import load

SHORT, LONG = sorted((clip["audio"] for clip in clips()[:2]), key=len)


@pytest.fixture(scope="module", params=["jasper", "fastconformer_tdt"])
def recognizer(request):
    return load(request.param, device="cpu", precision="fp32")


def ids(result):
    return [token.id for token in result.transcript.tokens]


def against(recognizer, token):
    """Return a bias that rules out this token."""
    bias = np.zeros(len(recognizer.runner.model.vocabulary), np.float32)
    bias[token] = -100
    return bias


def test_both_decoders_choose_by_the_same_rule():
    torch.manual_seed(0)
    scores, bias = torch.randn(4, 50, 9), 3 * torch.randn(4, 9)
    bias[:, :3] = bias[0] = -torch.inf
    chosen, plain = apply_bias(scores, bias).argmax(2), scores.argmax(2)
    assert torch.equal(chosen, BestLabel(9)(scores, None, bias)[0])
    assert torch.equal(chosen < 3, plain < 3) and torch.equal(chosen[0], plain[0])
    assert (chosen != plain).any()


def test_a_bias_changes_its_own_task_alone(recognizer):
    [plain] = recognizer.runner.run([Transcribe(LONG)])
    bias = against(recognizer, token := ids(plain)[2])
    biased, beside = recognizer.runner.run([Transcribe(LONG, bias=bias), Transcribe(LONG)])
    assert ids(biased) and token not in ids(biased)
    assert ids(beside) == ids(plain)
    assert ids(recognizer.runner.run([Transcribe(LONG, bias=bias)])[0]) == ids(biased)


def test_the_same_bias_for_every_token_deletes_nothing(recognizer):
    plain, biased = recognizer.runner.run(
        [Transcribe(LONG), Transcribe(LONG, bias=against(recognizer, slice(None)))]
    )
    assert ids(biased) == ids(plain)


def test_frames_that_a_task_brings_are_not_encoded_again(recognizer):
    _, kept, other = recognizer.runner.run(
        [Transcribe(0 * SHORT), Transcribe(LONG, keep_frames=True), Transcribe(SHORT)]
    )
    assert other.frames is None
    encoded = []
    encoder = recognizer.runner.model.encoder
    with encoder.register_forward_pre_hook(lambda _, inputs: encoded.append(tuple(inputs[0].shape))):
        [alone] = recognizer.runner.run([Transcribe(LONG, frames=kept.frames)])
        again, new = recognizer.runner.run([Transcribe(LONG, frames=kept.frames), Transcribe(SHORT)])
    assert encoded == [(1, len(SHORT))]
    assert (ids(alone), ids(again), ids(new)) == (ids(kept), ids(kept), ids(other))
