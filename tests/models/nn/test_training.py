"""Tests that a model, as built from a checkpoint, trains with an ordinary optimiser."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from portavox_models import checkpoints
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.registry import to_backend
from portavox_models.losses import rnnt_loss
from support import NEMO, clips

WAVEFORMS = [torch.from_numpy(clip["audio"]) for clip in clips()[:2]]
AUDIO, SAMPLES = pad_sequence(WAVEFORMS, batch_first=True), torch.tensor(list(map(len, WAVEFORMS)))
# The tiny models already know their clips' transcripts, so they are taught other labels.
TARGETS, TARGET_LENGTHS = torch.tensor([[5, 9, 2, 7], [3, 8, 4, 0]]), torch.tensor([4, 3])


def transducer_loss(model):
    head = model.head
    frames = head.project(model.encoder(AUDIO, SAMPLES))
    logits = head.join(frames[:, :, None], head.predict_all(TARGETS)[:, None])
    return rnnt_loss(logits, TARGETS, model.encoder.frames(SAMPLES), TARGET_LENGTHS, head.blank)


def without_gradient(module):
    return [
        name for name, weight in module.named_parameters() if weight.grad is None or not weight.grad.any()
    ]


@pytest.mark.parametrize("name", ["fastconformer_rnnt", "conformer_rnnt", "fastconformer_streaming"])
def test_two_optimiser_steps_lower_the_loss(name):
    model = checkpoints.find(NEMO / f"{name}.nemo").build()
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=1e-4), []
    for _ in range(2):
        optimiser.zero_grad()
        loss = transducer_loss(model)
        loss.backward()
        for part in model.encoder, model.head.prediction, model.head.project, model.head.output:
            assert list(part.parameters())
            assert without_gradient(part) == []
        optimiser.step()
        losses.append(loss.item())

    to_backend(model, Placement())  # inference must use the trained weights
    assert transducer_loss(model).item() < losses[1] < losses[0]


@pytest.mark.parametrize(
    "path", [NEMO / "jasper.nemo", NEMO / "quartznet.nemo", NEMO.parent / "transformers/wav2vec2_bin"]
)
def test_gradients_reach_every_weight_of_a_ctc_model(path):
    model = checkpoints.find(path).build()
    model.head.log_probs(model.encoder(AUDIO, SAMPLES))[..., 1].mean().backward()
    assert list(model.encoder.parameters())
    assert without_gradient(model) == []
