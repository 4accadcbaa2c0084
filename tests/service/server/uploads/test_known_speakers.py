"""The data URLs that hold known speakers' references."""

import base64
import textwrap
import tracemalloc
from urllib.parse import quote

import pytest

from portavox.audio import AudioLimits
from portavox.errors import RequestError
from portavox.server.uploads.known_speakers import known_speakers
from portavox_models.starter import sample
from support.traffic import wav


def test_a_reference_may_be_wrapped_and_percent_encoded():
    text = base64.b64encode(wav(sample.waveform()[:48_001])).decode()
    wrapped = "\r\n".join(textwrap.wrap(text, 76)) + "\n"
    assert text.endswith("=") and "+" in text
    all_escaped = "".join(f"%{ord(character):02x}" for character in text)
    forms = [text, wrapped, quote(wrapped, safe=""), all_escaped]
    urls = [f" DATA:audio/wav;name=é;base64,{form}" for form in forms]
    plain, *others = known_speakers("abcd", urls, AudioLimits())
    assert len(plain.waveform) == 48_001 and all((other.waveform == plain.waveform).all() for other in others)


@pytest.mark.parametrize("stray", ["%", "%\n", "%zz", "é"])
def test_a_reference_with_a_stray_character_is_refused(stray):
    text = base64.b64encode(wav(sample.waveform()[:48_000])).decode()
    with pytest.raises(RequestError, match="data URL"):
        known_speakers(["a"], [f"data:audio/wav;base64,{text}{stray}"], AudioLimits())


@pytest.mark.parametrize("unit", ["%41", "%", "AA\n", "=%"])
def test_a_reference_takes_a_few_times_its_size_in_memory(unit):
    url = "data:audio/wav;base64," + unit * (2**21 // len(unit))
    with pytest.raises(RequestError):  # what is imported at first use is not the reference's cost
        known_speakers(["a"], [url[:1000]], AudioLimits())
    tracemalloc.start()
    try:
        with pytest.raises(RequestError):
            known_speakers(["a"], [url], AudioLimits())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * len(url)
