"""Batched greedy decoding for RNN-T, TDT and multi-blank transducers.

The loop runs over labels, not frames (Bataev et al., 2024, "Label-Looping"). Each step runs the prediction
network once for the whole batch, scores a window of frames, and skips each clip's blanks to its next token.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.graphs import DECODING, Graphs, Step
from portavox_models.accelerator.placement import full_precision
from portavox_models.accelerator.transfer import fetch, send
from portavox_models.capabilities import Capabilities
from portavox_models.decoding.boosting import Boost
from portavox_models.decoding.decoder import Decoder, DecoderInput, PendingHypotheses, decoder_for
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.kernels.transducer import MAX_WINDOW_FRAMES
from portavox_models.nn.heads import TransducerHead
from portavox_models.steps import Steps

# An accelerator takes this many steps between two checks for the end, since each check makes the host wait.
STEPS_PER_RUN = 8
# An accelerator scores half as many frames in a step when one frame of the batch has more logits than this.
MAX_FULL_WINDOW_LOGITS = 1 << 19
# A CPU pays for every logit, so its window holds about this many for each clip: fewer frames for more labels.
CPU_WINDOW_LOGITS = 8192
MIN_CPU_WINDOW_FRAMES = 2
CPU_STEPS_PER_YIELD = 32  # after which more urgent work may preempt the decoder

RunRecord = list[NDArray[Any]]  # the host's copy of `_Loop.record` and `_Loop.logprobs` after one run


@decoder_for.register(TransducerHead)
class TransducerDecoder(Decoder[TransducerHead]):
    """Emits the best label at each step. The three kinds of transducer differ in how far a label skips."""

    def capabilities(self, languages: tuple[str, ...]) -> Capabilities:
        return Capabilities(languages, language_bias=len(languages) > 1, keywords=True, scoring=True)

    def decode_in_steps(self, batch: DecoderInput) -> Steps[PendingHypotheses]:
        frames = self.head.project(batch.encoded)
        if self.graphs is None:
            loop = self._new_loop(frames, batch)
            run: Step = loop.run
            runs_per_yield: float = CPU_STEPS_PER_YIELD // len(loop.logprobs)
            max_frames_per_run = batch.max_length  # so a CPU never launches a run ahead
        else:
            loop, run = self._cached_loop(self.graphs, frames, batch)
            runs_per_yield = math.inf  # another batch would overwrite the state of the cached loop
            max_frames_per_run = STEPS_PER_RUN * loop.window
        launched: deque[Callable[[], RunRecord]] = deque()
        records: list[RunRecord] = []
        frames_left = batch.max_length
        while frames_left:
            yield_at = len(records) + runs_per_yield
            with full_precision(frames.device):  # entered once here, or each kernel would enter it every step
                while frames_left and len(records) < yield_at:
                    # If one run will not reach the end, launch a second, so that the device is never idle.
                    wanted_runs = 2 if frames_left > max_frames_per_run else 1
                    while len(launched) < wanted_runs:
                        run()
                        launched.append(fetch(loop.record, loop.logprobs))
                    records.append(launched.popleft()())
                    times, lengths = records[-1][0][-2:]
                    frames_left = (lengths - times).max()
            if frames_left:
                yield
        return partial(self._hypotheses, records)

    def emission_logits(self, encoded: Sequence[Tensor], hypotheses: Sequence[Hypothesis]) -> list[Tensor]:
        head, device = self.head, encoded[0].device
        max_tokens = max(len(hypothesis.ids) for hypothesis in hypotheses)
        padded = [hypothesis.ids + [0] * (max_tokens - len(hypothesis.ids)) for hypothesis in hypotheses]
        all_predictions = head.predict_all(send(torch.tensor(padded), device))
        logits = []
        for frames, hypothesis, predictions in zip(encoded, hypotheses, all_predictions, strict=True):
            emitting = head.project(frames[None])[0, send(torch.tensor(hypothesis.starts), device)]
            logits.append(head.join(emitting, predictions[: len(hypothesis.ids)])[:, : head.labels])
        return logits

    def exercise_kernels(self, encoded: Tensor) -> Tensor:
        """Call each kernel once, on made-up tokens, bonuses and biases that reach all of its branches."""
        head = self.head
        tokens = torch.arange(32).view(8, 4) % head.prediction.start_token
        logits = head.join(head.project(encoded)[0, :8, None], head.predict_all(tokens)[:1])
        bonus = torch.rand(len(logits), head.labels, generator=torch.Generator().manual_seed(0))
        labels, logprobs, durations = head.best(logits, bonus, bonus.flip(1).sub(0.25).relu().log())
        # Row n starts with n blanks, so the rows cover every distance. The last rows reach their clip's end.
        rows = torch.arange(len(labels))
        labels = labels.masked_fill(torch.arange(labels.shape[1]) < rows[:, None], head.blank)
        lengths = torch.full_like(rows, 10)
        head.advance(labels, logprobs, durations, rows, rows % head.max_symbols, rows, lengths)
        return logits

    def _new_loop(self, frames: Tensor, batch: DecoderInput) -> "_Loop":
        """Return a loop for a CPU, which takes one step in each run unless the head has a fused kernel."""
        loop: _Loop
        if self.head.fused and batch.boost is None:
            loop = _FusedLoop(self.head, frames, 1, CPU_STEPS_PER_YIELD, None, batch.bias)
        else:
            window = min(max(CPU_WINDOW_LOGITS // self.head.labels, MIN_CPU_WINDOW_FRAMES), MAX_WINDOW_FRAMES)
            loop = _Loop(self.head, F.pad(frames, (0, 0, 0, window)), window, 1, batch.boost, batch.bias)
        loop.reset(batch.lengths)
        return loop

    def _cached_loop(self, graphs: Graphs, frames: Tensor, batch: DecoderInput) -> tuple["_Loop", Step]:
        """Return an accelerator's loop, filled with this batch, and the function that replays one run of it.

        One loop serves all batches with as many rows. It is captured again for a batch with longer clips.
        """
        rows, frame_count, size = frames.shape
        bias = batch.bias
        boost = None if batch.boost is None else batch.boost.in_static_buffers(graphs)
        key = "decoder", rows, None if boost is None else boost.size, bias is None
        loop, run = graphs.cache.get(key, (None, None))
        if loop is None or loop.frames.shape[1] < frame_count + loop.window:
            window = MAX_WINDOW_FRAMES
            if rows * self.head.labels > MAX_FULL_WINDOW_LOGITS:
                window //= 2
            frames_buffer = graphs.buffer("frames", (rows, frame_count + window, size), frames.dtype)
            bias_buffer = None if bias is None else graphs.buffer("bias", bias.shape, bias.dtype)
            loop = _Loop(self.head, frames_buffer, window, STEPS_PER_RUN, boost, bias_buffer)
            run = None
        if loop.bias is not None:
            loop.bias.copy_(bias)
        loop.frames[:, :frame_count].copy_(frames)
        loop.reset(batch.lengths)
        if run is None:
            run = graphs.capture(DECODING, loop.run, [loop.cursor, loop.state, loop.record, loop.logprobs])
            graphs.cache[key] = loop, run
        return loop, run

    def _hypotheses(self, records: list[RunRecord]) -> list[Hypothesis]:
        """Collect each row's tokens from all runs, without blanks or steps past the end of its clip."""
        head = self.head
        lengths = records[0][0][-1]
        steps = np.concatenate([record[:-2] for record, _ in records]).reshape(-1, 4, len(lengths))
        times, labels, offsets, durations = steps.transpose(1, 2, 0)
        logprobs = np.concatenate([logprobs for _, logprobs in records]).T
        starts = times + offsets
        ends = starts + np.array(head.durations or [1])[durations]
        is_token = (labels > head.blank) | (labels < head.blank - len(head.big_blanks))
        return [
            Hypothesis(*(column[row, is_kept].tolist() for column in (labels, starts, ends, logprobs)))
            for row, is_kept in enumerate(is_token & (starts < lengths[:, None]))
        ]


