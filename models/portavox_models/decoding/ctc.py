"""Batched greedy search for CTC."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from portavox_models.accelerator.transfer import fetch
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.keywords import Boost
from portavox_models.heads import CtcHead


class CtcSearch:
    def __init__(self, head: CtcHead):
        self.head = head

    def __call__(
        self, encoded: Tensor, lengths: Tensor, longest: int, boost: Boost | None = None
    ) -> Callable[[], list[Hypothesis]]:
        log_probs = self.head.log_probs(encoded)
        labels = log_probs.argmax(2) if boost is None else self._boosted(log_probs, boost)
        chosen = log_probs.gather(2, labels[..., None])[..., 0]
        found = fetch(labels, chosen, lengths)()
        return lambda: [
            self._collapse(ids[:length], logprobs[:length])
            for ids, logprobs, length in zip(*found, strict=True)
        ]

    def _boosted(self, log_probs: Tensor, boost: Boost) -> Tensor:
        """Frame by frame, because each bonus depends on the tokens so far."""
        state = boost.start
        labels = [torch.full_like(state, self.head.blank)]
        for frame in log_probs.unbind(1):
            # Holding the previous label emits nothing, so like the blank it neither gains nor loses.
            label = (frame + boost.bonus(state).scatter(1, labels[-1][:, None], 0.0)).argmax(1)
            emitted = (label != labels[-1]) & (label != self.head.blank)
            state = torch.where(emitted, boost.advance(state, label), state)
            labels.append(label)
        return torch.stack(labels[1:], 1)

    def _collapse(self, labels: NDArray[np.int64], logprobs: NDArray[np.float32]) -> Hypothesis:
        """Each run of one label is a token, as likely as its best frame."""
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        ends = np.append(starts, len(labels))[1:]
        columns = labels[starts], starts, ends, np.maximum.reduceat(logprobs, starts)
        spoken = labels[starts] != self.head.blank
        return Hypothesis(*(column[spoken].tolist() for column in columns))
