"""Measures a model's uncertainty at each step that gave a token (Laptev and Ginsburg, 2022).

A decoder keeps only its best label's probability, so those steps are scored again afterwards. Plain
transcription then pays nothing for this.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from portavox_models.accelerator import transfer
from portavox_models.decoding.decoder import Decoder
from portavox_models.decoding.hypothesis import Hypothesis

# Below 1, the entropy gives more weight to unlikely labels, where an overconfident model's uncertainty shows.
RENYI_ALPHA = 0.25


def renyi(logits: Tensor) -> Tensor:
    """Return each step's Rényi entropy, from 0 for certainty to 1 for uniform: [steps, labels] -> [steps]."""
    entropy = (RENYI_ALPHA * logits.float().log_softmax(1)).logsumexp(1) / (1 - RENYI_ALPHA)
    return entropy / math.log(logits.shape[1])


def entropies(
    decoder: Decoder[Any], encoded: Sequence[Tensor], hypotheses: Sequence[Hypothesis]
) -> list[tuple[float, ...]]:
    """Return the entropies of each clip, given its [frames, dim] and a hypothesis that is not empty."""
    by_clip = [renyi(logits) for logits in decoder.emission_logits(encoded, hypotheses)]
    return [tuple(values.tolist()) for values in transfer.fetch(*by_clip)()]
