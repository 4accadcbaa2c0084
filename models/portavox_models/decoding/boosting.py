"""Keyword boosting: tables on the device that give a bonus to each token that continues a keyword.

A clip with keywords is decoded twice in one batch: once plainly, and once with the bonuses. Only the keywords
are taken from that boosted hypothesis (see `keywords/spotting.py`), so the bonuses can be large.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from portavox_models.accelerator.graphs import Graphs
from portavox_models.accelerator.shapes import bucket

# The blank gets this share of the current state's bonus. With none, boosted decoding emits a keyword's tokens
# before they are spoken. With all of it, it skips speech.
BLANK_BONUS_SHARE = 0.5

MAX_ARCS = 1 << 21  # in all the different tries of one batch: about a hundred lists of 1,000 words
# A graph has room for at least this many arcs from one state, so the warm-up's graph suits nearly any list.
MIN_GRAPH_FAN_OUT = 1024


class Boost(NamedTuple):
    """The keyword tries of a whole batch, concatenated. A row without keywords stays in state 0."""

    rows: Tensor  # [rows, 2]: each row's first state, and the index of its trie in `openings`
    openings: Tensor  # [tries, labels]: the state that a label leads to when no arc has that label
    bonuses: Tensor  # [states]: in nats, for a token that leads to the state
    arc_ranges: Tensor  # [states, 2]: the index of each state's first and last arc
    arcs: Tensor  # [arcs, 2]: a label, and the state that it leads to
    arc_offsets: Tensor  # 0, 1, 2...: as many as the most arcs that leave one state

    @property
    def start_states(self) -> Tensor:
        return self.rows[:, 0]

    @property
    def size(self) -> tuple[int, int]:
        """Return the number of arcs, and the most that leave one state."""
        return len(self.arcs), len(self.arc_offsets)

    def lookup(self, states: Tensor, blank: int) -> tuple[Tensor, Tensor]:
        """Return each label's bonus and the state that it leads to: [rows] -> twice [rows, labels]."""
        ranges = self.arc_ranges.index_select(0, states)
        # A state with fewer arcs than `arc_offsets` repeats its last one, which keeps the shape fixed.
        arc_indices = torch.minimum(ranges[:, :1] + self.arc_offsets, ranges[:, 1:])
        labels, targets = self.arcs[arc_indices].unbind(2)
        successors = self.openings.index_select(0, self.rows[:, 1]).scatter_(1, labels.long(), targets)
        bonus = self.bonuses.index_select(0, successors.view(-1)).view_as(successors)
        bonus[:, blank].mul_(BLANK_BONUS_SHARE)
        return bonus, successors

    def in_static_buffers(self, graphs: Graphs) -> "Boost":
        """Copy the tables into buffers that a graph can read, which have fixed addresses and few sizes."""
        rows = len(self.rows)
        arcs = max(MAX_ARCS, bucket(len(self.arcs)))
        fan_out = max(MIN_GRAPH_FAN_OUT, bucket(len(self.arc_offsets)))
        key = "keywords", rows, arcs, fan_out

        def buffer(name: str, length: int, table: Tensor) -> Tensor:
            return graphs.buffer(f"keyword {name}", (length, *table.shape[1:]), table.dtype)

        if key not in graphs.cache:
            graphs.cache[key] = Boost(
                buffer("rows", rows, self.rows),
                buffer("openings", rows + 1, self.openings),  # one more for the rows without keywords
                buffer("bonuses", arcs, self.bonuses),  # there are never more states than arcs
                buffer("arc ranges", arcs, self.arc_ranges),
                buffer("arcs", arcs, self.arcs),
                torch.arange(fan_out, device=self.arc_offsets.device),
            )
        static: Boost = graphs.cache[key]
        for target, table in zip(static[:-1], self[:-1], strict=True):  # `arc_offsets` never changes
            target[: len(table)].copy_(table)
        return static
