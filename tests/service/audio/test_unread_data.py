"""Tests that whatever follows a recording is decoded or reported, and is never played as noise."""

import io
import struct
from functools import cache

import numpy as np
import pytest

import support
from portavox.audio import Recording
from support.recordings import ENCODINGS, RARER, RATE, with_libsndfile

SPEECH = support.clips()[0]["audio"][:RATE] * 0.8
RANDOM = np.random.default_rng(0).bytes(40_000)


def streamed_wav(audio):
    data = bytearray(with_libsndfile(audio))
    data[4:8] = data[40:44] = b"\xff" * 4
    return bytes(data)


def amr(_):
    return b"#!AMR\n" + b"".join(b"\x3c" + RANDOM[start : start + 31] for start in range(50))


FORMATS = ENCODINGS | RARER | {"wav-streamed": streamed_wav, "amr": amr}
# One format for each way in which the start of a recording is recognised.
SECOND_FORMATS = [
    "wav",
    "m4a-aac",
    "mp3",
    "mp2",
    "adts",
    "ac3",
    "mpeg-ts",
    "m2ts",
    "mpeg-ps",
    "mxf",
    "wavpack",
]


@cache
def encoded(name):
    return FORMATS[name](SPEECH)


def decode(data):
    recording = Recording(io.BytesIO(data))
    return len(recording.read()) / RATE, [warning.code for warning in recording.warnings]


@cache
def seconds_of(name):
    seconds, codes = decode(encoded(name))
    assert (seconds, codes) == (pytest.approx(1, abs=0.15), [])
    return seconds


@pytest.mark.parametrize("first", FORMATS)
def test_a_joined_file_is_decoded_or_reported(first):
    for second in SECOND_FORMATS:
        seconds, codes = decode(encoded(first) + encoded(second))
        if first in ("flv", "wavpack") and second != first:
            assert (seconds, codes) == (seconds_of(first), ["unread_data"]), second
        else:
            whole = pytest.approx(seconds_of(first) + seconds_of(second), abs=0.1)
            assert (seconds, codes) == (whole, []), second


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"wav-streamed"}))
def test_bytes_of_no_known_format_are_reported_and_not_played(name):
    assert decode(encoded(name) + RANDOM) == (pytest.approx(seconds_of(name), abs=0.03), ["unread_data"])


def test_text_behind_a_wav_is_not_played():
    assert decode(encoded("wav") + b"<p>Dear reader, this is a letter.</p>\n" * 99) == (1, ["unread_data"])


def test_a_cut_wav_does_not_play_the_next_file_as_its_missing_samples():
    seconds, codes = decode(encoded("wav")[: 44 + RATE] + encoded("adts"))
    assert (seconds, codes) == (pytest.approx(0.5 + seconds_of("adts"), abs=0.01), ["truncated"])


APE_FOOTER = b"APETAGEX\xd0\7\0\0" + struct.pack("<I", len(RANDOM) + 32) + bytes(16)
ID3V1 = b"TAG" + b"x" * 125
TAGS = {
    "ID3v2 with a picture": b"ID3\3\0\0\0\2\0\0" + RANDOM[: 1 << 15],
    "APE with a picture": APE_FOOTER + RANDOM + APE_FOOTER + ID3V1,
    "APE with no header": RANDOM + APE_FOOTER,
    "Lyrics3": b"LYRICSBEGIN" + b"la " * 1_000 + b"003011LYRICS200" + ID3V1,
    "zeros": bytes(40_000),
}


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "adts", "ogg-opus", "m4a-aac", "wma", "mpeg-ps"])
@pytest.mark.parametrize("tag", TAGS)
def test_tags_and_padding_are_not_unread_data(name, tag):
    seconds, codes = decode(encoded(name) + TAGS[tag])
    assert (seconds, codes) == (pytest.approx(seconds_of(name), abs=0.03), [])


@pytest.mark.parametrize("hertz", [500, 1_000, 2_000])
def test_a_tone_in_a_streamed_wav_is_not_taken_for_a_chain_of_frames(hertz):
    for level in (0.003, 0.56, 1):
        assert decode(streamed_wav(level * np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE))) == (1, [])


def test_a_flac_may_quote_the_header_of_a_wav():
    quoted, flac = b"riff" + encoded("wav")[:44], encoded("flac")
    application_block = b"\2" + len(quoted).to_bytes(3) + quoted
    assert decode(flac[:42] + application_block + flac[42:]) == (1, [])
