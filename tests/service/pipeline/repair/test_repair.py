"""Real speech and the real VAD, with a model whose failings the test chooses."""

import asyncio

import numpy as np
import pytest

from portavox.pipeline import vad
from portavox.pipeline.repair.config import RepairConfig
from portavox.pipeline.repair.merging import merge_retry
from portavox.pipeline.repair.stage import repair
from portavox.transcript import Span
from portavox_models.results import Word
from portavox_models.starter import sample
from support.joining import RATE, hiss, music

SPEECH = sample.waveform()
SECONDS = len(SPEECH) / RATE
SAID = vad.find_voice(SPEECH, Span(0, SECONDS))
START, END = SAID[0].start, SAID[-1].end
RNG = np.random.default_rng(0)
TWICE = np.r_[SPEECH, hiss(2, -50, RNG), SPEECH]
LATER = SECONDS + 2


def said(name, start=START, end=END, confidence=0.95, count=10):
    edges = np.linspace(start, end, count + 1).tolist()
    return [Word(f"{name}{i}", edges[i], edges[i + 1], confidence) for i in range(count)]


def model_writing(name, confidence=0.95):
    """Return a model that gives words for whatever voice there is."""

    def answer(waveform):
        found = vad.find_voice(waveform, Span(0, len(waveform) / RATE))
        return said(name, found[0].start, found[-1].end, confidence)

    return answer


def repaired(waveform, words, *answers):
    """Return the words, the missed speech and each retry's seconds, with `answers` as the model."""
    sent, left = [], list(answers)

    async def recognize(part):
        sent.append(len(part) / RATE)
        return left.pop(0)(part) if left else []

    return *asyncio.run(repair(RepairConfig(), waveform, words, recognize)), sent


def names(words):
    return "".join(dict.fromkeys(word.word.rstrip("0123456789") for word in words))


def test_words_that_are_not_suspect_cost_neither_vad_nor_model(monkeypatch):
    monkeypatch.setattr(vad, "load_network", None)
    words = said("a") + said("b", LATER + START, LATER + END)
    assert repaired(TWICE, words) == (words, (), [])


@pytest.mark.parametrize("gain", [1, 0.03], ids=["as loud", "30 dB fainter"])
def test_a_skipped_sentence_is_retried_and_put_in_its_place(gain):
    audio = np.r_[SPEECH, hiss(2, -70, RNG), gain * SPEECH]
    words, missed, sent = repaired(audio, said("a"), model_writing("b"))
    assert (names(words), missed) == ("ab", [])
    assert (words[10].start, words[-1].end) == pytest.approx((LATER + START, LATER + END), abs=0.2)
    assert sent == [pytest.approx(END - START, abs=0.8)]


def test_a_clip_with_no_words_is_padded_and_keeps_true_times():
    clip = SPEECH[round(START * RATE) :][:RATE]
    words, missed, sent = repaired(clip, [], lambda part: [Word("word", 0.5, 1.8, 0.9)])
    assert (words, missed, sent) == ([Word("word", 0, 1, 0.9)], [], [2])


def test_what_no_attempt_brings_back_is_reported_and_the_work_is_bounded():
    words, missed, sent = repaired(TWICE, said("a"))
    assert words == said("a")
    assert missed == [pytest.approx((LATER + START, LATER + END), abs=0.2)]
    assert sum(sent) < 4 * (SECONDS + 1)


def test_a_guess_is_not_taken_for_the_lost_words():
    words, missed, _ = repaired(TWICE, said("a"), model_writing("b", confidence=0.2))
    assert names(words) == "a" and missed


@pytest.mark.parametrize(("confidence", "kept"), [(0.75, "a"), (0.9, "aя")])
def test_a_retry_in_another_script_must_be_confident(confidence, kept):
    assert names(repaired(TWICE, said("a"), model_writing("я", confidence))[0]) == kept


@pytest.mark.parametrize(("again", "kept"), [(0.9, "ac"), (0.5, "ab")])
def test_a_garbled_sentence_gives_way_only_to_a_better_retry(again, kept):
    words = said("a") + said("b", LATER + START, LATER + END, confidence=0.5)
    assert names(repaired(TWICE, words, model_writing("c", again))[0]) == kept


def test_a_retry_with_more_words_must_be_confident_of_them():
    words = said("a") + said("b", LATER + START, LATER + END, confidence=0.5, count=4)
    assert names(repaired(TWICE, words, model_writing("c", 0.6))[0]) == "ab"
    assert names(repaired(TWICE, words, model_writing("c", 0.8))[0]) == "ac"


@pytest.mark.parametrize(("added", "is_kept"), [(1, False), (3, True)])
def test_a_confident_sentence_gains_words_only_if_a_retry_finds_several(added, is_kept):
    first = said("a", 0, 2, confidence=0.8)
    retry = first + said("b", 2, 3, count=added)
    assert merge_retry(RepairConfig(), first, Span(0, 3), retry) == (retry if is_kept else first)


def test_a_neighbour_that_is_retried_is_not_doubled():
    first = said("a", START, START + 1, count=3)

    def with_its_last_word(part):
        return [Word("A2,", 0, 0.1, 0.9), *said("b", 0.1, len(part) / RATE - 0.2)]

    words, missed, _ = repaired(SPEECH[: round(END * RATE)], first, with_its_last_word)
    assert (len(words), names(words), missed) == (13, "ab", [])


@pytest.mark.parametrize("confidence", [0.3, 0.99])
@pytest.mark.parametrize("seconds", [0.3, 1, 4])
@pytest.mark.parametrize("sound", [hiss, music])
def test_a_word_hallucinated_in_noise_is_dropped_alone_or_after_speech(sound, seconds, confidence):
    noise = sound(seconds, -30, np.random.default_rng(0))
    assert repaired(noise, [Word("Yeah.", 0.1, 0.2, confidence)]) == ([], [], [])
    audio = np.r_[SPEECH, np.zeros(RATE, np.float32), noise]
    hallucinated = Word("Yeah.", SECONDS + 1.1, SECONDS + 1.2, confidence)
    assert repaired(audio, [*said("a"), hallucinated]) == (said("a"), [], [])


def test_the_context_of_a_live_turn_is_not_checked_again():
    audio = np.r_[SPEECH[round(START * RATE) :][:RATE], hiss(2, -30, RNG)]
    settled, hallucinated = Word("Yes.", 0.1, 0.9, 0.99), Word("Yeah.", 2.4, 2.5, 0.3)
    text = asyncio.run(repair(RepairConfig(), audio, [settled, hallucinated], context_seconds=1.5))
    assert text.words == [settled]


def test_a_weak_word_that_was_said_is_kept():
    words = [Word("word", 0.1, 0.9, 0.2)]
    assert repaired(SPEECH[round(START * RATE) :][:RATE], words) == (words, [], [])
