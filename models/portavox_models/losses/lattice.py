"""Sums and best paths over a grid of (frame, position) nodes. Knows nothing of logits or vocabularies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from portavox_models.steps import Steps, at_once

# A sweep rearranges the arcs of a block of waves at a time, and can be preempted after each block.
_CPU_BLOCK_ARCS, _ACCELERATOR_BLOCK_ARCS = 1 << 19, 1 << 25
_MAX_BLOCK_WAVES = 256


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
        """[B] log of the summed weight of all paths; -inf where there is no path."""
        return at_once(self.log_likelihood_in_steps())

    def log_likelihood_in_steps(self) -> Steps[Tensor]:
        return self._at_ends((yield from self._sweep(_add_paths)))

    def forward_backward(self) -> tuple[Tensor, Tensor, Tensor]:
        """The log-likelihood [B] from each direction, and the share of it that each arc has [B, T, W, K]."""
        # The backward pass is the forward pass of the reversed grid, so one sweep does both.
        both = Lattice(torch.cat([self.weights, self._reversed_weights()]), self.steps, self.ends * 2)
        scores = at_once(both._sweep(_add_paths))
        forward, backward = both._at_ends(scores).chunk(2)
        from_start, from_end = scores.chunk(2)

        batch, frame, position, inside = self._mirror()
        to_end = from_end[batch, frame, position].masked_fill_(~inside, -math.inf)
        total = forward.masked_fill(forward == -math.inf, 0)[:, None, None, None]
        shares = to_end.add_(from_start[..., None]).sub_(total).add_(self.weights)
        # Shares this small change no gradient, and as denormal numbers they would slow a CPU badly.
        return forward, backward, shares.masked_fill_(shares < -50, -math.inf).exp_()

    def best_paths(self) -> list[list[Move] | None]:
        """The heaviest path through each grid, or None where there is none. Syncs with the host once."""
        return at_once(self.best_paths_in_steps())

    def best_paths_in_steps(self) -> Steps[list[list[Move] | None]]:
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
        """Nodes with the same `frame + skew * position` form a wave: no arc joins two of them."""
        return int(any(step.frames == 0 for step in self.steps))

    @property
    def _is_wide(self) -> bool:
        """Whether to sweep the transposed grid. Diagonal waves cost the square of the width otherwise."""
        _, frames, width, _ = self.weights.shape
        return bool(self._skew) and width > frames

    def _transposed(self) -> "Lattice":
        steps = tuple(Step(step.positions, step.frames) for step in self.steps)
        return Lattice(
            self.weights.transpose(1, 2), steps, [(position, frame) for frame, position in self.ends]
        )

    def _sweep(self, combine: Callable[[Tensor, Tensor], None]) -> Steps[Tensor]:
        """[B, T, W] weight of reaching each node, computed a whole wave at a time."""
        if self._is_wide:
            return (yield from self._transposed()._sweep(combine)).transpose(1, 2)
        batch, frames, width, kinds = self.weights.shape
        waves = frames + self._skew * (width - 1)
        spans = [step.frames + self._skew * step.positions for step in self.steps]
        top, left = max(spans), max(step.positions for step in self.steps)

        # Margins of -inf stand for the nodes outside the grid, so the loop has no edge cases.
        scores = self.weights.new_full((top + waves, batch, left + width), -math.inf)
        sources = [
            scores[top - span :, :, left - shift : left - shift + width]
            for span, (_, shift) in zip(spans, self.steps, strict=True)
        ]
        reached = scores[top:, :, left:]
        reached[0, :, 0].fill_(0)
        stop = max(frame + self._skew * position for frame, position in self.ends) + 1
        budget = _CPU_BLOCK_ARCS if self.weights.is_cpu else _ACCELERATOR_BLOCK_ARCS
        size = min(max(1, budget // (kinds * batch * width)), _MAX_BLOCK_WAVES)
        for first in range(1, stop, size):
            block = range(first, min(first + size, stop))
            for wave, arcs in zip(block, self._arriving(block), strict=True):
                combine(torch.stack([source[wave] for source in sources]).add_(arcs), reached[wave])
            yield
        return self._as_grid(reached)

    def _arriving(self, waves: range) -> Tensor:
        """[waves, K, B, W] weight of the arc of each kind that arrives at each node of these waves."""
        batch, frames, width, kinds = self.weights.shape
        device, left = self.weights.device, max(step.positions for step in self.steps)
        wave = torch.arange(waves.start, waves.stop, device=device)[:, None]
        frame = wave - self._skew * torch.arange(width, device=device)
        arriving = self.weights.new_full((len(waves), kinds, batch, width + left), -math.inf)
        for kind, step in enumerate(self.steps):
            source = frame - (step.frames + self._skew * step.positions)
            inside = source.clamp(0, frames - 1)
            arcs = self.weights[..., kind].gather(1, inside.expand(batch, -1, -1))
            arcs.masked_fill_(inside != source, -math.inf)
            arriving[:, kind, :, step.positions : step.positions + width] = arcs.transpose(0, 1)
        return arriving[..., :width]

    def _as_grid(self, waves: Tensor) -> Tensor:
        """View [wave, B, position] as [B, frame, position]."""
        batch, frames, width, _ = self.weights.shape
        per_wave, per_grid, per_position = waves.stride()
        strides = (per_grid, per_wave, per_position + self._skew * per_wave)
        return waves.as_strided((batch, frames, width), strides, waves.storage_offset())

    def _at_ends(self, scores: Tensor) -> Tensor:
        return torch.stack([scores[grid, *end] for grid, end in enumerate(self.ends)])

    def _mirror(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Indices of where each arc arrives, counted back from the end node, and whether that exists."""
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
        table, skew = kinds.numpy(), self._skew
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
    if len(arrivals) == 2:  # one kernel where logsumexp launches several
        torch.logaddexp(arrivals[0], arrivals[1], out=out)
    else:
        out.copy_(arrivals.logsumexp(0))
