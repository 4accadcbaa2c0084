"""Keyword boosting: an automaton over tokens whose state adds a bonus to the next token's score."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from portavox_models.accelerator.graphs import Graphs
from portavox_models.accelerator.shapes import bucket
from portavox_models.model import Model
from portavox_models.unknown import UNKNOWN
from portavox_models.vocabulary import Vocabulary

# In nats, tuned on the starter's held-out speakers. The more of a keyword has been heard, the more a token
# gains by going on with it, and loses by leaving it. Blanks are untouched, so pauses stay pauses.
FIRST_BONUS, BONUS_PER_LETTER, MOST_BONUS = 1.0, 1.0, 5.0
PENALTY_PER_LETTER, MOST_PENALTY = 1.25, 8.0
ENDING_BONUS = 2.0  # for ending the word after a whole keyword

LEAST_KEPT = (2048, 512)  # states and columns: some hundreds of keywords need no graph beyond the warm-up's


class Boost(NamedTuple):
    """The automata of a whole batch, in one table. Tokens that are in no keyword share a column."""

    start: Tensor  # [batch]: each clip's first state
    columns: Tensor  # [outputs]
    bonuses: Tensor  # [states, columns], in nats
    successors: Tensor  # [states, columns]

    def bonus(self, state: Tensor) -> Tensor:
        """[batch] -> [batch, outputs]."""
        return self.bonuses.index_select(0, state).index_select(1, self.columns)

    def advance(self, state: Tensor, label: Tensor) -> Tensor:
        return self.successors[state, self.columns[label]].long()

    def kept(self, graphs: Graphs) -> "Boost":
        """A copy for graphs to read, in the corner of tables that stay put and come in few sizes."""
        table = tuple(map(max, LEAST_KEPT, map(bucket, self.bonuses.shape)))
        if (key := ("keywords", len(self.start), table)) not in graphs.kept:
            shapes = self.start.shape, self.columns.shape, table, table
            graphs.kept[key] = Boost(*map(graphs.buffer, self._fields, shapes, [each.dtype for each in self]))
        kept: Boost = graphs.kept[key]
        for buffer, tensor in zip(kept, self, strict=True):
            buffer[tuple(map(slice, tensor.shape))].copy_(tensor)
        return kept


@dataclass
class _Node:
    """A prefix of one or more keywords."""

    letters: int
    children: dict[int, int]
    token: int = -1
    complete: bool = False


def boost_for(model: Model, keywords: Sequence[Sequence[str]]) -> Boost | None:
    """`keywords` holds each clip's own, already normalised. None if there are none at all."""
    if not any(map(any, keywords)):
        return None
    vocabulary = model.vocabulary
    nodes: list[_Node] = []
    roots = {words: _add_trie(nodes, vocabulary, words) for words in dict.fromkeys(map(tuple, keywords))}

    # Columns 0 to 2 are for blanks, other tokens that end a word, and other tokens that go on with one.
    columns = np.zeros(model.head.labels, np.int64)
    columns[: len(vocabulary)] = [
        2 if piece[:1].isalnum() or piece[:1] in ("'", UNKNOWN) else 1 for piece in vocabulary.pieces
    ]
    ends_word = columns == 1
    columns[model.head.blank] = 0
    used = sorted({token for node in nodes for token in node.children})
    columns[used] = np.arange(3, 3 + len(used))
    ends_word = np.array([False, True, False, *ends_word[used]])

    bonuses = np.zeros((len(nodes), len(ends_word)), np.float32)
    successors = np.zeros(bonuses.shape, np.int32)
    for root in roots.values():
        successors[root] = root
        pending = deque([(root, root)])
        while pending:  # Aho-Corasick: off its keyword, a state acts as its longest suffix that is a prefix
            state, suffix = pending.popleft()
            node = nodes[state]
            successors[state] = successors[suffix]
            bonuses[state, 1:] = -min(PENALTY_PER_LETTER * node.letters, MOST_PENALTY)
            if node.complete:
                bonuses[state, ends_word] = ENDING_BONUS
            for token, child in node.children.items():
                pending.append((child, successors[state, columns[token]]))
                successors[state, columns[token]] = child
                bonuses[state, columns[token]] = _bonus(node, nodes[child])

    start = np.array([roots[tuple(words)] for words in keywords])
    if vocabulary.is_characters:  # as if a space had been said
        start = successors[start, columns[vocabulary.encode(" ")[0]]].astype(np.int64)
    return Boost(*map(torch.from_numpy, (start, columns, bonuses, successors)))


def _bonus(node: _Node, child: _Node) -> float:
    """Nothing for the space before a keyword, nor for a doubled letter, which any held letter would earn."""
    if not child.letters or child.token == node.token:
        return 0.0
    return min(FIRST_BONUS + BONUS_PER_LETTER * node.letters, MOST_BONUS)


def _add_trie(nodes: list[_Node], vocabulary: Vocabulary, keywords: Sequence[str]) -> int:
    root = len(nodes)
    nodes.append(_Node(0, {}))
    for keyword in filter(None, keywords):
        node = nodes[root]
        for token in vocabulary.encode(" " * vocabulary.is_characters + keyword):
            if token not in node.children:
                node.children[token] = len(nodes)
                nodes.append(_Node(node.letters + len(vocabulary.pieces[token].strip()), {}, token))
            node = nodes[node.children[token]]
        node.complete = True
    return root
