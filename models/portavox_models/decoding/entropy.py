"""How unsure a model was at each step that wrote a token (Laptev and Ginsburg, 2022).

The searches keep only their best label's probability. So the steps are scored again afterwards, which costs
nothing where nobody asks.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from portavox_models.accelerator import transfer
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.heads import CtcHead, TransducerHead

ORDER = 0.25  # Rényi's alpha. Below 1 it sees the unlikely labels, where an overconfident model's doubt shows


def renyi(logits: Tensor) -> Tensor:
    """[steps, labels] -> [steps], from 0 for certainty to 1 for a uniform distribution."""
    entropy = (ORDER * logits.float().log_softmax(1)).logsumexp(1) / (1 - ORDER)
    return entropy / math.log(logits.shape[1])


def entropies(
    head: CtcHead | TransducerHead, encoded: Sequence[Tensor], found: Sequence[Hypothesis]
) -> list[tuple[float, ...]]:
    """From each clip's [frames, dim] and what was found in them, the entropy of each non-blank step."""
    device = encoded[0].device

    def indices(values: object) -> Tensor:
        return transfer.send(torch.tensor(values, dtype=torch.long), device)

    if isinstance(head, TransducerHead):
        longest = max(len(own.ids) for own in found)
        predictions = head.predict_all(indices([own.ids + [0] * (longest - len(own.ids)) for own in found]))
    rows = []
    for row, (frames, own) in enumerate(zip(encoded, found, strict=True)):
        if not own.ids:
            rows.append(torch.empty(0, device=device))
        elif isinstance(head, CtcHead):
            steps = [step for run in map(range, own.starts, own.ends) for step in run]
            rows.append(renyi(head.log_probs(frames[None, indices(steps)])[0]))
        else:
            emitting = head.project(frames[None])[0, indices(own.starts)]
            rows.append(renyi(head.join(emitting, predictions[row, : len(own.ids)])[:, : head.labels]))
    return [tuple(row.tolist()) for row in transfer.fetch(*rows)()]
