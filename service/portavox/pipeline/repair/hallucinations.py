"""Drop hallucinations: the word or two that a model writes for noise or music."""

from collections.abc import Sequence

from portavox.pipeline.repair.suspect_spans import PHRASE_GAP_SECONDS, TIMESTAMP_ERROR_SECONDS, is_weak
from portavox.pipeline.words import phrases, span_of
from portavox.transcript import Span
from portavox_models.results import Word


def drop_hallucinations(words: Sequence[Word], voice: Sequence[Span]) -> list[Word]:
    """Drop short or low-confidence phrases in which the VAD found no speech."""
    kept = []
    for phrase in phrases(words, PHRASE_GAP_SECONDS):
        span = span_of(*phrase).widened(TIMESTAMP_ERROR_SECONDS)
        if not is_weak(phrase) or any(map(span.meets, voice)):
            kept += phrase
    return kept
