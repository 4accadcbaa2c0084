import numpy as np
import pytest

from portavox.speech.voice import holds_speech
from portavox_models.starter import sample
from support.recordings import RATE, hold_music

SPEECH = sample.waveform()
NOISE = np.random.default_rng(0).normal(0, SPEECH.std(), len(SPEECH)).astype(np.float32)
SPOKEN = {
    "plain": SPEECH,
    "faint": SPEECH / 500,
    "in as much noise": SPEECH + NOISE,
    "one word": SPEECH[int(0.3 * RATE) : int(0.7 * RATE)],
    "after louder music": np.r_[hold_music(20), SPEECH / 10],
}


@pytest.mark.parametrize("name", SPOKEN)
def test_speech_is_heard(name):
    assert holds_speech(SPOKEN[name])


@pytest.mark.parametrize("sound", [hold_music(6), NOISE, 0 * NOISE[:1]], ids=["music", "noise", "nothing"])
def test_other_sounds_are_not(sound):
    assert not holds_speech(sound)
