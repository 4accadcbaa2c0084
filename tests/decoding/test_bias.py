"""A job's bias, and a second search of its frames, on tiny checkpoints of each head."""

import numpy as np
import pytest
import torch

from portavox_models.decoding.bias import swayed
from portavox_models.kernels.transducer import BestLabel
from portavox_models.tasks import (
    Transcribe,
)
from support import clips
from support.parity import load

SHORT, LONG = sorted((clip["audio"] for clip in clips()[:2]), key=len)


@pytest.fixture(scope="module", params=["jasper", "fastconformer_tdt"])
def recognizer(request):
    return load(request.param, device="cpu", precision="fp32")


def ids(result):
    return [token.id for token in result.transcript.tokens]


def against(recognizer, token):
    bias = np.zeros(len(recognizer.runner.model.vocabulary), np.float32)
    bias[token] = -100
    return bias


def test_both_heads_choose_by_the_same_rule():
    torch.manual_seed(0)
    scores, bias = torch.randn(4, 50, 9), 3 * torch.randn(4, 9)
    bias[:, :3] = bias[0] = -torch.inf
    chosen, plain = swayed(scores, bias).argmax(2), scores.argmax(2)
    assert torch.equal(chosen, BestLabel(9)(scores, None, bias)[0])
    assert torch.equal(chosen < 3, plain < 3) and torch.equal(chosen[0], plain[0])
    assert (chosen != plain).any()


def test_a_bias_changes_its_own_job_alone(recognizer):
    [plain] = recognizer.run([Transcribe(LONG)])
    bias = against(recognizer, token := ids(plain)[2])
    biased, beside = recognizer.run([Transcribe(LONG, bias=bias), Transcribe(LONG)])
    assert ids(biased) and token not in ids(biased)
    assert ids(beside) == ids(plain)
    assert ids(recognizer.run([Transcribe(LONG, bias=bias)])[0]) == ids(biased)


def test_the_same_bias_for_every_token_deletes_nothing(recognizer):
    plain, biased = recognizer.run(
        [Transcribe(LONG), Transcribe(LONG, bias=against(recognizer, slice(None)))]
    )
    assert ids(biased) == ids(plain)


def test_frames_that_a_job_brings_spare_the_encoder(recognizer):
    _, kept, other = recognizer.run(
        [Transcribe(0 * SHORT), Transcribe(LONG, keep_frames=True), Transcribe(SHORT)]
    )
    assert other.frames is None
    encoded = []
    encoder = recognizer.runner.model.encoder
    with encoder.register_forward_pre_hook(lambda _, inputs: encoded.append(tuple(inputs[0].shape))):
        [alone] = recognizer.run([Transcribe(LONG, frames=kept.frames)])
        again, new = recognizer.run([Transcribe(LONG, frames=kept.frames), Transcribe(SHORT)])
    assert encoded == [(1, len(SHORT))]
    assert (ids(alone), ids(again), ids(new)) == (ids(kept), ids(kept), ids(other))
