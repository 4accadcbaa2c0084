"""`Stream` is the host's side of cache-aware streaming: it turns audio into steps, and results into words.

stream.feed(samples)
while step := stream.next_step():
    [result] = recognizer.runner.run([step])  # or in one batch with other streams' steps
    words = stream.accept(step, result)
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from portavox_models.decoding.hypothesis import Hypothesis, PredictorState
from portavox_models.decoding.words import group_words
from portavox_models.nn.streaming_conformer import ChunkLayout
from portavox_models.results import SAMPLE_RATE, LossType, Waveform, Word
from portavox_models.tasks import StreamKey, StreamStep, StreamStepResult
from portavox_models.text.vocabulary import Vocabulary

_SAMPLE_BYTES = np.dtype(np.float32).itemsize


class Stream:
    """One stream of audio. It holds only the audio that is still to be encoded, and the last word's tokens.

    Only `accept` moves it on. So a step that failed can be run again, or asked for again.
    """

    def __init__(
        self, layout: ChunkLayout, vocabulary: Vocabulary, loss_type: LossType, language: str | None
    ):
        self.samples = 0  # that it has been fed
        self.last_word: Word | None = None  # not yet final, since more letters or punctuation may follow
        self._layout = layout
        self._vocabulary = vocabulary
        self._loss_type = loss_type
        self._language = language
        self._key = StreamKey()
        self._audio = bytearray(layout.lead_samples * _SAMPLE_BYTES)  # from the start of the next window
        self._first_frame = 0  # of the next chunk
        self._predictor: PredictorState | None = None
        self._tokens = Hypothesis([], [], [], [])  # those that are in no final word

    def feed(self, samples: Waveform) -> None:
        """Add 16 kHz mono audio of any length."""
        self._audio += samples.astype(np.float32, copy=False).tobytes()
        self.samples += len(samples)

    def next_step(self) -> StreamStep | None:
        """Return the step for the next chunk, or None until all of its audio has come."""
        return self._step() if len(self._audio) >= self._layout.window_samples * _SAMPLE_BYTES else None

    def accept(self, step: StreamStep, result: StreamStepResult) -> Sequence[Word]:
        """Move on past the chunk of `next_step`, and return the words that have become final."""
        assert step.first_frame == self._first_frame
        self._tokens = self._tokens_with(result)
        self._predictor = result.predictor
        self._first_frame += self._layout.frames
        del self._audio[: self._layout.frames * self._layout.frame_samples * _SAMPLE_BYTES]
        words = self._words(self._tokens)
        if not words:
            return ()
        self.last_word = words[-1]
        ids, starts, ends, logprobs, _ = self._tokens
        held = slice(-len(words[-1].tokens), None)
        self._tokens = Hypothesis(ids[held], starts[held], ends[held], logprobs[held])
        return words[:-1]

    def last_step(self) -> StreamStep | None:
        """Return the step that ends the stream with the audio so far, or None if no frame is left.

        Call it only when `next_step` gives None. It binds the stream to nothing, so it also serves at a
        pause, after which more audio may come.
        """
        return self._step() if self._layout.total_frames(self.samples) > self._first_frame else None

    def last_words(self, result: StreamStepResult | None) -> Sequence[Word]:
        """Return the words that follow the final ones, given the result of `last_step` if there was one."""
        seconds = self.samples / SAMPLE_RATE
        return self._words(self._tokens_with(result) if result else self._tokens, seconds)

    def _step(self) -> StreamStep:
        size = self._layout.window_samples * _SAMPLE_BYTES
        window = np.frombuffer(self._audio[:size].ljust(size, b"\0"), np.float32)
        return StreamStep(window, self._key, self._first_frame, self.samples, self._predictor, self._language)

    def _tokens_with(self, result: StreamStepResult) -> Hypothesis:
        """Return the held tokens and then a step's, all timed from the start of the stream."""
        held, new, offset = self._tokens, result.hypothesis, self._first_frame
        ids, logprobs = held.ids + new.ids, held.logprobs + new.logprobs
        starts = held.starts + [offset + frame for frame in new.starts]
        ends = held.ends + [offset + frame for frame in new.ends]
        seam = len(held.ids)
        is_split = 0 < seam < len(ids) and ids[seam - 1] == ids[seam] and ends[seam - 1] == starts[seam]
        if self._loss_type == "ctc" and is_split:  # one run of a label, which is one token
            logprobs[seam] = max(logprobs[seam - 1 : seam + 1])
            del ids[seam], starts[seam], ends[seam - 1], logprobs[seam - 1]
        return Hypothesis(ids, starts, ends, logprobs)

    def _words(self, tokens: Hypothesis, max_seconds: float = np.inf) -> Sequence[Word]:
        seconds = np.array([tokens.starts, tokens.ends]) * (self._layout.frame_samples / SAMPLE_RATE)
        starts, ends = np.minimum(seconds.round(4), max_seconds).tolist()
        marks_hold_pauses = self._loss_type == "tdt"
        words = group_words(self._vocabulary, tokens.ids, starts, ends, tokens.logprobs, marks_hold_pauses)
        if words and self.last_word:  # the word before it is gone, and with it the evidence of a space
            return replace(words[0], space_before=self.last_word.space_before), *words[1:]
        return words
