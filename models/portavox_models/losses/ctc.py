"""CTC as a lattice, so that it shares the transducers' sums and best paths on every device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.losses.lattice import Lattice, Step

_STEPS = (Step(1, 0), Step(1, 1), Step(1, 2))  # stay, move on, skip a blank


def ctc_lattice(log_probs: Tensor, labels: Tensor, counts: list[int], blank: int) -> Lattice:
    """Build one grid for each row of labels [B, U], all over the same log-probabilities [T, V].

    Position 2i + 1 is label i and even positions are blanks. An arc emits the position where it lands.
    """
    states = labels.new_full((len(labels), 2 * labels.shape[1] + 3), blank)
    states[:, 1:-2:2] = labels
    emitted = states.unfold(1, len(_STEPS), 1)  # [B, W, K]

    # A path may end on the last label or on the blank after it. An extra frame in which the blank has
    # probability 1 brings both kinds to the same end node.
    padded = F.pad(log_probs, (0, 0, 0, 2), value=-math.inf)
    padded[-2, blank].fill_(0)
    weights = padded[:, emitted].transpose(0, 1)
    # Equal neighbours rule out a skip: two blanks have a label between them, and a repeat needs its blank.
    weights[..., 2].masked_fill_((emitted[..., 0] == emitted[..., 2])[:, None], -math.inf)
    return Lattice(weights, _STEPS, [(len(log_probs) + 1, 2 * count) for count in counts])


def ctc_loss(log_probs: Tensor, labels: Tensor, blank: int) -> Tensor:
    """Return the negative log-likelihood in nats of labels [U], given FP32 log-probabilities [T, V]."""
    lattice = ctc_lattice(log_probs, labels[None], [len(labels)], blank)
    with torch.no_grad():
        likelihood, _, posteriors = lattice.forward_backward()
    # The likelihood's gradient at an arc is that arc's posterior. `expected` has the same gradient.
    expected = (posteriors * lattice.weights.masked_fill(posteriors == 0, 0)).sum()
    return expected.detach() - expected - likelihood[0]
