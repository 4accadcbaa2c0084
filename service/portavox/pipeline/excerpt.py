"""Transcribe a part of a chunk on its own. A model often gets right what it got wrong in a longer cut."""

from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from portavox.pipeline.words import shift_into
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

PADDING_SECONDS = 0.5  # on each side
# Padding is noise 30 dB below the speech, because beside digital silence single words are lost more often.
PADDING_NOISE_RATIO = 10 ** (-30 / 20)
FADE_SECONDS = 0.05  # a model takes an abrupt start for a consonant

Recognize = Callable[[Waveform], Awaitable[Sequence[Word]]]


async def transcribe_excerpt(
    recognize: Recognize, waveform: Waveform, span: Span, padding: float
) -> list[Word]:
    """Transcribe `span` with `padding` seconds of faint noise on each side. Times are those of `waveform`."""
    excerpt = span.of(waveform)
    if padding:
        indices = np.arange(len(excerpt))
        seconds_to_edge = np.minimum(indices, indices[::-1]) / SAMPLE_RATE
        faded = excerpt * np.minimum(seconds_to_edge / FADE_SECONDS, 1, dtype=np.float32)
        noise_level = PADDING_NOISE_RATIO * excerpt.std()
        excerpt = np.pad(faded, round(padding * SAMPLE_RATE))
        excerpt += noise_level * np.random.default_rng(0).standard_normal(len(excerpt), np.float32)
    return shift_into(await recognize(excerpt), span, padding)
