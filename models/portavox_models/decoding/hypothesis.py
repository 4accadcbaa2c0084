"""What a search finds for one clip."""

from typing import NamedTuple


class Hypothesis(NamedTuple):
    """Tokens, with the frames at which each starts and ends, and the model's own log-probabilities."""

    ids: list[int]
    starts: list[int]
    ends: list[int]
    logprobs: list[float]
