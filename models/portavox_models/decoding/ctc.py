"""Batched greedy decoding for CTC."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from portavox_models.accelerator.graphs import DECODING, Graphs
from portavox_models.accelerator.transfer import fetch, send
from portavox_models.capabilities import Capabilities
from portavox_models.decoding.bias import apply_bias
from portavox_models.decoding.boosting import Boost
from portavox_models.decoding.decoder import Decoder, DecoderInput, PendingHypotheses, decoder_for
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.heads import CtcHead
from portavox_models.steps import Steps

FRAMES_PER_RUN = 32  # that one graph decodes, with keywords on an accelerator


@decoder_for.register(CtcHead)
class CtcDecoder(Decoder[CtcHead]):
    """Takes the best label of each frame, merges repeats and drops blanks."""

    def capabilities(self, languages: tuple[str, ...]) -> Capabilities:
        return Capabilities(languages, language_bias=len(languages) > 1, keywords=True, scoring=True)

    def decode_in_steps(self, batch: DecoderInput) -> Steps[PendingHypotheses]:
        yield from ()  # CTC decoding is too short to need a pause
        log_probs = self.head.log_probs(batch.encoded)
        scores = log_probs if batch.bias is None else apply_bias(log_probs, batch.bias)
        if batch.boost is None:
            labels = scores.argmax(2)
        else:
            labels = self._boosted_labels(scores[:, : batch.max_length], batch.boost)
        label_logprobs = log_probs.gather(2, labels[..., None])[..., 0]
        on_host = fetch(labels, label_logprobs, batch.lengths)()
        return lambda: [
            self._collapse(ids[:length], logprobs[:length])
            for ids, logprobs, length in zip(*on_host, strict=True)
        ]

    def emission_logits(self, encoded: Sequence[Tensor], hypotheses: Sequence[Hypothesis]) -> list[Tensor]:
        logits = []
        for frames, hypothesis in zip(encoded, hypotheses, strict=True):
            times = [time for run in map(range, hypothesis.starts, hypothesis.ends) for time in run]
            indices = send(torch.tensor(times, dtype=torch.long), frames.device)
            logits.append(self.head.log_probs(frames[None, indices])[0])
        return logits

    def exercise_kernels(self, encoded: Tensor) -> Tensor:
        return self.head.log_probs(encoded)

    def _boosted_labels(self, scores: Tensor, boost: Boost) -> Tensor:
        """Return each frame's best label with the keyword bonuses, as [rows, frames]."""
        if self.graphs is not None:
            return self._boosted_labels_by_graph(self.graphs, scores, boost)
        loop = _BoostedLoop(scores, boost, self.head.blank)
        loop.run()
        return loop.labels

    def _boosted_labels_by_graph(self, graphs: Graphs, scores: Tensor, boost: Boost) -> Tensor:
        """Decode FRAMES_PER_RUN frames at a time, so that one graph serves clips of any length."""
        rows, frame_count, label_count = scores.shape
        boost = boost.in_static_buffers(graphs)
        key = "decoder", rows, boost.size
        if key not in graphs.cache:
            buffer = graphs.buffer("log_probs", (rows, FRAMES_PER_RUN, label_count), scores.dtype)
            buffer[:, :frame_count].copy_(scores[:, :FRAMES_PER_RUN])
            loop = _BoostedLoop(buffer, boost, self.head.blank)
            graphs.cache[key] = loop, graphs.capture(DECODING, loop.run, [loop.states, loop.labels])
        loop, run = graphs.cache[key]
        loop.reset()
        labels = []
        for block in scores.split(FRAMES_PER_RUN, 1):
            loop.scores[:, : block.shape[1]].copy_(block)
            run()
            labels.append(loop.labels.clone())
        return torch.cat(labels, 1)[:, :frame_count]

    def _collapse(self, labels: NDArray[np.int64], logprobs: NDArray[np.float32]) -> Hypothesis:
        """Turn each run of one label into a token, with the log-probability of its best frame."""
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        ends = np.append(starts, len(labels))[1:]
        columns = labels[starts], starts, ends, np.maximum.reduceat(logprobs, starts)
        is_token = labels[starts] != self.head.blank
        return Hypothesis(*(column[is_token].tolist() for column in columns))


class _BoostedLoop:
    """Decodes with keywords frame by frame, because each bonus depends on the tokens before it."""

    def __init__(self, scores: Tensor, boost: Boost, blank: int):
        self.scores = scores
        self.boost = boost
        self.blank = blank
        self.states = boost.start_states.clone()  # of each row, in its keyword trie
        self.labels = self.states.new_full(scores.shape[:2], blank)

    def reset(self) -> None:
        self.states.copy_(self.boost.start_states)
        self.labels.fill_(self.blank)

    def run(self) -> None:
        """Decode `scores` into `labels`, continuing from where the previous run ended."""
        previous = self.labels[:, -1]
        labels = []
        for frame in self.scores.unbind(1):
            bonus, successors = self.boost.lookup(self.states, self.blank)
            # Repeating the previous label emits no token, so it gets the blank's bonus.
            label = (frame + bonus.scatter(1, previous[:, None], bonus[:, self.blank, None])).argmax(1)
            emitted = (label != previous) & (label != self.blank)
            torch.where(emitted, successors.gather(1, label[:, None])[:, 0], self.states, out=self.states)
            labels.append(label)
            previous = label
        torch.stack(labels, 1, out=self.labels)
