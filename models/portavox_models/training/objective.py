"""Computes the negative log-likelihood of a batch of labels under a CTC or transducer head."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from portavox_models.losses import multiblank_loss, rnnt_loss, tdt_loss
from portavox_models.losses.ctc import ctc_loss
from portavox_models.nn.heads import CtcHead, Head, TransducerHead

Tokens = Sequence[int]


def is_alignable(head: Head, frames: int, tokens: Tokens) -> bool:
    """Return whether some path emits these tokens in this many frames. If none does, the loss is infinite."""
    if isinstance(head, CtcHead):  # a blank must part equal neighbours
        return frames >= max(1, len(tokens) + sum(a == b for a, b in pairwise(tokens)))
    assert isinstance(head, TransducerHead)
    return frames > len(tokens) * min(head.durations, default=0)


def summed_loss(head: Head, encoded: Tensor, lengths: Sequence[int], labels: Sequence[Tokens]) -> Tensor:
    """Return the sum of the clips' losses in nats, given the encoder's output [batch, frames, dim]."""
    targets = pad_sequence([torch.tensor(each, dtype=torch.long) for each in labels], batch_first=True)
    counts = [len(each) for each in labels]
    if isinstance(head, TransducerHead):
        return _transducer_loss(head, encoded, lengths, targets, counts)
    assert isinstance(head, CtcHead)
    rows = zip(head.log_probs(encoded), lengths, targets.to(encoded.device), counts, strict=True)
    losses = [ctc_loss(row[:length], tokens[:count], head.blank) for row, length, tokens, count in rows]
    return torch.stack(losses).sum()


def _transducer_loss(
    head: TransducerHead, encoded: Tensor, lengths: Sequence[int], targets: Tensor, counts: Sequence[int]
) -> Tensor:
    loss = partial(rnnt_loss, blank=head.blank, reduction="sum")
    if head.durations:
        loss = partial(tdt_loss, durations=head.durations, **loss.keywords)
    elif head.big_blanks:
        loss = partial(multiblank_loss, durations=head.big_blanks, **loss.keywords)
    frames, predictions = head.project(encoded), head.predict_all(targets.to(encoded.device))
    # A CPU takes one lattice at a time, to compute no padding. A GPU takes all, to launch fewer kernels.
    group_size = 1 if encoded.is_cpu else len(encoded)
    losses = []
    for first in range(0, len(encoded), group_size):
        rows = slice(first, first + group_size)
        logits = head.join(
            frames[rows, : max(lengths[rows]), None], predictions[rows, None, : max(counts[rows]) + 1]
        )
        losses.append(loss(logits, targets[rows], torch.tensor(lengths[rows]), torch.tensor(counts[rows])))
    return torch.stack(losses).sum()
