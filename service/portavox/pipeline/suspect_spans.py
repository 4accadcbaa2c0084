"""Where a model's words leave doubt, and where a voice has no words. No detector and no model runs here."""

from collections.abc import Sequence
from statistics import fmean

from portavox.pipeline import levels
from portavox.pipeline.spans import joined
from portavox.pipeline.words import phrases, span_of
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

GAP = 0.6  # seconds between phrases
WEAK = 0.7  # a phrase's mean confidence
FEW_WORDS = 2  # what a model imagines in noise, at times with confidence
SLACK = 0.25  # seconds by which a word's times may miss its sound
SHORTEST_LOSS = 0.4  # seconds of voice; beside words, less is a breath or a drawn-out syllable


def confidence(phrase: Sequence[Word]) -> float:
    return fmean(word.confidence for word in phrase)


def is_weak(phrase: Sequence[Word]) -> bool:
    return len(phrase) <= FEW_WORDS or confidence(phrase) < WEAK


def find_doubts(waveform: Waveform, words: Sequence[Word]) -> list[Span]:
    """The stretches between strong phrases that hold weak ones, or a sound that might be speech."""
    whole, found = Span(0, len(waveform) / SAMPLE_RATE), phrases(words, GAP)
    between = whole.without(span_of(*phrase) for phrase in found if not is_weak(phrase))
    if not (gaps := [span for span in between if span.seconds >= GAP or span == whole]):
        return []
    weak, power = [span_of(*phrase) for phrase in found if is_weak(phrase)], levels.measure(waveform)
    return [
        gap
        for gap in gaps
        if any(map(gap.meets, weak)) or not levels.is_still(power, gap.widened(-SLACK) if words else gap)
    ]


def voiced_words(words: Sequence[Word], voice: Sequence[Span]) -> list[Word]:
    """Without the weak phrases that no voice said."""
    return [
        word
        for phrase in phrases(words, GAP)
        if not is_weak(phrase) or any(map(span_of(*phrase).widened(SLACK).meets, voice))
        for word in phrase
    ]


def wordless(voice: Sequence[Span], words: Sequence[Word]) -> list[Span]:
    """The stretches of voice that are long enough to hold a word, and have none."""
    covered = [span_of(word).widened(SLACK) for word in words]
    return [
        span
        for utterance in joined(voice, 2 * SLACK)
        for span in utterance.without(covered)
        if span.seconds >= SHORTEST_LOSS or not words
    ]
