"""The starter's RNN-T head. Only its adapter is special: the rest is any transducer's."""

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
FLOOR = 24.0  # nats: CTC log-probabilities below minus this all look alike
NEAR = 10.0  # nats: the range in which a label counts as a rival
GAIN = 4.0  # on the stored output layer, whose corrections must reach FLOOR from a small start
CUES = 4  # vectors of one value a label


class Adapter(nn.Module):
    """The CTC head's view of the encoder's frames -> the joint's input. It never looks ahead.

    The first values of its output are the CTC evidence, which the joint adds to its logits unchanged, so
    that training only has to learn corrections.
    """

    def __init__(self, ctc: CtcHead, mix: nn.Module):
        super().__init__()
        self.ctc, self.mix = ctc, mix

    def forward(self, encoded: Tensor) -> Tensor:
        log_probs = self.ctc.log_probs(encoded)
        labels, best = torch.arange(self.ctc.labels, device=encoded.device), log_probs.argmax(2)
        leader = labels == best[..., None]
        # One frame cannot tell the second "l" of "hello" from a held first one. The letter before it can.
        earlier = labels == _letter_before(best, self.ctc.blank)[..., None]
        rivals = (log_probs / NEAR + 1).clamp(min=0)
        cues: Tensor = self.mix(torch.cat([leader & ~earlier, leader & earlier, earlier, rivals], 2))
        return torch.cat([(log_probs + FLOOR).clamp(min=0).to(cues.dtype), cues], 2)


def _letter_before(best: Tensor, blank: int) -> Tensor:
    """For each frame, the last label other than the blank that came before its run of equal labels."""
    time = torch.arange(best.shape[1], device=best.device)
    previous = F.pad(best, (1, 0), value=blank)[:, :-1]
    last_spoken = previous.gather(1, (time * (previous != blank)).cummax(1).values)
    return last_spoken.gather(1, (time * (best != previous)).cummax(1).values)


def transducer_head(ctc: CtcHead, path: Path = WEIGHTS) -> TransducerHead:
    """Put the trained head on top of wav2vec2's own CTC head."""
    with safe_open(path, "pt") as file:
        if (file.metadata() or {}).get("format") != FORMAT:
            raise CheckpointError(f"{path.name} is not a starter head of format {FORMAT}.")
    weights = Weights(load_file(path))
    labels, mix = ctc.labels, weights / "adapter.mix"
    adapter = Adapter(ctc, Linear(mix.take("weight", -1, -1), mix.take("bias", -1), sensitive=True))
    bias = weights.take("lstm.bias_ih_l0", -1) + weights.take("lstm.bias_hh_l0", -1)
    prediction = Prediction(
        weights.take("embedding.weight", labels, -1),
        [(weights.take("lstm.weight_ih_l0", -1, -1), weights.take("lstm.weight_hh_l0", -1, -1), bias)],
        F.pad(weights.take("project.weight", -1, -1), (0, 0, labels, 0)),
        F.pad(weights.take("project.bias", -1), (labels, 0)),
    )
    output = torch.cat([torch.eye(labels), GAIN * weights.take("output.weight", labels, -1)], 1)
    bias = GAIN * weights.take("output.bias", labels) - FLOOR
    head = TransducerHead(adapter, prediction, Linear(output, bias, sensitive=True), ctc.blank)
    weights.check_all_taken()
    return head
