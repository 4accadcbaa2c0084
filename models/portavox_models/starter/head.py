"""The starter's RNN-T head. Only its adapter is special: the rest is any transducer's."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.errors import CheckpointError
from portavox_models.heads import CtcHead, TransducerHead
from portavox_models.kernels.activations import Activation
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.prediction import Prediction
from portavox_models.weights import Weights

WEIGHTS = Path(__file__).with_name("head.safetensors")
FORMAT = "1"
FLOOR = 24.0  # nats: CTC log-probabilities below minus this all look alike
CUES = 5  # vectors of one value a label


class Adapter(nn.Module):
    """Encoder frames and the CTC head's view of them -> the joint's input. It never looks ahead.

    The first values of its output are the CTC evidence, which the joint adds to its logits unchanged, so
    that training only has to learn corrections.
    """

    def __init__(self, ctc: CtcHead, squeeze: nn.Module, mix: nn.Module):
        super().__init__()
        self.ctc, self.squeeze, self.mix = ctc, squeeze, mix

    def forward(self, encoded: Tensor) -> Tensor:
        log_probs = self.ctc.log_probs(encoded)
        evidence = (log_probs + FLOOR).clamp(min=0)
        cues = [evidence / FLOOR, *_history(log_probs, self.ctc.blank), self.squeeze(encoded).float()]
        mixed: Tensor = self.mix(torch.cat(cues, 2))
        return torch.cat([evidence.to(mixed.dtype), mixed], 2)


def _history(log_probs: Tensor, blank: int) -> list[Tensor]:
    """Probabilities now and one frame ago, the letter before the current run, and whether it recurs.

    One frame cannot tell the second "l" of "hello" from a held first one. The letter before can.
    """
    probs, best = log_probs.exp(), log_probs.argmax(2)
    time = torch.arange(best.shape[1], device=best.device)

    def delayed(x: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(x[:, :1]), x[:, :-1]], 1)

    run_start = (time * (best != delayed(best))).cummax(1).values
    last_spoken = (time * (best != blank)).cummax(1).values
    before = torch.where(run_start > 0, best.gather(1, delayed(last_spoken).gather(1, run_start)), blank)
    earlier = (before[..., None] == torch.arange(probs.shape[2], device=best.device)).float()
    return [probs, delayed(probs), earlier, earlier * probs]


def transducer_head(ctc: CtcHead, path: Path = WEIGHTS) -> TransducerHead:
    """Put the trained head on top of wav2vec2's own CTC head."""
    with safe_open(path, "pt") as file:
        if (file.metadata() or {}).get("format") != FORMAT:
            raise CheckpointError(f"{path.name} is not a starter head of format {FORMAT}.")
    weights = Weights(load_file(path))

    def linear(name: str, activation: Activation | None = None) -> Linear:
        weight, bias = weights.take(f"{name}.weight", -1, -1), weights.take(f"{name}.bias", -1)
        return Linear(weight, bias, activation, sensitive=True)

    adapter = Adapter(
        ctc,
        linear("adapter.squeeze.0"),
        nn.Sequential(linear("adapter.mix.0", "relu"), linear("adapter.mix.2")),
    )
    labels = ctc.labels
    bias = weights.take("lstm.bias_ih_l0", -1) + weights.take("lstm.bias_hh_l0", -1)
    prediction = Prediction(
        weights.take("embedding.weight", labels, -1),
        [(weights.take("lstm.weight_ih_l0", -1, -1), weights.take("lstm.weight_hh_l0", -1, -1), bias)],
        F.pad(weights.take("project.weight", -1, -1), (0, 0, labels, 0)),
        F.pad(weights.take("project.bias", -1), (labels, 0)),
    )
    output = torch.cat([torch.eye(labels), weights.take("output.weight", labels, -1)], 1)
    bias = weights.take("output.bias", labels) - FLOOR
    head = TransducerHead(adapter, prediction, Linear(output, bias, sensitive=True), ctc.blank)
    weights.check_all_taken()
    return head
