"""Which words of successive partial results become stable."""

import pytest

from portavox.streaming.stable_prefix import StablePrefix
from portavox.transcript import Span
from portavox_models.results import Word
from support.fake_model import timed_words


def text_of(words):
    return " ".join(word.word for word in words)


def test_a_word_is_stable_when_two_partials_agree_and_speech_has_moved_on():
    prefix = StablePrefix()
    assert text_of(prefix.update(timed_words("the son is"), 1.5)) == ""
    assert text_of(prefix.update(timed_words("the sun is up"), 2.0)) == "the"
    assert text_of(prefix.update(timed_words("the sun is up now"), 2.4)) == "sun is"
    assert text_of(prefix.update(timed_words("the sun is up now"), 9.0)) == "up"
    assert text_of(prefix.finalize(timed_words("a sun is up now."))) == "now."


def test_the_prefix_stops_at_skipped_speech_so_that_its_words_can_still_come():
    prefix = StablePrefix()
    skipping = timed_words("one two") + timed_words("five six seven", 2)
    assert [text_of(prefix.update(skipping, end, [Span(1.1, 1.8)])) for end in (8, 9)] == ["", "one two"]
    assert text_of(prefix.finalize(timed_words("one two three four five"))) == "three four five"


def test_a_word_of_low_confidence_waits_longer():
    prefix = StablePrefix()
    words = timed_words("one two", confidence=0.5)
    assert [text_of(prefix.update(words, end)) for end in (1.0, 2.0, 2.5)] == ["", "", "one"]


@pytest.mark.parametrize("shift", [-0.2, 0, 0.2])
@pytest.mark.parametrize("again", ["no no no more", "No, no, no more"])
def test_a_repeated_word_is_neither_lost_nor_doubled_when_times_move(shift, again):
    prefix = StablePrefix()
    prefix.finalize(timed_words("no no", 1))
    assert text_of(prefix.finalize(timed_words(again, 1 + shift))) == "no more"


@pytest.mark.parametrize("shift", [-0.6, 0.4, 0.8])
@pytest.mark.parametrize("stable", ["beware", "beware of making"])
def test_no_word_is_lost_or_doubled_when_times_move_further(shift, stable):
    prefix = StablePrefix()
    whole = "beware of making that mistake"
    prefix.finalize(timed_words(stable, 1))
    assert f"{stable} {text_of(prefix.finalize(timed_words(whole, 1 + shift)))}" == whole


def test_a_later_word_of_the_same_spelling_is_not_taken_for_the_stable_one():
    prefix = StablePrefix()
    prefix.finalize(timed_words("I know that"))
    assert text_of(prefix.finalize(timed_words("I know what that is"))) == "that is"


def test_a_stable_word_that_is_recognised_differently_is_not_sent_again():
    prefix = StablePrefix()
    prefix.finalize(timed_words("their"))
    assert text_of(prefix.finalize(timed_words("there it is"))) == "it is"


def test_a_turn_may_begin_with_the_word_that_ended_the_one_before():
    prefix = StablePrefix(Word("yes.", -0.5, -0.2, 1))
    assert text_of(prefix.new_words(timed_words("Yes please", 0.3))) == "Yes please"
    assert text_of(prefix.new_words(timed_words("yes yes please", -0.4))) == "yes please"


def test_a_word_that_was_hallucinated_at_the_end_of_a_turn_repeats_nothing_in_the_next():
    hypothesis = [Word("The", -1, -0.8, 1), Word("departure", -0.8, 0.1, 1), Word("was", 0.3, 0.5, 1)]
    assert text_of(StablePrefix(Word("the", -0.1, 0, 1)).new_words(hypothesis)) == "was"
