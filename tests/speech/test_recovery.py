"""Real speech and the real voice detector, with a model whose failings the test chooses."""

import asyncio

import numpy as np
import pytest

from portavox.pipeline import repair as recovery
from portavox.pipeline import vad as voice
from portavox.transcript import Span
from portavox_models.results import Word
from portavox_models.starter import sample
from support.joining import RATE, hiss, music

SPEECH = sample.waveform()
SECONDS = len(SPEECH) / RATE
SAID = voice.find_voice(SPEECH, Span(0, SECONDS))
START, END = SAID[0].start, SAID[-1].end
CHANCE = np.random.default_rng(0)
TWICE = np.r_[SPEECH, hiss(2, -50, CHANCE), SPEECH]
LATER = SECONDS + 2


def said(name, start=START, end=END, confidence=0.95, count=10):
    edges = np.linspace(start, end, count + 1).tolist()
    return [Word(f"{name}{i}", edges[i], edges[i + 1], confidence) for i in range(count)]


def hears(name, confidence=0.95):
    """A model that gives words for whatever voice there is."""

    def answer(waveform):
        found = voice.find_voice(waveform, Span(0, len(waveform) / RATE))
        return said(name, found[0].start, found[-1].end, confidence)

    return answer


def review(waveform, words, *answers):
    """The model gives `answers` in turn, and then nothing. Also returns the seconds that it was sent."""
    sent, left = [], list(answers)

    async def recognize(part):
        sent.append(len(part) / RATE)
        return left.pop(0)(part) if left else []

    return *asyncio.run(recovery.review(waveform, words, recognize)), sent


def names(words):
    return "".join(dict.fromkeys(word.word.rstrip("0123456789") for word in words))


def test_words_that_leave_no_doubt_cost_neither_detector_nor_model(monkeypatch):
    monkeypatch.setattr(voice, "load_network", None)
    words = said("a") + said("b", LATER + START, LATER + END)
    assert review(TWICE, words) == (words, (), [])


@pytest.mark.parametrize("gain", [1, 0.03], ids=["as loud", "30 dB fainter"])
def test_a_skipped_sentence_is_heard_alone_and_put_in_its_place(gain):
    audio = np.r_[SPEECH, hiss(2, -70, CHANCE), gain * SPEECH]
    words, missed, sent = review(audio, said("a"), hears("b"))
    assert (names(words), missed) == ("ab", [])
    assert (words[10].start, words[-1].end) == pytest.approx((LATER + START, LATER + END), abs=0.2)
    assert sent == [pytest.approx(END - START, abs=0.8)]


def test_a_clip_with_no_words_is_padded_and_keeps_true_times():
    clip = SPEECH[round(START * RATE) :][:RATE]
    words, missed, sent = review(clip, [], lambda part: [Word("word", 0.5, 1.8, 0.9)])
    assert (words, missed, sent) == ([Word("word", 0, 1, 0.9)], [], [2])


def test_what_no_attempt_brings_back_is_reported_and_the_work_is_bounded():
    words, missed, sent = review(TWICE, said("a"))
    assert words == said("a")
    assert missed == [pytest.approx((LATER + START, LATER + END), abs=0.2)]
    assert sum(sent) < 4 * (SECONDS + 1)


def test_a_guess_is_not_taken_for_the_lost_words():
    words, missed, _ = review(TWICE, said("a"), hears("b", confidence=0.2))
    assert names(words) == "a" and missed


@pytest.mark.parametrize(("confidence", "kept"), [(0.75, "a"), (0.9, "aя")])
def test_a_retry_in_another_script_must_be_confident(confidence, kept):
    assert names(review(TWICE, said("a"), hears("я", confidence))[0]) == kept


@pytest.mark.parametrize(("again", "kept"), [(0.9, "ac"), (0.5, "ab")])
def test_a_garbled_sentence_gives_way_only_to_a_better_hearing(again, kept):
    words = said("a") + said("b", LATER + START, LATER + END, confidence=0.5)
    assert names(review(TWICE, words, hears("c", again))[0]) == kept


def test_a_retry_with_more_words_must_be_confident_of_them():
    words = said("a") + said("b", LATER + START, LATER + END, confidence=0.5, count=4)
    assert names(review(TWICE, words, hears("c", 0.6))[0]) == "ab"
    assert names(review(TWICE, words, hears("c", 0.8))[0]) == "ac"


def test_a_neighbour_that_is_heard_again_is_not_doubled():
    first = said("a", START, START + 1, count=3)

    def with_its_last_word(part):
        return [Word("A2,", 0, 0.1, 0.9), *said("b", 0.1, len(part) / RATE - 0.2)]

    words, missed, _ = review(SPEECH[: round(END * RATE)], first, with_its_last_word)
    assert (len(words), names(words), missed) == (13, "ab", [])


@pytest.mark.parametrize("confidence", [0.3, 0.99])
@pytest.mark.parametrize("seconds", [0.3, 1, 4])
@pytest.mark.parametrize("sound", [hiss, music])
def test_a_word_imagined_in_noise_is_dropped_alone_or_after_speech(sound, seconds, confidence):
    noise = sound(seconds, -30, np.random.default_rng(0))
    assert review(noise, [Word("Yeah.", 0.1, 0.2, confidence)]) == ([], [], [])
    audio = np.r_[SPEECH, np.zeros(RATE, np.float32), noise]
    imagined = Word("Yeah.", SECONDS + 1.1, SECONDS + 1.2, confidence)
    assert review(audio, [*said("a"), imagined]) == (said("a"), [], [])


def test_a_weak_word_that_was_said_is_kept():
    words = [Word("word", 0.1, 0.9, 0.2)]
    assert review(SPEECH[round(START * RATE) :][:RATE], words) == (words, [], [])
