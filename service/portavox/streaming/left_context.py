"""Left context: the audio, already transcribed, that goes before a live turn's new audio to help the model.

Within a turn it is the audio of the last stable words. At the start of a turn it is the end of the previous
turn, so that a sentence can continue across a pause.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from portavox.pipeline import levels
from portavox.pipeline.chunking import Chunk
from portavox.pipeline.words import WEAK_CONFIDENCE, is_same, mean_confidence
from portavox.streaming.stable_prefix import HIGH_CONFIDENCE, MAX_PAIR_SHIFT_SECONDS
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

# Where left context may start: relative to the first unstable word, and to the end of the previous turn.
WITHIN_TURN_START_SECONDS = Span(-2.5, -1.25)
PREVIOUS_TURN_START_SECONDS = Span(-1.75, -1.0)


def quietest_start(waveform: Waveform, window: Span, origin: int) -> int:
    """Return the quietest sample in `window`, whose times are relative to the sample `origin`.

    Audio should start between words, because a model that starts inside a word may skip all that follows.
    Returns 0 if the window reaches back to the start of the waveform.
    """
    first = origin + round(window.start * SAMPLE_RATE)
    last = origin + round(window.end * SAMPLE_RATE)
    if first <= 0:
        return 0
    power = np.convolve(levels.measure(waveform[first:last]), np.ones(levels.MIN_WORD_FRAMES), "valid")
    return first + (int(power.argmin()) + levels.MIN_WORD_FRAMES // 2) * levels.FRAME_SAMPLES


def context_audio(waveform: Waveform) -> Waveform:
    """Return a copy of the end of a turn's audio, to be the left context of the next turn."""
    return waveform[quietest_start(waveform, PREVIOUS_TURN_START_SECONDS, len(waveform)) :].copy()


class PreviousTurn(NamedTuple):
    """The end of the previous turn, timed to end at 0 on the next turn's clock, with no silence between."""

    waveform: Waveform
    last_word: Word

    @classmethod
    def create(cls, waveform: Waveform, last_word: Word, turn_seconds: float) -> Self | None:
        """Build it from a turn's `context_audio`. Returns None if the last word starts before that audio."""
        shifted = replace(last_word, start=last_word.start - turn_seconds, end=last_word.end - turn_seconds)
        if shifted.start >= -len(waveform) / SAMPLE_RATE:
            return cls(waveform, shifted)
        return None

    def prepend_to(self, chunk: Chunk) -> Chunk:
        """Return a turn's first chunk with this audio before it, at a negative offset."""
        waveform = np.concatenate([self.waveform, chunk.waveform])
        return replace(chunk, waveform=waveform, offset=-len(self.waveform))

    def is_harmful(self, hypothesis: Sequence[Word], new_words: Sequence[Word]) -> bool:
        """Return whether a turn should be retried without this context, judging by its own `new_words`.

        Context from another speaker can make a model skip or garble words. More confidence is required if
        the hypothesis does not even contain the previous turn's last word.
        """
        if not new_words:
            return True
        has_last_word = any(is_same(word, self.last_word, MAX_PAIR_SHIFT_SECONDS) for word in hypothesis)
        return mean_confidence(new_words) < (WEAK_CONFIDENCE if has_last_word else HIGH_CONFIDENCE)
