"""A bias chooses among some of the tokens, once one of them has won. So it can neither add nor delete one.

It is in nats for each label, and minus infinity for those that take no part, as the blanks never do.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from portavox_models.nn.model import Model
from portavox_models.results import Bias


def stacked(model: Model, biases: Sequence[Bias | None]) -> Tensor | None:
    """Each clip's own, as [batch, labels]. None if no clip has one."""
    if all(bias is None for bias in biases):
        return None
    table = np.full((len(biases), model.head.labels), -np.inf, np.float32)
    for row, bias in zip(table, biases, strict=True):
        if bias is not None:
            row[: len(bias)] = bias
    table[:, model.head.blank] = -np.inf
    return torch.from_numpy(table)


def swayed(scores: Tensor, bias: Tensor) -> Tensor:
    """[batch, frames, labels]: those that take part are ranked anew, under the same best score."""
    aside = bias[:, None].isneginf()
    biased = scores + bias[:, None]
    best = scores.masked_fill(aside, -torch.inf).amax(2, keepdim=True)
    return torch.where(aside, scores, biased - biased.amax(2, keepdim=True) + best)
