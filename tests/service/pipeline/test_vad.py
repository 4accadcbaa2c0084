import numpy as np
import pytest

from portavox.audio import Recording
from portavox.pipeline.vad import find_voice
from portavox.transcript import Span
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


def voice(waveform):
    return find_voice(waveform, Span(0, len(waveform) / RATE))


@pytest.mark.parametrize("name", SPOKEN)
def test_speech_is_detected(name):
    assert voice(SPOKEN[name])


@pytest.mark.parametrize("sound", [hold_music(6), NOISE, 0 * NOISE[:1]], ids=["music", "noise", "nothing"])
def test_other_sounds_are_not(sound):
    assert not voice(sound)


@pytest.mark.parametrize("start", [3.4, 3.6, 4.0, 4.4])
def test_a_word_that_the_end_cuts_off_is_detected(shared, start):
    with (shared / "speech/earnings/054.ogg").open("rb") as file:
        audio = Recording(file).read()
    assert find_voice(audio, Span(start, len(audio) / RATE))[-1].end > 4.5


def test_a_voice_is_timed_on_the_whole_waveform():
    audio = np.r_[SPEECH, np.zeros(10 * RATE - len(SPEECH), np.float32), SPEECH / 100]
    found, alone = find_voice(audio, Span(8, 20)), voice(SPEECH)
    assert (found[0].start, found[-1].end) == pytest.approx(
        (10 + alone[0].start, 10 + alone[-1].end), abs=0.2
    )
