"""Choose the spans to retry, where a model skipped or garbled speech. Each function is one round."""

from collections.abc import Sequence

from portavox.pipeline.chunking import MIN_PAUSE_SECONDS
from portavox.pipeline.repair.suspect_spans import (
    MAX_SHORT_PHRASE_WORDS,
    PHRASE_GAP_SECONDS,
    find_missed_speech,
    find_suspect_spans,
    is_weak,
)
from portavox.pipeline.spans import merge_close
from portavox.pipeline.words import mean_confidence, phrases, span_of, words_in
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

VOICE_MARGIN_SECONDS = 0.3  # added on each side, since words begin and end more softly than the VAD detects
PASSAGE_GAP_SECONDS = 1.0  # a silence that is this long ends a passage


def passages_to_retry(
    waveform: Waveform, words: Sequence[Word], voice: Sequence[Span], max_confidence: float
) -> list[Span]:
    """Return every passage that is not confident, if any is skipped or garbled or there is a long pause.

    The speaker or the language may change between passages, and a model then favours one of them.
    """
    whole = Span(0, len(waveform) / SAMPLE_RATE)
    missed = find_missed_speech(voice, words)
    speech = sorted([*voice, *(span_of(*phrase) for phrase in phrases(words, PHRASE_GAP_SECONDS))])
    passages = {span: words_in(span, words) for span in merge_close(speech, PASSAGE_GAP_SECONDS)}
    long_passages = {span: own for span, own in passages.items() if len(own) > MAX_SHORT_PHRASE_WORDS}
    is_garbled = any(map(is_weak, long_passages.values()))
    has_long_pause = any(gap.seconds >= MIN_PAUSE_SECONDS for gap in whole.without(passages))
    if not (missed or is_garbled or has_long_pause):
        return []
    unconfident = {span for span, own in long_passages.items() if mean_confidence(own) < max_confidence}
    return [
        span.widened(VOICE_MARGIN_SECONDS).within(whole)
        for span in passages
        if span in unconfident or any(map(span.meets, missed))
    ]


def utterances_to_retry(waveform: Waveform, words: Sequence[Word], voice: Sequence[Span]) -> list[Span]:
    """Return each utterance that lacks words, up to the strong phrases on either side of it."""
    missed = find_missed_speech(voice, words)
    if not missed:
        return []
    found = []
    for suspect in find_suspect_spans(waveform, words):
        speech = (span.within(suspect) for span in voice if span.meets(suspect))
        for utterance in merge_close(speech, PHRASE_GAP_SECONDS):
            if any(map(utterance.meets, missed)):
                found.append(utterance.widened(VOICE_MARGIN_SECONDS).within(suspect))
    return found
