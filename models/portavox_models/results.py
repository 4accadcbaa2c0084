"""What a recognizer takes and returns. Times are seconds from the start of the waveform."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from portavox_models.keywords.keyword_list import KeywordList

SAMPLE_RATE = 16_000  # Hz
MOST_CHANNELS = 256  # an array with more columns is no [frames, channels]; as samples, so few are 16 ms

Waveform = NDArray[np.float32]
Bias = NDArray[np.float32]  # for each token; see decoding/bias.py
Frames = NDArray[np.float32]  # [frames, dim], from the encoder
Prints = NDArray[np.float32]  # [1 + parts, dim]: the voice print of a run, then of each part of it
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


@dataclass(frozen=True, slots=True)
class SearchOptions:
    """What steers the search. A caller's own options may extend it."""

    keywords: KeywordList | None = None  # from `Recognizer.compile_keywords`


@dataclass(frozen=True, slots=True)
class Job:
    """One waveform and what to do with it. Jobs of every kind share a batch."""

    waveform: Waveform  # 16 kHz mono
    options: SearchOptions = SearchOptions()
    transcribe: bool = True
    candidates: tuple[str, ...] = ()  # texts to score
    style: Style = "exact"  # of those texts
    heard: tuple[Word, ...] | None = None  # the transcript to restyle them by, if there is one already
    bias: Bias | None = None
    keep_frames: bool = False  # for another search of the same waveform
    frames: Frames | None = None  # from an earlier result, which spare the encoder
    runs: tuple[tuple[float, ...], ...] = ()  # to take voice prints of: the times that bound their parts
    rate: bool = False  # also say how unsure the model was


@dataclass(frozen=True, slots=True)
class Result:
    transcript: Transcript  # empty if the job did not ask for one
    candidates: tuple[Candidate, ...] = ()
    frames: Frames | None = field(default=None, compare=False, repr=False)  # if asked for, on a CPU
    prints: tuple[Prints, ...] = field(default=(), compare=False, repr=False)  # for each run
    entropies: tuple[float, ...] = field(default=(), compare=False, repr=False)  # see decoding/entropy.py
