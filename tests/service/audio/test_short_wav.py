"""Tests that the fast path for a short WAV in memory agrees with the general decoders."""

import io
import tempfile

import numpy as np
import pytest

from portavox.audio import AudioError, AudioLimits, Recording
from portavox.audio.decoders.short_wav import MAX_SECONDS, read_short_wav
from portavox.pipeline.chunking import MAX_CHUNK_SAMPLES
from support.recordings import ENCODINGS
from support.traffic import noise, wav


def outcome(file, limits=None, **options):
    recording = Recording(file, limits, **options)
    try:
        samples = np.concatenate([block.ravel() for block in recording.blocks()] or [[]])
    except AudioError as error:
        return error.code, str(error)
    return samples.tobytes(), recording.duration, recording.channels, recording.warnings


def assert_same(data, **options):
    """Assert that both paths give the same result. A `BufferedReader` never takes the fast path."""
    assert outcome(io.BytesIO(data), **options) == outcome(io.BufferedReader(io.BytesIO(data)), **options)


@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (8_000, 1), (44_100, 2), (500, 1), (16_000, 9)])
@pytest.mark.parametrize(
    "options", [{}, {"separate": True}, {"track": 1}, {"limits": AudioLimits(max_seconds=0.01)}]
)
def test_a_short_wav_gives_the_same_samples_and_errors(rate, channels, options):
    data = wav(noise(2_000, channels), rate)
    assert read_short_wav(io.BytesIO(data))
    assert_same(data, **options)


@pytest.mark.parametrize("name", [name for name in ENCODINGS if "wav" in name.lower()])
def test_every_kind_of_wav_is_read_alike_whole_cut_short_or_joined(name):
    data = ENCODINGS[name](noise(2_000)[:, 0])
    for variant in (data, data[:-1], data[:-500], data + b"\0", data + data):
        assert_same(variant)


def test_a_damaged_header_is_read_alike():
    data = wav(noise(2_000))
    for at in range(44):
        for byte in (0, 1, 3, 12, 255):
            assert_same(data[:at] + bytes([byte]) + data[at + 1 :])


def test_only_what_needs_no_disk_resampling_mixing_or_cutting_is_instant():
    def is_instant(data, memory=2**20):
        with tempfile.SpooledTemporaryFile(memory) as file:
            file.write(data)
            return Recording(file).is_instant

    assert MAX_SECONDS * 16_000 == MAX_CHUNK_SAMPLES
    assert is_instant(wav(noise(MAX_CHUNK_SAMPLES)))
    assert not is_instant(wav(noise(MAX_CHUNK_SAMPLES + 1)))
    assert not is_instant(wav(noise(2_000)), memory=1_000)
    assert not is_instant(wav(noise(2_000), 8_000))
    assert not is_instant(wav(noise(2_000, 2)))
