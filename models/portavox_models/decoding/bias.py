"""Applies a language bias, which can replace one token by another but never inserts or deletes one.

A bias holds a value in nats for each label. Minus infinity marks the labels that take no part, such as the
blank: they keep their scores, and the bias only decides among the other labels when one of those is ahead.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from portavox_models.nn.heads import Head
from portavox_models.results import Bias


def stack_biases(head: Head, biases: Sequence[Bias | None]) -> Tensor:
    """Return the biases as [rows, labels]. In a row without a bias, no label takes part."""
    table = np.full((len(biases), head.labels), -np.inf, np.float32)
    for row, bias in zip(table, biases, strict=True):
        if bias is not None:
            row[: len(bias)] = bias
    table[:, head.blank] = -np.inf
    return torch.from_numpy(table)


def apply_bias(scores: Tensor, bias: Tensor) -> Tensor:
    """Add the bias to [rows, frames, labels], then shift the biased labels back to their best score."""
    is_excluded = bias[:, None].isneginf()
    biased = scores + bias[:, None]
    best = scores.masked_fill(is_excluded, -torch.inf).amax(2, keepdim=True)
    return torch.where(is_excluded, scores, biased - biased.amax(2, keepdim=True) + best)
