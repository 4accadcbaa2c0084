"""Tests the entropies by which an ensemble chooses a transcript."""

import math

import numpy as np
import pytest
import torch

from portavox_models import Recognizer
from portavox_models.decoding import entropy
from portavox_models.tasks import Transcribe
from support import NEMO, clips

WAVEFORMS = [clip["audio"] for clip in clips()[::2]]


def test_renyi_entropy_runs_from_certainty_to_a_uniform_distribution():
    logits = torch.tensor([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.25] * 4, [0.7, 0.1, 0.1, 0.1]]).log()
    uneven = math.log(0.7**0.25 + 3 * 0.1**0.25) / 0.75 / math.log(4)
    assert entropy.renyi(logits + 3).tolist() == pytest.approx([0, 0.5, 1, uneven], abs=1e-6)


@pytest.mark.parametrize("name", ["fastconformer_tdt", "conformer_multiblank", "conformer_rnnt", "jasper"])
def test_entropies_come_from_the_decoders_own_steps_in_any_batch(name, monkeypatch):
    model = Recognizer.load(NEMO / f"{name}.nemo", device="cpu", precision="fp32")
    tasks = [Transcribe(waveform, with_entropies=True) for waveform in WAVEFORMS]
    boosted = Transcribe(WAVEFORMS[0], model.compile_keywords(["bea"]), with_entropies=True)
    silent, unasked, with_keywords, *together = model.runner.run(
        [
            Transcribe(np.zeros(8_000, np.float32), with_entropies=True),
            Transcribe(WAVEFORMS[1]),
            boosted,
            *tasks,
        ]
    )
    assert silent.entropies == unasked.entropies == ()
    assert with_keywords.entropies == pytest.approx(together[0].entropies, abs=1e-4)
    for task, result in zip(tasks, together, strict=True):
        assert result.entropies == pytest.approx(model.runner.run([task])[0].entropies, abs=1e-4)

    monkeypatch.setattr(entropy, "renyi", lambda logits: logits.log_softmax(1).amax(1))
    for result in model.runner.run(tasks):
        decoded = [token.logprob for token in result.transcript.tokens]
        if model.loss_type == "ctc":  # a token is as likely as the best of its frames
            assert decoded and all(np.isclose(result.entropies, each, atol=1e-5).any() for each in decoded)
        else:
            assert decoded and result.entropies == pytest.approx(decoded, abs=1e-4)
