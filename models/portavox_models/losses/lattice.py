"""Forward-backward and Viterbi over a grid of (frame, position) nodes, with no notion of logits or tokens.

A wavefront is a set of nodes that no arc joins, so all of them can be computed at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from portavox_models.steps import Steps, at_once

# A sweep handles the wavefronts in blocks of this size, and can be preempted after each block.
MAX_CPU_BLOCK_ARCS = 1 << 19
MAX_ACCELERATOR_BLOCK_ARCS = 1 << 25
MAX_BLOCK_WAVEFRONTS = 256


class Step(NamedTuple):
    """How far one kind of arc moves."""

    frames: int
    positions: int


class Move(NamedTuple):
    """One arc of a path: the node that it leaves, and its index in `Lattice.steps`."""

    frame: int
    position: int
    kind: int


@dataclass(frozen=True)
class Lattice:
    """A batch of grids. The paths of grid `b` run from node (0, 0) to node `ends[b]`."""

    weights: Tensor  # [B, T, W, K] FP32 log-weight of each arc that leaves a node; -inf where there is none
    steps: tuple[Step, ...]  # [K]
    ends: list[tuple[int, int]]  # at most (T - 1, W - 1)

    def log_likelihood(self) -> Tensor:
        """Return the log of the summed weight of all paths [B], or -inf where there is no path."""
        return at_once(self.log_likelihood_in_steps())

    def log_likelihood_in_steps(self) -> Steps[Tensor]:
        """Do what `log_likelihood` does, pausing after each block."""
        return self._at_ends((yield from self.forward_scores_in_steps()))

    def forward_scores_in_steps(self) -> Steps[Tensor]:
        """Return the forward variables [B, T, W]: the log of the summed weight of the paths to each node."""
        return self._sweep(_add_paths)

    def forward_backward(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the forward and the backward log-likelihood [B], and each arc's posterior [B, T, W, K]."""
        # The backward pass is the forward pass of the reversed grid, so one sweep does both.
        both = Lattice(torch.cat([self.weights, self._reversed_weights()]), self.steps, self.ends * 2)
        scores = at_once(both.forward_scores_in_steps())
        forward, backward = both._at_ends(scores).chunk(2)
        from_start, from_end = scores.chunk(2)

        batch, frame, position, inside = self._mirror()
        to_end = from_end[batch, frame, position].masked_fill_(~inside, -math.inf)
        total = forward.masked_fill(forward == -math.inf, 0)[:, None, None, None]
        posteriors = to_end.add_(from_start[..., None]).sub_(total).add_(self.weights)
        # Posteriors this small change no gradient, and as denormal numbers they would slow a CPU badly.
        return forward, backward, posteriors.masked_fill_(posteriors < -50, -math.inf).exp_()

    def best_paths(self) -> list[list[Move] | None]:
        """Return each grid's Viterbi path, or None where there is none. Syncs with the host once."""
        return at_once(self.best_paths_in_steps())

    def best_paths_in_steps(self) -> Steps[list[list[Move] | None]]:
        """Do what `best_paths` does, pausing after each block."""
        if self._is_wide:
            paths = yield from self._transposed().best_paths_in_steps()
            return [path and [Move(move.position, move.frame, move.kind) for move in path] for path in paths]
        choices = [torch.zeros_like(self.weights[:, 0, :, 0], dtype=torch.int8)]

        def keep_best(arrivals: Tensor, out: Tensor) -> None:
            best, kind = arrivals.max(0)
            out.copy_(best)
            choices.append(kind.to(torch.int8).masked_fill_(~(best > -math.inf), -1))

        yield from self._sweep(keep_best)
        kinds = torch.stack(choices, 1).cpu()
        return [self._trace_back(grid, end) for grid, end in zip(kinds, self.ends, strict=True)]

    @property
    def _skew(self) -> int:
        """Return 1 if wavefronts are diagonals, and 0 if they are frames.

        A node's wavefront is `frame + skew * position`.
        """
        return 1 if any(step.frames == 0 for step in self.steps) else 0

    @property
    def _is_wide(self) -> bool:
        """Return whether to sweep the transposed grid, as diagonals would cost the square of the width."""
        _, frames, width, _ = self.weights.shape
        return bool(self._skew) and width > frames

    def _transposed(self) -> "Lattice":
        steps = tuple(Step(step.positions, step.frames) for step in self.steps)
        return Lattice(
            self.weights.transpose(1, 2), steps, [(position, frame) for frame, position in self.ends]
        )

    def _sweep(self, combine: Callable[[Tensor, Tensor], None]) -> Steps[Tensor]:
        """Return the weight of reaching each node [B, T, W]. `combine` reduces a node's arriving arcs."""
        if self._is_wide:
            return (yield from self._transposed()._sweep(combine)).transpose(1, 2)
        batch, frames, width, kinds = self.weights.shape
        wavefronts = frames + self._skew * (width - 1)
        spans = [step.frames + self._skew * step.positions for step in self.steps]
        top = max(spans)
        left = max(step.positions for step in self.steps)

        # Margins of -inf stand for the nodes outside the grid, so the loop has no edge cases.
        scores = self.weights.new_full((top + wavefronts, batch, left + width), -math.inf)
        sources = [
            scores[top - span :, :, left - shift : left - shift + width]
            for span, (_, shift) in zip(spans, self.steps, strict=True)
        ]
        reached = scores[top:, :, left:]
        reached[0, :, 0].fill_(0)
        stop = max(frame + self._skew * position for frame, position in self.ends) + 1
        budget = MAX_CPU_BLOCK_ARCS if self.weights.is_cpu else MAX_ACCELERATOR_BLOCK_ARCS
        size = min(max(1, budget // (kinds * batch * width)), MAX_BLOCK_WAVEFRONTS)
        for first in range(1, stop, size):
            block = range(first, min(first + size, stop))
            for wavefront, arcs in zip(block, self._arriving(block), strict=True):
                combine(torch.stack([source[wavefront] for source in sources]).add_(arcs), reached[wavefront])
            yield
        return self._as_grid(reached)

    def _arriving(self, wavefronts: range) -> Tensor:
        """Return the weights [wavefronts, K, B, W] of the arcs that arrive at these wavefronts' nodes."""
        batch, frames, width, kinds = self.weights.shape
        device = self.weights.device
        left = max(step.positions for step in self.steps)
        wavefront = torch.arange(wavefronts.start, wavefronts.stop, device=device)[:, None]
        frame = wavefront - self._skew * torch.arange(width, device=device)
        arriving = self.weights.new_full((len(wavefronts), kinds, batch, width + left), -math.inf)
        for kind, step in enumerate(self.steps):
            source = frame - (step.frames + self._skew * step.positions)
            inside = source.clamp(0, frames - 1)
            arcs = self.weights[..., kind].gather(1, inside.expand(batch, -1, -1))
            arcs.masked_fill_(inside != source, -math.inf)
            arriving[:, kind, :, step.positions : step.positions + width] = arcs.transpose(0, 1)
        return arriving[..., :width]

    def _as_grid(self, wavefronts: Tensor) -> Tensor:
        """View [wavefront, B, position] as [B, frame, position]."""
        batch, frames, width, _ = self.weights.shape
        per_wave, per_grid, per_position = wavefronts.stride()
        strides = (per_grid, per_wave, per_position + self._skew * per_wave)
        return wavefronts.as_strided((batch, frames, width), strides, wavefronts.storage_offset())

    def _at_ends(self, scores: Tensor) -> Tensor:
        return torch.stack([scores[grid, *end] for grid, end in enumerate(self.ends)])

    def _mirror(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the index of each arc's target node in the reversed grid, and whether it is inside it."""
        device = self.weights.device
        batch, frames, width, _ = self.weights.shape
        room = torch.tensor(self.ends)[:, None, None, None] - torch.tensor(self.steps)
        frame, position = room.to(device).unbind(-1)
        frame = frame - torch.arange(frames, device=device)[:, None, None]
        position = position - torch.arange(width, device=device)[:, None]
        grid = torch.arange(batch, device=device)[:, None, None, None]
        return grid, frame.clamp(min=0), position.clamp(min=0), (frame >= 0) & (position >= 0)

    def _reversed_weights(self) -> Tensor:
        batch, frame, position, inside = self._mirror()
        kind = torch.arange(len(self.steps), device=self.weights.device)
        return self.weights[batch, frame, position, kind].masked_fill_(~inside, -math.inf)

    def _trace_back(self, kinds: Tensor, end: tuple[int, int]) -> list[Move] | None:
        """Follow the best arriving arc of each node back from `end`."""
        table = kinds.numpy()
        skew = self._skew
        frame, position = end
        path = []
        while frame or position:
            kind = int(table[frame + skew * position, position])
            if kind < 0:
                return None
            frame, position = frame - self.steps[kind].frames, position - self.steps[kind].positions
            path.append(Move(frame, position, kind))
        return path[::-1]


def _add_paths(arrivals: Tensor, out: Tensor) -> None:
    """Add the probabilities of the arriving paths, in log space."""
    if len(arrivals) == 2:  # one kernel where logsumexp launches several
        torch.logaddexp(arrivals[0], arrivals[1], out=out)
    else:
        out.copy_(arrivals.logsumexp(0))
