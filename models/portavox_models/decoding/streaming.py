"""Greedy decoding of one chunk of many streams, each from where its previous chunk ended."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from portavox_models.accelerator.graphs import DECODING, Graphs, Step
from portavox_models.accelerator.placement import full_precision
from portavox_models.accelerator.shapes import bucket
from portavox_models.accelerator.transfer import fetch, send
from portavox_models.decoding.decoder import Decoder, DecoderInput
from portavox_models.decoding.hypothesis import Hypothesis, PredictorState
from portavox_models.decoding.transducer import CPU_WINDOW_LOGITS
from portavox_models.kernels.transducer import MAX_WINDOW_FRAMES
from portavox_models.nn.heads import TransducerHead
from portavox_models.steps import at_once

# An accelerator takes this many steps between two checks for the end. Half a second has about three tokens.
STEPS_PER_RUN = 4
NO_TOKEN = -1

# Returns each stream's tokens, timed from the start of the chunk, and the state for its next chunk.
PendingChunks = Callable[[], list[tuple[Hypothesis, PredictorState | None]]]


def decode_chunks(
    decoder: Decoder[Any], encoded: Tensor, lengths: Sequence[int], states: Sequence[PredictorState | None]
) -> PendingChunks:
    """Decode [rows, frames, dim]. The first rows have these lengths and states, and any others are spare.

    No state is changed in place, so a chunk can be decoded again.
    """
    if isinstance(decoder.head, TransducerHead):
        return _decode_transducer(decoder.head, decoder.graphs, encoded, lengths, states)
    # CTC has no state. `Stream` joins the two halves of a token that spans chunks.
    padded = send(torch.tensor([*lengths, *[0] * (len(encoded) - len(lengths))]), encoded.device)
    pending = at_once(decoder.decode_in_steps(DecoderInput(encoded, padded, max(lengths))))
    return lambda: [(hypothesis, None) for hypothesis in pending()[: len(lengths)]]


def _decode_transducer(
    head: TransducerHead,
    graphs: Graphs | None,
    encoded: Tensor,
    lengths: Sequence[int],
    states: Sequence[PredictorState | None],
) -> PendingChunks:
    frames = head.project(encoded)
    key = "stream decoder", len(frames)
    run: Step | None = None
    if graphs and key in graphs.cache:
        loop, run = graphs.cache[key]
    else:
        loop = _ChunkLoop(head, frames, is_cpu=graphs is None)
    loop.load(frames, lengths, states)
    if graphs and not run:
        run = graphs.capture(DECODING, loop.run, [loop.cursor, loop.state, loop.record, loop.logprobs])
        graphs.cache[key] = loop, run

    records, logprobs = [], []
    with full_precision(frames.device):
        while True:
            (run or loop.run)()
            record, run_logprobs, cursor = fetch(loop.record, loop.logprobs, loop.cursor)()
            records.append(record)
            logprobs.append(run_logprobs)
            times, _, last_tokens, ends = cursor
            if (times >= ends).all():
                break
    wait_for_state = fetch(loop.state)

    def results() -> list[tuple[Hypothesis, PredictorState | None]]:
        [lstm] = wait_for_state()
        hypotheses = _hypotheses(head, np.concatenate(records), np.concatenate(logprobs))
        return [
            (hypotheses[row], PredictorState(int(last_tokens[row]), lstm[:, :, row].copy(), int(skipped)))
            for row, skipped in enumerate((times - ends)[: len(lengths)])
        ]

    return results


def _hypotheses(head: TransducerHead, records: NDArray[np.int64], logprobs: NDArray[Any]) -> list[Hypothesis]:
    labels, starts, durations = records.transpose(1, 2, 0)
    ends = starts + np.array(head.durations or [1])[durations]
    return [
        Hypothesis(*(column[row, is_token].tolist() for column in (labels, starts, ends, logprobs.T)))
        for row, is_token in enumerate(labels != NO_TOKEN)
    ]


class _ChunkLoop:
    """The label-looping search of `transducer.py`, in which a row's state stops at the end of its chunk."""

    def __init__(self, head: TransducerHead, frames: Tensor, is_cpu: bool):
        self.head = head
        rows, frame_count, size = frames.shape
        self.max_skip = max([0, *head.durations, *head.big_blanks])
        window = min(MAX_WINDOW_FRAMES, bucket(frame_count))
        if self.max_skip:
            window = 1  # a skip may reach into the next chunk, and a window would follow it through padding
        elif is_cpu:
            window = min(window, frame_count, 1 + CPU_WINDOW_LOGITS // head.labels)
        self.frames = frames.new_zeros(rows, frame_count + self.max_skip + window, size)
        self.windows = self.frames.unfold(1, window, 1).mT
        self.rows = torch.arange(rows, device=frames.device)
        # For each row: its frame, the tokens emitted at that frame, its last token, and its length.
        self.cursor = self.rows.new_zeros(4, rows)
        self.state = head.prediction.initial_state(rows)  # of the prediction network, before the last token
        steps = 1 if is_cpu else STEPS_PER_RUN
        self.record = self.rows.new_zeros(steps, 3, rows)  # each step's token, its frame and its duration
        self.logprobs = torch.zeros(steps, rows, device=frames.device)

    def load(self, frames: Tensor, lengths: Sequence[int], states: Sequence[PredictorState | None]) -> None:
        """Start on a new batch."""
        cursor = np.zeros(self.cursor.shape, np.int64)
        lstm = np.zeros(self.state.shape, np.float32)
        cursor[2] = self.head.prediction.start_token
        cursor[3, : len(lengths)] = lengths
        for row, state in enumerate(states):
            if state:
                cursor[0, row], cursor[2, row], lstm[:, :, row] = (
                    state.skipped_frames,
                    state.token,
                    state.lstm,
                )
        self.frames[:, : frames.shape[1]].copy_(frames)
        self.cursor.copy_(send(torch.from_numpy(cursor), frames.device))
        self.state.copy_(send(torch.from_numpy(lstm), frames.device))

    def run(self) -> None:
        """Take the next steps, and write what they emit to `record` and `logprobs`."""
        head = self.head
        time, symbols, token, lengths = self.cursor
        limits = lengths + self.max_skip
        record, logprobs = [], []
        for _ in range(len(self.logprobs)):
            prediction, state = head.prediction(token, self.state)
            best = head.best(head.join(self.windows[self.rows, time], prediction[:, None]), None, None)
            next_time, symbols, _, emitted, label, offset, duration, logprob = head.advance(
                *best, time, symbols, token, limits
            )
            start = time + offset
            emitted = emitted & (start < lengths)
            torch.where(emitted[:, None], state, self.state, out=self.state)
            token = torch.where(emitted, label, token)
            time = torch.where(time < lengths, next_time, time)
            record += [torch.where(emitted, label, NO_TOKEN), start, duration]
            logprobs.append(logprob)
        torch.stack(record, out=self.record.view(len(record), -1))
        torch.stack(logprobs, out=self.logprobs)
        self.cursor.copy_(torch.stack([time, symbols, token, lengths]))