class _Loop:
    """Holds the decoding state, and updates it in place with fixed shapes so that a graph can capture a run.

    A clip that has ended goes on taking steps over its padding. The host drops what those emit.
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
        """`frames` is [rows, frames + window, joint]. Each run takes `steps` steps."""
        self.head = head
        self.frames = frames
        self.window = window
        self.boost = boost
        self.bias = bias
        self.windows = frames.unfold(1, window, 1).mT
        rows, device = len(frames), frames.device
        self.rows = torch.arange(rows, device=device)
        self.lengths = torch.zeros_like(self.rows)
        # For each row: its frame, the tokens emitted at that frame, its last token, and its keyword state.
        self.cursor = torch.zeros(4, rows, dtype=torch.long, device=device)
        self.state = head.prediction.initial_state(rows)  # of the prediction network, before the last token
        # Four lines for each step: its frame, and its label's id, offset in the window and duration.
        # Then two lines: the frame that each row has reached, and its length.
        self.record = torch.zeros(4 * steps + 2, rows, dtype=torch.long, device=device)
        self.logprobs = torch.zeros(steps, rows, device=device)

    def reset(self, lengths: Tensor) -> None:
        """Go back to the first frame, for clips of these lengths."""
        self.lengths.copy_(lengths)
        self.state.zero_()
        self.cursor.zero_()
        self.cursor[2].fill_(self.head.prediction.start_token)
        if self.boost is not None:
            self.cursor[3].copy_(self.boost.start_states)

    def run(self) -> None:
        """Take the next steps, and write what they emit to `record` and `logprobs`."""
        head, boost = self.head, self.boost
        time, symbols, token, keyword_state = self.cursor
        record, logprobs = [], []
        for _ in range(len(self.logprobs)):
            record.append(time)
            prediction, state = head.prediction(token, self.state)
            logits = head.join(self.windows[self.rows, time], prediction[:, None])
            bonus, successors = (None, None) if boost is None else boost.lookup(keyword_state, head.blank)
            best = head.best(logits, bonus, self.bias)
            time, symbols, token, emitted, label, offset, duration, logprob = head.advance(
                *best, time, symbols, token, self.lengths
            )
            torch.where(emitted[:, None], state, self.state, out=self.state)
            if successors is not None:
                keyword_state = torch.where(emitted, successors[self.rows, label], keyword_state)
            record += [label, offset, duration]
            logprobs.append(logprob)
        torch.stack([*record, time, self.lengths], out=self.record)
        torch.stack(logprobs, out=self.logprobs)
        self.cursor.copy_(torch.stack([time, symbols, token, keyword_state]))


class _FusedLoop(_Loop):
    """Takes a whole run in one call of the head's fused kernel, which skips the clips that have ended."""

    def run(self) -> None:
        assert self.head.fused is not None
        steps, progress = self.record[:-2], self.record[-2:]
        steps[::4] = self.lengths  # each step's frame. The host drops those that stay at their clip's end
        self.head.fused(self.frames, self.lengths, self.bias, self.cursor, self.state, steps, self.logprobs)
        torch.stack([self.cursor[0], self.lengths], out=progress)
