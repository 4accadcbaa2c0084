"""The arcs of RNN-T, TDT and multi-blank lattices: their weights from logits, and the logits' gradient."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from portavox_models.losses.lattice import Lattice, Step
from portavox_models.losses.precision import log_softmax, softmax

_LABEL = -1  # stands for the next label, whose output differs from position to position


class _Arc(NamedTuple):
    frames: int
    output: int
    duration: int = 0  # an index into TDT's duration logits


class Topology:
    """The kinds of arc that leave every node. Outputs are in NeMo's order."""

    def __init__(
        self, blank: int, device: torch.device, durations: Sequence[int] = (), big_blanks: Sequence[int] = ()
    ):
        if durations:
            arcs = [_Arc(frames, _LABEL, index) for index, frames in enumerate(durations)]
            arcs += [_Arc(frames, blank, index) for index, frames in enumerate(durations) if frames]
        else:
            arcs = [_Arc(0, _LABEL), _Arc(1, blank)]
            arcs += [_Arc(frames, blank - 1 - index) for index, frames in enumerate(big_blanks)]
        self.steps = tuple(Step(arc.frames, int(arc.output == _LABEL)) for arc in arcs)
        self._duration_count = len(durations)
        self._frames, self._outputs, self._durations = torch.tensor(arcs).to(device).unbind(1)
        self._is_label = self._outputs == _LABEL

    def outputs(self, labels: Tensor) -> Tensor:
        """Return the output that each arc emits [..., U + 1, K], given labels [..., U]."""
        following = torch.nn.functional.pad(labels, (0, 1))
        return torch.where(self._is_label, following[..., None], self._outputs)

    def _token_logits(self, logits: Tensor) -> Tensor:
        return logits[..., : logits.shape[-1] - self._duration_count]

    def weights(self, logits: Tensor, outputs: Tensor) -> Tensor:
        """Return the arcs' log-probabilities [T, U + 1, K], given logits [T, U + 1, V]."""
        weights = log_softmax(self._token_logits(logits)).gather(-1, outputs.expand(len(logits), -1, -1))
        if self._duration_count:
            weights += log_softmax(logits[..., -self._duration_count :]).index_select(-1, self._durations)
        return weights

    def label_logprobs(self, weights: Tensor) -> Tensor:
        """Return the next label's log-probability at each node, summed over its durations."""
        return weights[..., : self._duration_count or 1].logsumexp(-1).clamp_(max=0)

    def gradient(self, logits: Tensor, outputs: Tensor, posteriors: Tensor, fastemit_lambda: float) -> Tensor:
        """Return the cost's FP32 gradient [T, U + 1, V], given each arc's posterior."""
        boosted = posteriors * (1 + fastemit_lambda * self._is_label) if fastemit_lambda else posteriors
        gradient = _through_softmax(self._token_logits(logits), outputs, boosted)
        if not self._duration_count:
            return gradient
        of_durations = _through_softmax(logits[..., -self._duration_count :], self._durations, posteriors)
        return torch.cat([gradient, of_durations], -1)

    def lattice(self, weights: Tensor, ends: list[tuple[int, int]]) -> Lattice:
        """Build a lattice from weights [B, T + 1, U + 1, K], which are changed in place.

        Label arcs that land on or past the last frame are removed, so every path finishes with a blank.
        Other arcs that overshoot lead nowhere, so they can stay.
        """
        frames = torch.tensor([frames for frames, _ in ends]).to(weights.device)[:, None, None, None]
        landing = torch.arange(weights.shape[1], device=weights.device)[:, None, None] + self._frames
        return Lattice(
            weights.masked_fill_(self._is_label & (landing >= frames), -math.inf), self.steps, ends
        )


def _through_softmax(logits: Tensor, outputs: Tensor, posteriors: Tensor) -> Tensor:
    """Return the gradient of the arcs' posterior-weighted cost with respect to the logits."""
    gradient = softmax(logits).mul_(posteriors.sum(-1, keepdim=True))
    return gradient.scatter_add_(-1, outputs.expand_as(posteriors), -posteriors)


def frame_slices(frames: int, per_frame: int, budget: int) -> list[slice]:
    """Cut `frames` into slices of at most `budget` elements, or of one frame where that is more."""
    size = max(1, budget // per_frame)
    return [slice(start, min(start + size, frames)) for start in range(0, frames, size)]
