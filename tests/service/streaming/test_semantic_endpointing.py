"""What a turn's last words say about where it ends."""

import math

import pytest

from portavox.streaming.endpointing import EndpointingOptions
from portavox.streaming.semantic_endpointing import drop_hallucinated_ending, required_silence_ms
from portavox_models.results import Token, Word
from support.fake_model import timed_words


@pytest.mark.parametrize(
    ("word", "probability", "punctuates", "eagerness", "silence_ms"),
    [
        ("done.", 0.9, True, "auto", 200),
        ("done?»", 0.9, True, "high", 100),
        ("done.", 0.3, True, "auto", 1_000),
        ("the.", 0.9, True, "auto", 1_000),
        ("done", 0.9, True, "auto", 2_000),
        ("Mr.", 0.9, True, "auto", 2_000),
        ("done,", 0.9, True, "low", 8_000),
        ("so...", 0.9, True, "high", 2_000),
        ("done", 0.9, False, "auto", 500),
        ("Um", 0.9, False, "medium", 4_000),
    ],
)
def test_the_last_word_sets_the_silence_that_ends_a_turn(
    word, probability, punctuates, eagerness, silence_ms
):
    last = Word(word, 0, 1, probability, (Token(0, word[-1], 0, 1, math.log(probability)),))
    assert (
        required_silence_ms([last], EndpointingOptions(type="semantic_vad", eagerness=eagerness), punctuates)
        == silence_ms
    )


def test_words_hallucinated_after_the_speech_are_dropped_but_a_last_word_of_low_confidence_is_kept():
    said = timed_words("guidance, but", confidence=0.3)
    hallucinated = [Word(w, 1, 1, 0.3) for w in ("I'm", "not")]
    assert drop_hallucinated_ending(said + hallucinated) == said
    assert drop_hallucinated_ending(said + hallucinated[:1]) == said + hallucinated[:1]
    assert drop_hallucinated_ending(said[:1] + hallucinated[1:]) == said[:1]
    assert drop_hallucinated_ending(said) == said
