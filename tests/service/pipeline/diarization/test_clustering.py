"""Speaker clustering on made-up embeddings: a vector for each speaker, plus as much noise as CAM++ has."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from portavox.pipeline.diarization.config import DiarizationConfig
from portavox.pipeline.diarization.registry import SpeakerRegistry
from portavox.pipeline.diarization.runs import Run, split_runs
from portavox.transcript import Segment
from portavox_models.results import Word


def unit(x):
    return (x / np.linalg.norm(x, axis=-1, keepdims=True)).astype(np.float32)


@pytest.fixture
def said():
    """Return a function that makes a sentence of one run, given the speaker of each of its words."""
    rng = np.random.default_rng(0)
    clock = count(step=0.4)
    true_vectors = unit(rng.normal(size=(8, 192)) + 0.6 * rng.normal(size=192))

    def said(*speakers):
        starts = [next(clock) for _ in speakers]
        words = tuple(Word("word", start, start + 0.4, 1) for start in starts)
        noise = (
            unit(rng.normal(size=192)) * (1.3 / 0.4 / len(words)) ** 0.5
        )  # as strong as the signal at 1.3 s
        embeddings = true_vectors[list(speakers)] + noise
        return Segment(words), [Run(words, unit(np.vstack([embeddings.mean(0), embeddings])))]

    return said


def new_registry(speaker_count):
    return SpeakerRegistry(speaker_count, DiarizationConfig())


def labels(registry, sentences, is_last=True):
    return "".join(segment.speaker for segment in registry.label(sentences, is_last))


@pytest.mark.parametrize("number", [1, 2, 6])
def test_the_number_of_speakers_is_found(said, number):
    sentences = [said(*[speaker] * 4) for speaker in range(number) for _ in range(3)]
    assert labels(new_registry(None), sentences) == "".join(letter * 3 for letter in "ABCDEF"[:number])


def test_a_change_inside_a_run_splits_its_segment(said):
    sentences = [said(*[speaker] * 4) for speaker in (0, 1) * 4]
    *_, before, after = new_registry(None).label([*sentences, said(0, 0, 0, 1, 1)], True)
    assert [(each.speaker, len(each.words)) for each in (before, after)] == [("A", 3), ("B", 2)]


def test_repeated_audio_makes_no_new_speaker(said):
    assert set(labels(new_registry(None), [said(0, 0, 0) for _ in range(8)] * 40)) == {"A"}


def test_a_rare_guest_is_found_in_a_long_talk(said):
    sentences = [said(*[speaker] * 4) for speaker in [0] * 300 + [1] * 5]
    assert labels(new_registry(None), sentences) == "A" * 300 + "B" * 5


@pytest.mark.parametrize("asked", [None, 3])
def test_a_stream_keeps_its_labels_and_meets_new_speakers(said, asked):
    registry = new_registry(asked)
    stretches = [[1, 1, 1, 1], [0, 0, 1, 0], [2, 2, 0, 1, 2]]
    found = [labels(registry, [said(*[s] * 4) for s in each], each is stretches[-1]) for each in stretches]
    assert found == ["AAAA", "BBAB", "CCBAC"]


def test_the_requested_number_of_speakers_is_not_exceeded(said):
    sentences = [said(*[speaker] * 4) for speaker in (0, 1, 2) * 3]
    assert set(labels(new_registry(2), sentences)) == {"A", "B"}
    assert labels(new_registry(5), [said(0)]) == "A"


@pytest.mark.parametrize("asked", [2, 3])
@pytest.mark.parametrize("sentences", [8, 200])
def test_a_number_finds_a_guest_of_one_word_and_keeps_the_main_speaker_whole(said, asked, sentences):
    talk = [said(0, 0, 0, 0) for _ in range(sentences)]
    assert labels(new_registry(asked), [*talk, said(1), said(0, 0, 0)]) == "A" * sentences + "BA"


@pytest.mark.parametrize("asked", [2, 5])
def test_one_speaker_is_not_divided_to_reach_a_number(said, asked):
    assert set(labels(new_registry(asked), [said(*[0] * words) for words in (1, 2, 3, 4) * 10])) == {"A"}


def test_a_channel_has_a_speaker_of_its_own_even_beyond_the_number(said):
    def on(channel):
        segment, [run] = said(*[channel] * 4)
        return segment, [replace(run, channel=channel)]

    assert labels(new_registry(1), [on(0), on(1), on(0), on(2)]) == "ABAC"
    registry = new_registry(1)
    registry.enroll("Ben", [on(1)[1][0].embeddings for _ in range(3)], [1.6] * 3)
    assert labels(registry, [on(0), on(1), on(1)]) == "ABenBen"


def test_runs_end_at_breaths_and_keep_every_word():
    starts = [0, 0.3, 0.8, 1.1, *np.arange(2, 8, 0.3)]
    words = [Word("word", start, start + 0.3, 1) for start in starts]
    runs = split_runs(words)
    assert [word for run in runs for word in run] == words
    assert [len(run) for run in runs[:2]] == [2, 2]
    assert max(run[-1].end - run[0].start for run in runs) < 1.6
