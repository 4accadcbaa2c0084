"""Slow and obvious references for the losses, which share no code with them."""

import itertools
import math

import torch


def transducer_paths(logits, labels, blank, durations=(), big_blanks=(), sigma=0.0):
    """Enumerate the alignments of logits [T, U + 1, V], each as its log-probability and labels' frames."""
    frames, tokens = len(logits), logits.shape[2] - len(durations)
    token = logits[..., :tokens].log_softmax(2) - sigma
    duration = logits[..., tokens:].log_softmax(2)

    def walk(t, u, total, emitted):
        if t >= frames:
            if (t, u) == (frames, len(labels)):
                yield total, emitted
            return
        if durations:
            label_moves = [(skip, duration[t, u, index]) for index, skip in enumerate(durations)]
            blank_moves = [(skip, extra + token[t, u, blank]) for skip, extra in label_moves if skip]
        else:
            label_moves = [(0, 0)]
            blank_moves = [(skip, token[t, u, blank - index]) for index, skip in enumerate([1, *big_blanks])]
        for skip, weight in blank_moves:
            yield from walk(t + skip, u, total + weight, emitted)
        for skip, extra in label_moves:
            if u < len(labels) and t + skip < frames:
                yield from walk(t + skip, u + 1, total + extra + token[t, u, labels[u]], (*emitted, t))

    return list(walk(0, 0, logits.new_zeros(()), ()))


def ctc_paths(log_probs, labels, blank):
    """Enumerate the frame labellings that collapse to `labels`, each as (log-probability, labelling)."""
    return [
        (log_probs[range(len(path)), path].sum(), path)
        for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs))
        if [label for label, _ in itertools.groupby(path) if label != blank] == list(labels)
    ]


def cost_of(paths):
    return -torch.stack([weight for weight, _ in paths]).logsumexp(0) if paths else torch.tensor(math.inf)


def rnnt_cost_in_fp64(logits, labels, blank):
    """Compute the RNN-T loss one label at a time, for lattices that are too large to enumerate."""
    log_probs = logits.double().log_softmax(2)
    waited = torch.nn.functional.pad(log_probs[..., blank].cumsum(0), (0, 0, 1, 0))
    reached = waited[:-1, 0]
    for u, label in enumerate(labels):
        reached = (reached + log_probs[:, u, label] - waited[:-1, u + 1]).logcumsumexp(0) + waited[:-1, u + 1]
    return -(reached[-1] + log_probs[-1, -1, blank])
