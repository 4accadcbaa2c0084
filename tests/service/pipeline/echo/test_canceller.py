"""Echo between separate channels is removed, and each channel's own speech is not."""

import numpy as np
import pytest

from support.calls import cleaned, is_kept, is_only_hiss, placed, read_voices, recorded
from support.recordings import RATE


@pytest.fixture(scope="module")
def voices(shared):
    return read_voices(shared)


def test_an_echo_is_removed_and_a_quiet_caller_who_talks_over_it_is_kept(voices):
    caller = placed(voices[1][-RATE:], 3, 40, seconds=5)
    audio = recorded(placed(voices[0], 1, seconds=5), caller + placed(voices[0], 1.2, 30, seconds=5))
    found = cleaned(audio)
    assert np.array_equal(found[0], audio[0])
    assert is_only_hiss(found[1], 1.2, 2.5)
    assert is_kept(caller, found[1], 3, 4)


@pytest.mark.parametrize(
    ("voice", "start", "down_db"),
    [(1, 1, 0), (1, 1, 40), (0, 1, 0), (0, 1, 6), (0, 1.3, 0), (0, 5, 40)],
    ids=["overlap", "quiet overlap", "dual mono", "panned", "as loud and late", "repeated later"],
)
def test_channels_without_echo_are_untouched(voices, voice, start, down_db):
    audio = recorded(placed(voices[0], 1), placed(voices[voice], start, down_db))
    assert np.array_equal(cleaned(audio), audio)


@pytest.mark.parametrize("shape", [(2, 0), (2, 100), (1, RATE), (2, RATE)])
def test_silence_of_any_shape_is_untouched(shape):
    silence = np.zeros(shape, np.float32)
    assert np.array_equal(cleaned(silence), silence)
