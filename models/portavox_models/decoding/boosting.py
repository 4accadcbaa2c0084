"""A trie of keywords that pulls a search towards them.

Only a scout is pulled: an extra row of the search, beside a clip's own. `spotting.py` takes from it the
keywords that it found and nothing else, so the pull can be strong.
"""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from portavox_models.accelerator.graphs import Graphs
from portavox_models.accelerator.shapes import bucket
from portavox_models.keywords.keyword_list import Trie
from portavox_models.nn.model import Model
from portavox_models.text.normalising import LETTER, folded

# In nats. A prefix pulls harder the longer it is, and the larger the share of the words that begin with it.
FIRST_PULL, PULL_PER_LETTER, PULL_PER_LOG_SHARE, MOST_PULL = 6.0, 1.0, 0.5, 12.0
# Of its state's pull, for the blank. With none a scout runs ahead of the sound, and with all it skips some.
WAITING = 0.5

MOST_ARCS = 1 << 21  # in a batch's different tries: about a hundred of 1,000 words each
LEAST_KEPT_FAN = 1024  # so that hardly a list needs a graph beyond the warm-up's

_GAP = re.compile(rf"(?!{LETTER}|').")


class Pieces:
    """A model's tokens by their folded letters, from which it builds tries."""

    def __init__(self, model: Model):
        self._labels, self._blank = model.head.labels, model.head.blank
        self._inner: dict[str, list[int]] = defaultdict(list)  # those that go on with a word
        self._opening: dict[str, list[int]] = defaultdict(list)  # by their letters after a space or a mark
        for token, piece in enumerate(model.vocabulary.pieces):
            if piece and token != self._blank:
                *before, letters = _GAP.split(folded(piece))
                (self._opening if before else self._inner)[letters].append(token)
        self._longest = max(map(len, self._inner), default=0)

    def trie(self, words: Collection[str]) -> Trie:
        """`words` are folded and all different."""
        counts = Counter([""])
        counts.update(word[:end] for word in words for end in range(1, len(word) + 1))
        states = {prefix: state for state, prefix in enumerate(counts, 1)}
        openings, pulls = np.zeros(self._labels, np.int32), np.zeros(len(states) + 1, np.float32)
        arcs = array("i", (number for state in range(len(pulls)) for number in (state, self._blank, state)))
        for prefix, state in states.items():
            if prefix in self._opening:
                openings[self._opening[prefix]] = state
            if prefix:
                pulls[state] = _pull(len(prefix), counts[prefix] / len(words))
            for cut in range(max(0, len(prefix) - self._longest), len(prefix)):
                for token in self._inner.get(prefix[cut:], ()):
                    arcs.extend((states[prefix[:cut]], token, state))
        table = np.frombuffer(arcs, np.int32).reshape(-1, 3)
        fans, order = np.bincount(table[:, 0]).astype(np.int32), table[:, 0].argsort(kind="stable")
        return Trie(openings, pulls, fans, table[order, 1:])


def _pull(letters: int, share: float) -> float:
    return min(FIRST_PULL + PULL_PER_LETTER * letters + PULL_PER_LOG_SHARE * math.log(share), MOST_PULL)


class Boost(NamedTuple):
    """The tries of a whole batch, end to end. A row without one stays in state 0, which nothing pulls."""

    rows: Tensor  # [batch, 2]: the first state of each, and its row of `openings`
    openings: Tensor  # [tries, labels]
    pulls: Tensor  # [states]
    spans: Tensor  # [states, 2]: the first and the last arc of each
    arcs: Tensor  # [arcs, 2]
    fan: Tensor  # 0, 1, 2...: as many as any state has arcs

    @property
    def start(self) -> Tensor:
        return self.rows[:, 0]

    @property
    def size(self) -> tuple[int, int]:
        return len(self.arcs), len(self.fan)

    def look(self, state: Tensor, blank: int) -> tuple[Tensor, Tensor]:
        """[batch] -> each label's bonus, and the state that it leads to. Both are [batch, labels]."""
        span = self.spans.index_select(0, state)
        # The last arc is repeated, to fill the shape.
        labels, targets = self.arcs[torch.minimum(span[:, :1] + self.fan, span[:, 1:])].unbind(2)
        successors = self.openings.index_select(0, self.rows[:, 1]).scatter_(1, labels.long(), targets)
        bonus = self.pulls.index_select(0, successors.view(-1)).view_as(successors)
        bonus[:, blank].mul_(WAITING)
        return bonus, successors

    def kept(self, graphs: Graphs) -> "Boost":
        """A copy for graphs to read, at the start of tables that stay put and come in few sizes."""
        rows, (arcs, fan) = len(self.rows), map(max, (MOST_ARCS, LEAST_KEPT_FAN), map(bucket, self.size))
        if (key := ("keywords", rows, arcs, fan)) not in graphs.cache:
            lengths = rows, rows + 1, arcs, arcs, arcs
            buffers = [
                graphs.buffer(f"keywords' {name}", (length, *table.shape[1:]), table.dtype)
                for name, length, table in zip(self._fields, lengths, self, strict=False)
            ]
            graphs.cache[key] = Boost._make([*buffers, torch.arange(fan, device=self.fan.device)])
        kept: Boost = graphs.cache[key]
        for buffer, table in zip(kept[:-1], self, strict=False):
            buffer[: len(table)].copy_(table)
        return kept


def boost_for(tries: Sequence[Trie | None]) -> Boost | None:
    """`tries` holds each row's own. None if no row has one."""
    if not (distinct := list({id(trie): trie for trie in tries if trie}.values())):
        return None
    one = distinct[0]
    idle = Trie(np.zeros_like(one.openings), one.pulls[:1], one.fans[:1], one.arcs[:1])
    joined = [idle, *distinct]
    numbers = {id(trie): number for number, trie in enumerate(joined)}
    rows = np.array([numbers[id(trie or idle)] for trie in tries], np.int64)
    firsts = np.cumsum([0, *(len(trie.pulls) for trie in joined[:-1])], dtype=np.int32)
    fans = np.concatenate([trie.fans for trie in joined])
    ends = fans.cumsum(dtype=np.int32)
    arcs = np.concatenate([trie.arcs for trie in joined])
    arcs[:, 1] += firsts.repeat([len(trie.arcs) for trie in joined])
    tables = (
        np.stack([firsts[rows] + np.sign(rows), rows], 1),
        np.stack([trie.openings for trie in joined]) + firsts[:, None],
        np.concatenate([trie.pulls for trie in joined]),
        np.stack([ends - fans, ends - 1], 1),
        arcs,
        np.arange(fans.max()),
    )
    return Boost._make(map(torch.from_numpy, tables))
