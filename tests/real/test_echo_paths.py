"""Echo removal at many levels and delays, and through codecs and rooms. It is too slow for `make test`."""

import io
from operator import length_hint

import numpy as np
import pytest
from scipy import signal

from portavox.audio import Recording
from portavox.pipeline.echo.canceller import without_echo
from portavox.pipeline.echo.config import EchoConfig
from support.calls import cleaned, is_kept, is_only_hiss, placed, read_voices, recorded
from support.recordings import RATE, with_libsndfile


@pytest.fixture(scope="module")
def voices(shared):
    return read_voices(shared)


def telephone(audio):
    band = signal.sosfilt(signal.butter(3, [300, 3400], "band", fs=RATE, output="sos"), audio)
    return Recording(io.BytesIO(with_libsndfile(band, subtype="GSM610", rate=8000))).read()


def room(audio):
    response = np.random.default_rng(0).normal(0, 0.05, 8000) * np.geomspace(1, 1e-3, 8000)
    return signal.fftconvolve(audio, np.r_[1, response])


def unsteady(audio):
    return audio * 10 ** (0.4 * np.cos(np.arange(len(audio)) * 5 / RATE) - 0.4)


@pytest.mark.parametrize(
    ("path", "down_db", "delay"),
    [(np.copy, 15, 0), (np.copy, 50, 0.9), (telephone, 30, 0.5), (room, 25, 0.137), (unsteady, 25, 0.3)],
)
def test_an_echo_is_removed_in_both_directions(voices, path, down_db, delay):
    left, right = placed(voices[0], 1), placed(voices[1], 6)
    to_right, to_left = (
        placed(path(voices[0]), 1 + delay, down_db),
        placed(path(voices[1]), 6 + delay, down_db),
    )
    found = cleaned(recorded(left + to_left, right + to_right))
    assert is_only_hiss(found[1], 1.3 + delay, 3.7 + delay)
    assert is_only_hiss(found[0], 6.3 + delay, 8.7 + delay)
    assert is_kept(left, found[0], 1, 4) and is_kept(right, found[1], 6, 9)


@pytest.mark.parametrize(("caller_db", "echo_db"), [(0, 15), (40, 40), (40, 25)])
@pytest.mark.parametrize("seconds", [0.3, 3])
def test_a_caller_who_talks_over_the_echo_is_kept(voices, caller_db, echo_db, seconds):
    speech = np.concatenate([voices[0], voices[2]])
    caller = placed(voices[1][-round(seconds * RATE) :], 3, caller_db)
    found = cleaned(recorded(placed(speech, 1), caller + placed(speech, 1.2, echo_db)))
    assert is_kept(caller, found[1], 3, 3 + seconds)
    assert is_only_hiss(found[1], 1.2, 2.5)


def test_two_echoes_of_one_channel_are_removed(voices):
    echoes = placed(voices[0], 1, 30) + placed(voices[0], 1.4, 27)
    assert is_only_hiss(cleaned(recorded(placed(voices[0], 1), echoes))[1], 1, 4.4)


def test_three_microphones_that_pick_up_each_other(voices):
    own = np.stack([placed(voice, 4 * number, seconds=12) for number, voice in enumerate(voices)])
    leaks = np.array([[0, 0.1, 0.02], [0.05, 0, 0.1], [0.01, 0.15, 0]]) @ np.roll(own, 90, axis=1)
    for channel, found in enumerate(cleaned(recorded(*own + leaks))):
        for talker in range(3):
            turn = 4 * talker, 4 * talker + 3
            assert is_kept(own[channel], found, *turn) if talker == channel else is_only_hiss(found, *turn)


def test_a_long_recording_is_cleaned_as_it_is_read(voices):
    own = placed(voices[1], 3.5, seconds=7)
    block = recorded(placed(voices[0], 0, seconds=7), own + placed(voices[0], 0.1, 30, seconds=7))
    blocks = iter([block] * 8)
    chunks = without_echo(blocks, EchoConfig())
    first = next(chunks)
    assert length_hint(blocks) >= 3
    for turn in np.concatenate([first, *chunks], axis=1)[1].reshape(8, 7 * RATE):
        assert is_only_hiss(turn, 0, 3) and is_kept(own, turn, 3.5, 6.5)
