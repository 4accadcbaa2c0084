"""What a hearing begins with: settled audio, which for a turn's first words is the end of the turn before."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from portavox.pipeline import levels
from portavox.pipeline.chunking import Chunk
from portavox.pipeline.words import WEAK_CONFIDENCE, is_same, mean_confidence
from portavox.streaming.prefix import DRIFT, SURE
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

SETTLED = Span(-2.5, -1.25)  # where a hearing may begin, from its first unsettled word
EARLIER = Span(-1.75, -1.0)  # and from the end of the turn before


def quiet_start(waveform: Waveform, among: Span, origin: int) -> int:
    """The quietest sample `among` these times from `origin`. From within a word, a model may skip all."""
    first, last = (origin + round(time * SAMPLE_RATE) for time in among)
    if first <= 0:
        return 0
    power = np.convolve(levels.measure(waveform[first:last]), np.ones(levels.MIN_WORD_FRAMES), "valid")
    return first + (int(power.argmin()) + levels.MIN_WORD_FRAMES // 2) * levels.FRAME_SAMPLES


class Context(NamedTuple):
    """On the next turn's clock, where it ends at 0. The silence between the two is left out."""

    waveform: Waveform
    last: Word

    @staticmethod
    def trimmed(waveform: Waveform) -> Waveform:
        return waveform[quiet_start(waveform, EARLIER, len(waveform)) :].copy()

    @classmethod
    def of(cls, waveform: Waveform, last: Word, seconds: float) -> Self | None:
        """From the `trimmed` audio of a turn of `seconds`, unless its `last` word is too far back."""
        last = replace(last, start=last.start - seconds, end=last.end - seconds)
        return cls(waveform, last) if last.start >= -len(waveform) / SAMPLE_RATE else None

    def before(self, piece: Chunk) -> Chunk:
        """For the piece that begins a turn."""
        return replace(
            piece, waveform=np.concatenate([self.waveform, piece.waveform]), offset=-len(self.waveform)
        )

    def misleads(self, heard: Sequence[Word], own: Sequence[Word]) -> bool:
        """Whether the turn's `own` words are better heard without it. Another voice can throw a model."""
        is_recognised = any(is_same(word, self.last, DRIFT) for word in heard)
        return not own or mean_confidence(own) < (WEAK_CONFIDENCE if is_recognised else SURE)
