"""What a recognizer takes and returns. Times are seconds from the start of the waveform."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000  # Hz
MOST_CHANNELS = 256  # an array with more columns is no [frames, channels]; as samples, so few are 16 ms

Waveform = NDArray[np.float32]
Bias = NDArray[np.float32]  # for each token; see decoding/bias.py
Frames = NDArray[np.float32]  # [frames, dim], from the encoder
Embeddings = NDArray[np.float32]  # [1 + parts, dim]: the voice print of a run, then of each part of it
Style = Literal["exact", "ignore"]
LossType = Literal["rnnt", "tdt", "multiblank", "ctc"]


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    text: str  # with a leading space where it starts a word
    start: float
    end: float
    logprob: float


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start: float
    end: float
    confidence: float  # the probability of its least likely token
    tokens: tuple[Token, ...] = ()
    speaker: str | None = None  # where the service was asked for speakers
    model: str | None = None  # that wrote it, where an ensemble chose


@dataclass(frozen=True, slots=True)
class Transcript:
    text: str
    words: tuple[Word, ...]

    @property
    def tokens(self) -> tuple[Token, ...]:
        return tuple(token for word in self.words for token in word.tokens)


@dataclass(frozen=True, slots=True)
class Unscripted:
    """Speech that a text leaves out."""

    start: float
    end: float
    text: str  # what the model heard there

    @classmethod
    def of(cls, words: Sequence[Word]) -> "Unscripted":
        return cls(round(words[0].start, 3), round(words[-1].end, 3), " ".join(word.word for word in words))


@dataclass(frozen=True, slots=True)
class Candidate:
    """One text scored against a waveform. The losses are None where no alignment exists."""

    text: str
    normalized_text: str
    loss: float | None  # negative log-likelihood in nats, summed over all alignments
    loss_per_token: float | None
    posterior: float
    words: tuple[Word, ...]
    unscripted: tuple[Unscripted, ...] = ()  # looked for only where style is ignored
