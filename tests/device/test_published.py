"""NVIDIA's published models hear the sample correctly on this device."""

import re

import pytest

from portavox_models import CheckpointError, Recognizer, checkpoints
from portavox_models.starter import sample


@pytest.mark.parametrize("precision", ["fp32", "auto"])
@pytest.mark.parametrize("model", ["parakeet", "jasper"])
def test_sample(device, model, precision):
    try:
        checkpoints.find(model)
    except CheckpointError as error:  # finding only downloads; a model that then fails to load fails the test
        pytest.skip(str(error))
    recognizer = Recognizer.load(model, device=device.label, precision=precision)
    heard = recognizer.transcribe([sample.waveform()])[0].text
    words = re.findall(r"\w+", heard.lower().replace("7", "seven"))  # Parakeet punctuates and writes digits
    assert words == sample.PATH.with_suffix(".txt").read_text().split()
    assert recognizer.report.fallbacks == []
