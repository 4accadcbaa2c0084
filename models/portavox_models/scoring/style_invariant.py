"""The weights of lattices in which style costs nothing.

A label has the probability of all its twins. Marks are taken out of the choice before a word's token, and a
mark among the labels has the probability of anything but a blank.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from portavox_models.accelerator.transfer import send
from portavox_models.losses.lattice import Lattice
from portavox_models.losses.transducer import Topology
from portavox_models.nn.heads import TransducerHead
from portavox_models.scoring.restyling import Label
from portavox_models.steps import Steps


def ctc_classes(
    log_probs: Tensor, blank: int, marks: list[int], labels: Sequence[Label]
) -> tuple[Tensor, tuple[int, ...]]:
    """Log-probabilities [frames, classes], where class 0 is the blank or a mark, and each sound's class."""
    sounds = [label.twins for label in labels if label.twins]
    classes = {twins: number for number, twins in enumerate(dict.fromkeys(sounds), 1)}
    silent = log_probs[:, send(torch.tensor([blank, *marks]), log_probs.device)].logsumexp(1, keepdim=True)
    ids, absent = _table(list(classes), log_probs.device)
    spoken = log_probs[:, ids].masked_fill(absent, -math.inf).logsumexp(2)
    return torch.cat([silent, spoken], 1).clamp_(max=0), tuple(classes[twins] for twins in sounds)


def joint_weights(
    head: TransducerHead,
    topology: Topology,
    frames: Tensor,
    predictions: Tensor,
    marks: list[int],
    labels: Sequence[Label],
    weights: Tensor,
    slice_nodes: int,
    rounded: Callable[[int], int],
) -> Steps[None]:
    """Fill in `weights` [frames, labels + 1, arcs], only at the nodes that the labels' times allow."""
    device, count = frames.device, len(weights)
    firsts = np.minimum([0, *(label.earliest for label in labels)], count - 1)
    lasts = np.minimum([*(label.latest for label in labels), count], count - 1)
    node_ends = np.cumsum(lasts + 1 - firsts)  # nodes are numbered by position, then by frame

    outputs = topology.outputs(send(torch.tensor([label.id for label in labels], dtype=torch.long), device))
    twins, absent = _table([*(label.twins for label in labels), ()], device)
    is_mark = send(torch.tensor([*(not label.twins for label in labels), False]), device)
    mark_ids = send(torch.tensor(marks, dtype=torch.long), device)
    is_label, skip = (
        send(torch.tensor([step.positions > 0 for step in topology.steps]), device),
        _skip(topology),
    )
    for start in range(0, node_ends[-1], slice_nodes):
        nodes = np.arange(start, min(start + slice_nodes, node_ends[-1]))
        positions = np.searchsorted(node_ends, nodes, "right")
        part = np.stack([lasts[positions] + 1 - (node_ends[positions] - nodes), positions])
        part = np.pad(part, ((0, 0), (0, rounded(part.shape[1]) - part.shape[1])), "edge")
        time, position = send(torch.from_numpy(part), device)
        logits = head.join(frames[time], predictions[position]).float()
        at_mark, of_marks = is_mark[position, None], logits[:, mark_ids]
        logits[:, mark_ids] = of_marks.masked_fill(~at_mark, -math.inf)
        of_twins = logits.gather(1, twins[position]).masked_fill(absent[position], -math.inf)
        together = torch.where(at_mark, of_marks.logsumexp(1, True), of_twins.logsumexp(1, True))
        # The first output of a node is its label. After the last label it stands for none.
        gain = (together - logits.gather(1, outputs[position, :1])).nan_to_num(-math.inf, 0, -math.inf)
        arcs = topology.weights(logits[None], outputs[position])[0] + torch.where(is_label, gain, 0)
        unmarked = (1 - arcs.exp().sum(1)).clamp(min=0).log()  # the model goes on without a mark
        arcs[:, skip] = torch.where(at_mark[:, 0], torch.logaddexp(arcs[:, skip], unmarked), arcs[:, skip])
        weights[time, position] = arcs
        yield


def spare_frames(topology: Topology) -> int:
    """Return how many frames of -inf the weights of `open_ended` need after the clip's own."""
    return max(step.frames for step in topology.steps) + 1


def open_ended(topology: Topology, weights: Tensor, count: int, texts: Sequence[Sequence[Label]]) -> Lattice:
    """As in a search, the last arc may reach past the last frame. Closing marks may be left out there."""
    steps, beyond = topology.steps, spare_frames(topology) - 1
    wait = min((step.frames, kind) for kind, step in enumerate(steps) if not step.positions)[1]
    for grid, labels in enumerate(texts):
        closing = max((place for place, label in enumerate(labels, 1) if label.twins), default=0)
        weights[grid, count:, len(labels), wait].fill_(0)
        weights[grid, count:, closing : len(labels), _skip(topology)].fill_(0)
    return Lattice(weights, steps, [(count + beyond, len(labels)) for labels in texts])


def _skip(topology: Topology) -> int:
    """The kind of arc that takes a label in the least time."""
    return min((step.frames, kind) for kind, step in enumerate(topology.steps) if step.positions)[1]


def _table(rows: Sequence[tuple[int, ...]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows' ids, padded, and where the padding is."""
    width = max([1, *map(len, rows)])
    padded = torch.tensor([row + (-1,) * (width - len(row)) for row in rows], dtype=torch.long).view(
        -1, width
    )
    return send(padded.clamp(min=0), device), send(padded < 0, device)
