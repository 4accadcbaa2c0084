"""Batched greedy search for RNN-T, TDT and multi-blank transducers.

The loop runs over labels, not frames (Bataev et al., 2024, "Label-Looping"): each step runs the prediction
network once for the whole batch, then skips every clip's blanks to its next token.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.graphs import DECODING, Graphs, Step
from portavox_models.accelerator.placement import full_precision
from portavox_models.accelerator.transfer import fetch
from portavox_models.decoding.boosting import Boost
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.kernels.transducer import MAX_WINDOW_FRAMES
from portavox_models.nn.heads import TransducerHead
from portavox_models.steps import Steps, at_once

STEPS_PER_RUN = 8  # on an accelerator, where asking whether the search has ended is dear
# A large vocabulary makes looking ahead dear on a CPU. An accelerator's step is spent mostly on launches.
CPU_WINDOW_LOGITS, LEAST_CPU_WINDOW = 8192, 2  # for each clip
CPU_RUNS = 32  # between two chances for other work to have a turn
MANY_LOGITS = 1 << 19  # for one frame of a batch: past this an accelerator halves its window

Records = list[list[NDArray[Any]]]


class _Loop:
    """The search's state, and a run of steps that updates it in place with fixed shapes, as a graph can.

    A clip that has ended goes on stepping at its end, over frames that mean nothing. The host drops those.
    """

    def __init__(
        self,
        head: TransducerHead,
        frames: Tensor,
        window: int,
        steps: int,
        boost: Boost | None,
        bias: Tensor | None,
    ):
        """`frames` is [batch, frames + window, joint]."""
        self.head, self.frames, self.window, self.boost, self.bias = head, frames, window, boost, bias
        self.windows = frames.unfold(1, window, 1).mT
        batch, device = len(frames), frames.device
        self.rows = torch.arange(batch, device=device)
        self.lengths = torch.zeros_like(self.rows)
        # The time, the tokens emitted at that time, the last token, and the keywords' state.
        self.cursor = torch.zeros(4, batch, dtype=torch.long, device=device)
        self.state = head.prediction.initial_state(batch)  # before the last token
        # For each step: its time, then its label's id, offset and duration. Last, the time and the end.
        self.record = torch.zeros(4 * steps + 2, batch, dtype=torch.long, device=device)
        self.logprobs = torch.zeros(steps, batch, device=device)

    def reset(self, lengths: Tensor) -> None:
        self.lengths.copy_(lengths)
        self.state.zero_()
        self.cursor.zero_()
        self.cursor[2].fill_(self.head.prediction.start_token)
        if self.boost is not None:
            self.cursor[3].copy_(self.boost.start)

    def run(self) -> None:
        head, boost = self.head, self.boost
        time, symbols, token, keyword = self.cursor
        record, logprobs = [], []
        for _ in range(len(self.logprobs)):
            record.append(time)
            prediction, state = head.prediction(token, self.state)
            logits = head.join(self.windows[self.rows, time], prediction[:, None])
            bonus, successors = (None, None) if boost is None else boost.look(keyword, head.blank)
            best = head.best(logits, bonus, self.bias)
            time, symbols, token, emitted, *found, logprob = head.advance(
                *best, time, symbols, token, self.lengths
            )
            torch.where(emitted[:, None], state, self.state, out=self.state)
            if successors is not None:
                keyword = torch.where(emitted, successors[self.rows, found[0]], keyword)
            record += found
            logprobs.append(logprob)
        torch.stack([*record, time, self.lengths], out=self.record)
        torch.stack(logprobs, out=self.logprobs)
        self.cursor.copy_(torch.stack([time, symbols, token, keyword]))


class TransducerSearch:
    """`graphs` is given on accelerators only."""

    def __init__(self, head: TransducerHead, graphs: Graphs | None = None):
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
        return at_once(self.in_steps(encoded, lengths, longest, boost, bias))

    def in_steps(
        self,
        encoded: Tensor,
        lengths: Tensor,
        longest: int,
        boost: Boost | None = None,
        bias: Tensor | None = None,
    ) -> Steps[Callable[[], list[Hypothesis]]]:
        frames = self.head.project(encoded)
        if self.graphs is None:
            window = min(max(CPU_WINDOW_LOGITS // self.head.labels, LEAST_CPU_WINDOW), MAX_WINDOW_FRAMES)
            loop = _Loop(self.head, F.pad(frames, (0, 0, 0, window)), window, 1, boost, bias)
            loop.reset(lengths)
            run: Step = loop.run
        else:
            loop, run = self._kept_loop(self.graphs, frames, lengths, boost, bias)
        # While the end is far off, the next run is launched before the host has heard how the last one went.
        far = longest if self.graphs is None else STEPS_PER_RUN * loop.window
        running: deque[Callable[[], list[NDArray[Any]]]] = deque()
        records: Records = []
        to_go = longest
        while to_go:
            pause_at = len(records) + (CPU_RUNS if self.graphs is None else math.inf)  # a kept loop is shared
            with full_precision(frames.device):  # once, where each kernel of each step would
                while to_go and len(records) < pause_at:
                    while len(running) < (2 if to_go > far else 1):
                        run()
                        running.append(fetch(loop.record, loop.logprobs))
                    records.append(running.popleft()())
                    time, end = records[-1][0][-2:]
                    to_go = (end - time).max()
            if to_go:
                yield
        return partial(self._hypotheses, records)

    def _kept_loop(
        self, graphs: Graphs, frames: Tensor, lengths: Tensor, boost: Boost | None, bias: Tensor | None
    ) -> tuple[_Loop, Step]:
        """One loop serves every batch of its size that is no longer than the longest so far."""
        batch, count, size = frames.shape
        boost = boost and boost.kept(graphs)
        key = "search", batch, boost and boost.size, bias is None
        loop, run = graphs.cache.get(key, (None, None))
        if loop is None or loop.frames.shape[1] < count + loop.window:
            window = MAX_WINDOW_FRAMES // (2 if batch * self.head.labels > MANY_LOGITS else 1)
            buffer = graphs.buffer("frames", (batch, count + window, size), frames.dtype)
            kept_bias = None if bias is None else graphs.buffer("bias", bias.shape, bias.dtype)
            loop, run = _Loop(self.head, buffer, window, STEPS_PER_RUN, boost, kept_bias), None
        if loop.bias is not None:
            loop.bias.copy_(bias)
        loop.frames[:, :count].copy_(frames)
        loop.reset(lengths)
        if run is None:
            run = graphs.capture(DECODING, loop.run, [loop.cursor, loop.state, loop.record, loop.logprobs])
            graphs.cache[key] = loop, run
        return loop, run

    def _hypotheses(self, records: Records) -> list[Hypothesis]:
        head, lengths = self.head, records[0][0][-1]
        steps = np.concatenate([record[:-2] for record, _ in records]).reshape(-1, 4, len(lengths))
        times, labels, offsets, durations = steps.transpose(1, 2, 0)
        logprobs = np.concatenate([logprobs for _, logprobs in records]).T
        starts = times + offsets
        ends = starts + np.array(head.durations or [1])[durations]
        is_token = (labels > head.blank) | (labels < head.blank - len(head.big_blanks))
        return [
            Hypothesis(*(column[row, heard].tolist() for column in (labels, starts, ends, logprobs)))
            for row, heard in enumerate(is_token & (starts < lengths[:, None]))
        ]
