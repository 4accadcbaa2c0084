"""Marks that open a word, and characters that the published Parakeet has no token for."""

import pytest


@pytest.mark.parametrize(
    ("file", "phrase"),
    [
        ("spanish-marks.flac", "Hola, ¿cómo estás? ¿Quieres comer algo?"),
        ("ampersand.flac", "We will have a Q&A after the talk."),
        ("russian-yo.flac", " ёжик идёт "),
    ],
)
def test_text_words_and_tokens_agree_on_the_right_spelling(parakeet_server, shared, file, phrase):
    fields = {"timestamp_granularities[]": "word", "include[]": "logprobs"}
    reply = parakeet_server.transcribe(
        shared / "faults" / file, response_format="verbose_json", **fields
    ).json()
    assert phrase in reply["text"]
    assert [word["word"] for word in reply["words"]] == reply["text"].split()
    assert "".join(token["token"] for token in reply["logprobs"]).strip() == reply["text"]
