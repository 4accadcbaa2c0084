"""What a decoder finds for one clip."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portavox_models.results import Cutoff


@dataclass(frozen=True)
class Generation:
    """What an attention decoder finds besides its tokens."""

    language: str  # the one that it was given, or else detected
    language_probabilities: Mapping[str, float]  # likeliest first; empty for a model of one language
    no_speech_probability: float
    cutoff: Cutoff | None = None


class Hypothesis(NamedTuple):
    """A sequence of tokens. The four lists have one entry for each token."""

    ids: list[int]
    starts: list[int]  # in encoder frames
    ends: list[int]  # in encoder frames, exclusive
    logprobs: list[float]  # the model's own, without any keyword bonus or language bias
    generation: Generation | None = None


class PredictorState(NamedTuple):
    """Where a transducer's search stands between two chunks of a stream."""

    token: int  # the last that it emitted
    lstm: NDArray[np.float32]  # [layers, hidden or cell, size]: the prediction network before that token
    skipped_frames: int  # at the start of the next chunk, by TDT's duration or a big blank
