"""Batched greedy search for CTC."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from portavox_models.accelerator.graphs import DECODING, Graphs
from portavox_models.accelerator.transfer import fetch
from portavox_models.decoding.bias import swayed
from portavox_models.decoding.boosting import Boost
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.heads import CtcHead

FRAMES_PER_RUN = 32  # with keywords, on an accelerator


class _Boosted:
    """Frame by frame, because each bonus depends on the tokens so far. Each run goes on from the last."""

    def __init__(self, log_probs: Tensor, boost: Boost, blank: int):
        self.log_probs, self.boost, self.blank = log_probs, boost, blank
        self.state = boost.start.clone()
        self.labels = self.state.new_full(log_probs.shape[:2], blank)

    def reset(self) -> None:
        self.state.copy_(self.boost.start)
        self.labels.fill_(self.blank)

    def run(self) -> None:
        boost, labels = self.boost, [self.labels[:, -1]]
        for frame in self.log_probs.unbind(1):
            bonus, successors = boost.look(self.state, self.blank)
            # Holding the previous label emits nothing, so it gains what the blank does.
            label = (frame + bonus.scatter(1, labels[-1][:, None], bonus[:, self.blank, None])).argmax(1)
            emitted = (label != labels[-1]) & (label != self.blank)
            torch.where(emitted, successors.gather(1, label[:, None])[:, 0], self.state, out=self.state)
            labels.append(label)
        torch.stack(labels[1:], 1, out=self.labels)


class CtcSearch:
    """`graphs` is given on accelerators only."""

    def __init__(self, head: CtcHead, graphs: Graphs | None = None):
        self.head, self.graphs = head, graphs

    @torch.no_grad()
    def __call__(
        self,
        encoded: Tensor,
        lengths: Tensor,
        longest: int,
        boost: Boost | None = None,
        bias: Tensor | None = None,
    ) -> Callable[[], list[Hypothesis]]:
        """Search the first `lengths` frames of each row. The function needs the device no more."""
        log_probs = self.head.log_probs(encoded)
        scores = log_probs if bias is None else swayed(log_probs, bias)
        labels = scores.argmax(2) if boost is None else self._boosted(scores[:, :longest], boost)
        chosen = log_probs.gather(2, labels[..., None])[..., 0]
        found = fetch(labels, chosen, lengths)()
        return lambda: [
            self._collapse(ids[:length], logprobs[:length])
            for ids, logprobs, length in zip(*found, strict=True)
        ]

    def _boosted(self, log_probs: Tensor, boost: Boost) -> Tensor:
        if (graphs := self.graphs) is None:
            loop = _Boosted(log_probs, boost, self.head.blank)
            loop.run()
            return loop.labels
        (batch, count, labels), boost = log_probs.shape, boost.kept(graphs)
        if (key := ("search", batch, boost.size)) not in graphs.cache:
            buffer = graphs.buffer("log_probs", (batch, FRAMES_PER_RUN, labels), log_probs.dtype)
            buffer[:, :count].copy_(log_probs[:, :FRAMES_PER_RUN])
            loop = _Boosted(buffer, boost, self.head.blank)
            graphs.cache[key] = loop, graphs.capture(DECODING, loop.run, [loop.state, loop.labels])
        (loop, run), found = graphs.cache[key], []
        loop.reset()
        for frames in log_probs.split(FRAMES_PER_RUN, 1):
            loop.log_probs[:, : frames.shape[1]].copy_(frames)
            run()
            found.append(loop.labels.clone())
        return torch.cat(found, 1)[:, :count]

    def _collapse(self, labels: NDArray[np.int64], logprobs: NDArray[np.float32]) -> Hypothesis:
        """Each run of one label is a token, as likely as its best frame."""
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        ends = np.append(starts, len(labels))[1:]
        columns = labels[starts], starts, ends, np.maximum.reduceat(logprobs, starts)
        spoken = labels[starts] != self.head.blank
        return Hypothesis(*(column[spoken].tolist() for column in columns))
