"""Builds the starter model's RNN-T head: an ordinary transducer on an adapter over wav2vec2's CTC head."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.errors import CheckpointError
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.transducer import Prediction
from portavox_models.nn.heads import CtcHead, TransducerHead
from portavox_models.nn.weights import Weights

WEIGHTS = Path(__file__).parents[1] / "starter" / "head.safetensors"
FORMAT = "1"
FLOOR_NATS = 24.0  # CTC log-probabilities are clipped at minus this
RIVAL_RANGE_NATS = 10.0  # a label with a log-probability above minus this counts as a rival
OUTPUT_GAIN = 4.0  # scales the output layer, so that small weights can give corrections of FLOOR_NATS
FEATURES_PER_LABEL = 4  # is a new best label; is a repeated one; is the previous letter; is a rival


class Adapter(nn.Module):
    """Turns encoder frames into the joint's input by way of the CTC head, without looking ahead.

    Its output begins with the CTC log-probabilities. The joint adds those to its logits unchanged, so
    training only has to learn corrections.
    """

    def __init__(self, ctc: CtcHead, mix: nn.Module):
        super().__init__()
        self.ctc = ctc
        self.mix = mix

    def forward(self, encoded: Tensor) -> Tensor:
        log_probs = self.ctc.log_probs(encoded)
        labels = torch.arange(self.ctc.labels, device=encoded.device)
        best = log_probs.argmax(2)
        leader = labels == best[..., None]
        # One frame cannot tell the second "l" of "hello" from a held first one. The letter before it can.
        earlier = labels == _letter_before(best, self.ctc.blank)[..., None]
        rivals = (log_probs / RIVAL_RANGE_NATS + 1).clamp(min=0)
        mixed: Tensor = self.mix(torch.cat([leader & ~earlier, leader & earlier, earlier, rivals], 2))
        return torch.cat([(log_probs + FLOOR_NATS).clamp(min=0).to(mixed.dtype), mixed], 2)


def _letter_before(best: Tensor, blank: int) -> Tensor:
    """Return, for each frame, the last non-blank label before that frame's run of equal labels."""
    time = torch.arange(best.shape[1], device=best.device)
    previous = F.pad(best, (1, 0), value=blank)[:, :-1]
    last_letter = previous.gather(1, (time * (previous != blank)).cummax(1).values)
    return last_letter.gather(1, (time * (best != previous)).cummax(1).values)


def transducer_head(ctc: CtcHead, path: Path = WEIGHTS) -> TransducerHead:
    """Put the trained head on top of wav2vec2's own CTC head."""
    with safe_open(path, "pt") as file:
        if (file.metadata() or {}).get("format") != FORMAT:
            raise CheckpointError(f"{path.name} is not a starter head of format {FORMAT}.")
    weights = Weights(load_file(path))
    labels = ctc.labels
    mix = weights / "adapter.mix"
    adapter = Adapter(ctc, Linear(mix.take("weight", -1, -1), mix.take("bias", -1), sensitive=True))
    bias = weights.take("lstm.bias_ih_l0", -1) + weights.take("lstm.bias_hh_l0", -1)
    prediction = Prediction(
        weights.take("embedding.weight", labels, -1),
        [(weights.take("lstm.weight_ih_l0", -1, -1), weights.take("lstm.weight_hh_l0", -1, -1), bias)],
        F.pad(weights.take("project.weight", -1, -1), (0, 0, labels, 0)),
        F.pad(weights.take("project.bias", -1), (labels, 0)),
    )
    output = torch.cat([torch.eye(labels), OUTPUT_GAIN * weights.take("output.weight", labels, -1)], 1)
    bias = OUTPUT_GAIN * weights.take("output.bias", labels) - FLOOR_NATS
    head = TransducerHead(adapter, prediction, Linear(output, bias, sensitive=True), ctc.blank)
    weights.check_all_taken()
    return head
