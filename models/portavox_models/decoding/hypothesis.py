"""What a decoder finds for one clip."""

from typing import NamedTuple


class Hypothesis(NamedTuple):
    """A sequence of tokens. The four lists have one entry for each token."""

    ids: list[int]
    starts: list[int]  # in encoder frames
    ends: list[int]  # in encoder frames, exclusive
    logprobs: list[float]  # the model's own, without any keyword bonus or language bias
