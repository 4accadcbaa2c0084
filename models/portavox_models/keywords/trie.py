"""Builds the trie of a keyword list, and joins a batch's tries into the tables that a decoder reads."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import torch

from portavox_models.decoding.boosting import Boost
from portavox_models.keywords.keyword_list import Trie
from portavox_models.nn.model import Model
from portavox_models.text.normalising import LETTER, folded

# A prefix's bonus grows with its length, and with the log of the share of the keywords that begin with it.
BASE_BONUS_NATS = 6.0
BONUS_PER_LETTER_NATS = 1.0
LOG_SHARE_WEIGHT = 0.5
MAX_BONUS_NATS = 12.0

_WORD_BREAK = re.compile(rf"(?!{LETTER}|').")


class TrieBuilder:
    """Builds tries for one model, from an index of its tokens by their case-folded letters."""

    def __init__(self, model: Model):
        self._labels = model.head.labels
        self._blank = model.head.blank
        self._continuing: dict[str, list[int]] = defaultdict(list)  # tokens that continue a word
        self._opening: dict[str, list[int]] = defaultdict(list)  # by their letters after a space or a mark
        for token, piece in enumerate(model.vocabulary.pieces):
            if not piece or token == self._blank:
                continue
            *before_break, letters = _WORD_BREAK.split(folded(piece))
            if before_break:
                self._opening[letters].append(token)
            else:
                self._continuing[letters].append(token)
        self._max_token_letters = max(map(len, self._continuing), default=0)

    def build(self, words: Collection[str]) -> Trie:
        """Return the trie of these words, which must be case-folded and all different."""
        counts = Counter([""])
        counts.update(word[:end] for word in words for end in range(1, len(word) + 1))
        states = {prefix: state for state, prefix in enumerate(counts, 1)}
        openings = np.zeros(self._labels, np.int32)
        bonuses = np.zeros(len(states) + 1, np.float32)
        arcs = array("i")  # three numbers for each: its source, its label and its target
        for state in range(len(bonuses)):
            arcs.extend((state, self._blank, state))
        for prefix, state in states.items():
            if prefix in self._opening:
                openings[self._opening[prefix]] = state
            if prefix:
                bonuses[state] = _bonus(len(prefix), counts[prefix] / len(words))
            for cut in range(max(0, len(prefix) - self._max_token_letters), len(prefix)):
                for token in self._continuing.get(prefix[cut:], ()):
                    arcs.extend((states[prefix[:cut]], token, state))
        table = np.frombuffer(arcs, np.int32).reshape(-1, 3)
        arc_counts = np.bincount(table[:, 0]).astype(np.int32)
        by_source = table[:, 0].argsort(kind="stable")
        return Trie(openings, bonuses, arc_counts, table[by_source, 1:])


def _bonus(letters: int, share: float) -> float:
    bonus = BASE_BONUS_NATS + BONUS_PER_LETTER_NATS * letters + LOG_SHARE_WEIGHT * math.log(share)
    return min(bonus, MAX_BONUS_NATS)


def boost_for(tries: Sequence[Trie | None]) -> Boost:
    """Join the tries of a batch, given one or None for each row. At least one row must have a trie."""
    distinct = list({id(trie): trie for trie in tries if trie}.values())
    # Rows without keywords share a trie that has only state 0, which is the same in every trie.
    first = distinct[0]
    empty = Trie(np.zeros_like(first.openings), first.bonuses[:1], first.arc_counts[:1], first.arcs[:1])
    joined = [empty, *distinct]
    index_of = {id(trie): index for index, trie in enumerate(joined)}
    trie_indices = np.array([index_of[id(trie or empty)] for trie in tries], np.int64)
    state_offsets = np.cumsum([0, *(len(trie.bonuses) for trie in joined[:-1])], dtype=np.int32)
    # Decoding starts before a word, which is state 1 of a row's trie.
    start_states = np.where(trie_indices > 0, state_offsets[trie_indices] + 1, 0)
    arc_counts = np.concatenate([trie.arc_counts for trie in joined])
    arc_ends = arc_counts.cumsum(dtype=np.int32)
    arcs = np.concatenate([trie.arcs for trie in joined])
    arcs[:, 1] += state_offsets.repeat([len(trie.arcs) for trie in joined])
    return Boost(
        rows=torch.from_numpy(np.stack([start_states, trie_indices], 1)),
        openings=torch.from_numpy(np.stack([trie.openings for trie in joined]) + state_offsets[:, None]),
        bonuses=torch.from_numpy(np.concatenate([trie.bonuses for trie in joined])),
        arc_ranges=torch.from_numpy(np.stack([arc_ends - arc_counts, arc_ends - 1], 1)),
        arcs=torch.from_numpy(arcs),
        arc_offsets=torch.from_numpy(np.arange(arc_counts.max())),
    )
