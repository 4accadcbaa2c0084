"""Calls with echo, with the published model."""

import json

import numpy as np
import pytest
import soundfile

from portavox.text import comparable
from support.recordings import RATE, with_libsndfile

SENTENCES = [
    (0, "his statement of having been a shop boy was the thing i liked best of all"),
    (1, "let him be carried to prison for troubling the divine service"),
]


def said(server, audio):
    reply = server.transcribe(audio, channels="separate").json()
    assert not reply.get("warnings")
    return [(segment["channel"], comparable(segment["text"])) for segment in reply["segments"]]


@pytest.fixture(scope="module")
def sides(shared):
    """What each party of the call said, at one length."""
    call, _ = soundfile.read(shared / "faults/echo.flac", dtype="float32")
    return call[: int(4.4 * RATE), 0], call[-int(4.4 * RATE) :, 1]


def test_each_sentence_is_only_on_the_channel_that_said_it(parakeet_server, shared):
    assert said(parakeet_server, shared / "faults/echo.flac") == SENTENCES


def test_a_stream_has_no_echo_either(parakeet_server, shared):
    reply = parakeet_server.transcribe(shared / "faults/echo.flac", channels="separate", stream="true")
    events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
    deltas = [event for event in events if event["type"] == "transcript.text.delta"]
    assert [(delta["channel"], comparable(delta["delta"])) for delta in deltas] == SENTENCES


@pytest.mark.parametrize("echo_gain", [0, 0.01, 0.1])
def test_a_caller_40_db_down_who_talks_over_the_other_is_kept(parakeet_server, sides, echo_gain):
    loud, quiet = sides
    call = np.c_[loud, 0.01 * quiet + echo_gain * np.r_[np.zeros(2000), loud[:-2000]]]
    assert sorted(said(parakeet_server, with_libsndfile(call))) == SENTENCES


def test_identical_channels_both_keep_their_words(parakeet_server, sides):
    _, text = SENTENCES[0]
    assert sorted(said(parakeet_server, with_libsndfile(np.c_[sides[0], sides[0]]))) == [(0, text), (1, text)]
