"""The replay speech: five minutes of sentences in 25 languages, synthesised by scripts/replay_speech.py.

Adaptation keeps the encoder's output for these clips as it was, so that the model does not forget the
languages that a user's recordings lack.

replay.ogg is under the project's licence. A language model wrote its sentences for the project, and eSpeak
NG's formant voices speak them. eSpeak NG itself, which is under the GPL, is neither shipped nor needed.
"""

import json
from pathlib import Path

import numpy as np
import soundfile

from portavox_models.results import Waveform

PATH = Path(__file__).with_name("replay.ogg")


def waveforms() -> list[Waveform]:
    """Return each sentence as 16 kHz mono samples. The file's comment lists their lengths."""
    with soundfile.SoundFile(PATH) as file:
        return [np.asarray(file.read(length, dtype="float32")) for length in json.loads(file.comment)]
