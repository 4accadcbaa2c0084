"""Tests that accents, and characters that are split over tokens, survive in every reply format."""

import json
import math

import pytest

from portavox.formats import replies
from portavox.transcript import Segment, Transcription
from portavox_models.decoding.words import group_words
from portavox_models.text.vocabulary import Vocabulary

DETAIL = replies.Detail(words=True, logprobs=True)


def as_bytes(text):
    return [f"<0x{byte:02X}>" for byte in text.encode()]


def transcription_of(tokens):
    """Build a transcription in which token i starts at i / 4 seconds, and has the log-probability -i."""
    pieces = list(dict.fromkeys(tokens))
    ids, times = [pieces.index(token) for token in tokens], [i / 4 for i in range(len(tokens) + 1)]
    words = group_words(Vocabulary(pieces, list), ids, times[:-1], times[1:], range(0, -len(ids), -1))
    return Transcription([Segment(words)], times[-1])


def rendered(transcription, form):
    return replies.render(transcription, form, DETAIL).encode().decode()


def joined(logprobs):
    return bytes(byte for token in logprobs for byte in token["bytes"]).decode().strip()


CASES = {
    "Où est l'été?": (["▁O", "ù", "▁est", "▁l", "'", "é", "té", "?"], [1, 2, 7]),
    "cafe\u0301 noir": (["▁cafe", "\u0301", "▁noir"], [1, 2]),
    "déjà 蜂🐝 vu": (["▁d", *as_bytes("é"), "j", *as_bytes("à"), "▁", *as_bytes("蜂🐝"), "▁vu"], [5, 13, 14]),
}


@pytest.mark.parametrize("text", CASES)
def test_every_format_holds_whole_characters(text):
    transcript = transcription_of(CASES[text][0])
    assert rendered(transcript, "text") == text + "\n"
    assert rendered(transcript, "srt").splitlines()[2] == rendered(transcript, "vtt").splitlines()[3] == text
    for form in ("json", "verbose_json"):
        reply = json.loads(rendered(transcript, form))
        assert reply["text"] == joined(reply["logprobs"]) == text
    delta, done = (
        replies.delta_event(transcript.segments[0], None, DETAIL, 1),
        replies.done_event(transcript, DETAIL),
    )
    assert delta["delta"] == joined(delta["logprobs"]) == done["text"] == joined(done["logprobs"]) == text


@pytest.mark.parametrize("text", CASES)
def test_each_word_has_the_confidence_of_its_own_tokens(text):
    tokens, last_tokens = CASES[text]
    reply = json.loads(rendered(transcription_of(tokens), "verbose_json"))
    assert [word["word"] for word in reply["words"]] == text.split()
    assert [math.log(word["confidence"]) for word in reply["words"]] == pytest.approx(
        [-i for i in last_tokens]
    )
    (segment,) = reply["segments"]
    assert (segment["text"], len(segment["tokens"])) == (" " + text, len(tokens))


def test_half_a_character_is_still_valid_utf8():
    reply = json.loads(rendered(transcription_of(["▁caf", "<0xC3>", "▁noir"]), "json"))
    assert reply["text"] == joined(reply["logprobs"]) == "caf\ufffd noir"
