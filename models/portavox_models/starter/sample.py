"""The clip that ships with the package, synthesised with Piper's LJSpeech voice."""

import wave
from pathlib import Path

import numpy as np

from portavox_models.results import Waveform

PATH = Path(__file__).with_name("sample.wav")


def waveform() -> Waveform:
    """Return the clip as 16 kHz mono samples."""
    with wave.open(str(PATH)) as file:
        return np.asarray(np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15, np.float32)
