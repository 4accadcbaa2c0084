"""Find where a model may have hallucinated or skipped speech. Neither the VAD nor the model runs here."""

from collections.abc import Sequence

from portavox.pipeline import levels
from portavox.pipeline.spans import merge_close
from portavox.pipeline.words import WEAK_CONFIDENCE, mean_confidence, phrases, span_of
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

PHRASE_GAP_SECONDS = 0.6  # a gap between words that is this long ends a phrase
MAX_SHORT_PHRASE_WORDS = 2  # a model hallucinates this many words in noise, at times with high confidence
TIMESTAMP_ERROR_SECONDS = 0.25  # how far a word's times may be from its sound
MIN_MISSED_SECONDS = 0.4  # beside words, less speech than this is a breath or a drawn-out syllable


def is_weak(phrase: Sequence[Word]) -> bool:
    """Return whether a phrase is so short, or its confidence so low, that it could be a hallucination."""
    return len(phrase) <= MAX_SHORT_PHRASE_WORDS or mean_confidence(phrase) < WEAK_CONFIDENCE


def find_suspect_spans(waveform: Waveform, words: Sequence[Word]) -> list[Span]:
    """Return the gaps between strong phrases that hold a weak phrase, or a sound that could be speech."""
    whole = Span(0, len(waveform) / SAMPLE_RATE)
    found = phrases(words, PHRASE_GAP_SECONDS)
    between = whole.without(span_of(*phrase) for phrase in found if not is_weak(phrase))
    gaps = [span for span in between if span.seconds >= PHRASE_GAP_SECONDS or span == whole]
    if not gaps:
        return []
    weak = [span_of(*phrase) for phrase in found if is_weak(phrase)]
    power = levels.measure(waveform)
    margin = TIMESTAMP_ERROR_SECONDS if words else 0
    return [
        gap for gap in gaps if any(map(gap.meets, weak)) or not levels.is_still(power, gap.widened(-margin))
    ]


def find_missed_speech(voice: Sequence[Span], words: Sequence[Word]) -> list[Span]:
    """Return the parts of `voice` that are long enough to hold a word, but have none."""
    covered = [span_of(word).widened(TIMESTAMP_ERROR_SECONDS) for word in words]
    return [
        span
        for utterance in merge_close(voice, 2 * TIMESTAMP_ERROR_SECONDS)
        for span in utterance.without(covered)
        if span.seconds >= MIN_MISSED_SECONDS or not words
    ]
