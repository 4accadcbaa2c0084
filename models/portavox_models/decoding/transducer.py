"""Batched greedy search for RNN-T, TDT and multi-blank transducers.

The loop runs over labels, not frames (Bataev et al., 2024, "Label-Looping"): each step skips every
clip's blanks to its next token, then runs the prediction network once for the whole batch.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.keywords import Boost
from portavox_models.heads import TransducerHead

STEPS_PER_SYNC = 8  # on an accelerator, where asking whether the search has ended stalls the device
WINDOW_LOGITS = 8192  # for each clip and step: a large vocabulary makes looking ahead dear
WINDOW_FRAMES = (2, 8)  # least and most

Step = Callable[[], None]


class _Loop:
    """The search's state, and a step that updates it in place with fixed shapes, so it can be a graph."""

    def __init__(self, head: TransducerHead, frames: Tensor, steps: int, boost: Boost | None = None):
        self.head, self.frames, self.boost = head, frames, boost
        batch, device = len(frames), frames.device
        self.lengths, self.time, self.symbols = (
            torch.zeros(batch, dtype=torch.long, device=device) for _ in range(3)
        )
        start = torch.full_like(self.time, head.prediction.start_token)
        self.initial = head.prediction(start, head.prediction.initial_state(batch))
        self.prediction, self.state = (tensor.clone() for tensor in self.initial)
        self.keyword = torch.zeros_like(self.time) if boost is None else boost.start.clone()
        # For each step: the token or -1, its frame, its duration, its log-probability, and frames to go.
        self.record = torch.zeros(steps, 5, batch, device=device)

        skips = [0] * head.labels
        skips[head.blank - len(head.big_blanks) : head.blank + 1] = [*head.big_blanks[::-1], 1]
        window = int(np.clip(WINDOW_LOGITS // head.labels, *WINDOW_FRAMES))
        reach = window + max(*skips, *head.durations)
        self.skips = torch.tensor(skips).to(device)
        self.durations = torch.tensor(head.durations, dtype=torch.long).to(device)
        self.offsets = torch.arange(window, device=device)
        self.beyond = torch.arange(window, reach, device=device).expand(batch, -1)
        self.rows = torch.arange(batch, device=device)

    def reset(self, frames: Tensor, lengths: Tensor) -> None:
        self.frames[:, : frames.shape[1]].copy_(frames)
        self.lengths.copy_(lengths)
        self.time.zero_()
        self.symbols.zero_()
        self.prediction.copy_(self.initial[0])
        self.state.copy_(self.initial[1])

    def run(self) -> None:
        for record in self.record:
            self._step(record)

    def _step(self, record: Tensor) -> None:
        offset, label, duration, logprob = self._next_label()
        time = self.time + offset
        emit = (offset < len(self.offsets)) & (time < self.lengths)
        duration = duration * emit
        symbols = self.symbols * (offset == 0) + emit
        advance = torch.maximum(duration, symbols >= self.head.max_symbols)
        self.time.copy_(time + advance)
        self.symbols.copy_(symbols * (advance == 0))

        prediction, state = self.head.prediction(label * emit, self.state)
        self.prediction.copy_(torch.where(emit[:, None], prediction, self.prediction))
        self.state.copy_(torch.where(emit[:, None], state, self.state))
        if self.boost is not None:
            self.keyword.copy_(torch.where(emit, self.boost.advance(self.keyword, label), self.keyword))
        record.copy_(
            torch.stack([torch.where(emit, label, -1), time, duration, logprob, self.lengths - self.time])
        )

    def _next_label(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Follow the blanks through a window of frames. An offset past the window means no token yet."""
        window = len(self.offsets)
        times = (self.time[:, None] + self.offsets).clamp_(max=self.frames.shape[1] - 1)
        logits = self.head.join(self.frames[self.rows[:, None], times], self.prediction[:, None]).float()
        scores = logits[..., : self.head.labels]
        labels = (scores if self.boost is None else scores + self.boost.bonus(self.keyword)[:, None]).argmax(
            2
        )
        skips = self.skips[labels]
        durations = torch.zeros_like(skips)
        if self.head.durations:
            durations = self.durations[logits[..., self.head.labels :].argmax(2)]
            skips = skips * durations.clamp(min=1)

        # A blank points at the frame it skips to, a token at itself. Each round doubles the hops taken.
        hops = torch.cat([self.offsets + skips, self.beyond], 1)
        for _ in range((window - 1).bit_length()):
            hops = hops.gather(1, hops)
        offset = hops[:, 0]
        at = self.rows, offset.clamp(max=window - 1)
        label = labels[at]
        return offset, label, durations[at], scores[at].log_softmax(1)[self.rows, label]


class TransducerSearch:
    """`capture`, given on accelerators only, turns a loop's `run` into a replayable equivalent."""

    def __init__(self, head: TransducerHead, capture: Callable[[Step, Sequence[Tensor]], Step] | None = None):
        self.head, self.capture = head, capture
        self._captured: dict[int, tuple[_Loop, Step]] = {}  # by batch size

    def __call__(
        self, encoded: Tensor, lengths: Tensor, longest: int, boost: Boost | None = None
    ) -> Callable[[], list[Hypothesis]]:
        loop, run = self._start(self.head.project(encoded), lengths, boost)
        records: list[NDArray[np.float32]] = []
        while not records or records[-1][-1, -1].max() > 0:
            run()
            records.append(loop.record.to("cpu", copy=True).numpy())
        return lambda: [self._hypothesis(clip) for clip in np.concatenate(records).transpose(2, 1, 0)]

    def _start(self, frames: Tensor, lengths: Tensor, boost: Boost | None) -> tuple[_Loop, Step]:
        if self.capture is None or boost is not None:
            loop = _Loop(self.head, frames, 1 if self.capture is None else STEPS_PER_SYNC, boost)
            loop.reset(frames, lengths)
            return loop, loop.run
        batch, count, _ = frames.shape
        if batch not in self._captured or self._captured[batch][0].frames.shape[1] < count:
            loop = _Loop(self.head, frames.clone(), STEPS_PER_SYNC)
            loop.reset(frames, lengths)
            state = loop.time, loop.symbols, loop.prediction, loop.state, loop.record
            self._captured[batch] = loop, self.capture(loop.run, state)
        self._captured[batch][0].reset(frames, lengths)
        return self._captured[batch]

    def _hypothesis(self, records: NDArray[np.float32]) -> Hypothesis:
        *whole, logprobs, _ = records[:, records[0] >= 0]
        ids, starts, durations = (column.astype(int) for column in whole)
        ends = starts + (durations if self.head.durations else 1)
        return Hypothesis(ids.tolist(), starts.tolist(), ends.tolist(), logprobs.tolist())
