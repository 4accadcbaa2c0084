"""Keywords with the published Parakeet: names that it does not know, and their endings."""

import pytest


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"keywords[]": ["ComfyUI", "AT&T", "C++"]}, "ComfyUI"),
        ({"keywords[]": "comfyui"}, "comfyui"),
        ({"prompt": "A tutorial on how to install ComfyUI."}, "ComfyUI"),
    ],
)
def test_it_is_written_as_given_and_no_word_is_lost(parakeet_server, shared, fields, name):
    reply = parakeet_server.transcribe(shared / "faults/product-name.mp3", **fields).json()
    assert reply["text"].count(f"{name} folder") == 2
    assert reply["text"].rstrip(".").endswith("folder") and "warnings" not in reply


@pytest.mark.parametrize(
    ("path", "keywords", "phrase"),
    [
        ("faults/plural-devices.flac", ["Fitbit", "Chromebook"], "two Fitbits and three Chromebooks"),
        ("speech/earnings/071.ogg", ["EBITDA", "TeamViewer"], "adjusted EBITDA or"),
        ("speech/earnings/049.ogg", ["EBITDA", "TeamViewer"], "I think TeamViewer clearly"),
        ("speech/languages/ru_18931849.ogg", ["Ольга"], "Ольгу"),
    ],
)
def test_it_keeps_its_ending_and_takes_its_near_misses(parakeet_server, shared, path, keywords, phrase):
    assert phrase in parakeet_server.transcribe(shared / path, **{"keywords[]": keywords}).json()["text"]


def test_keywords_that_were_not_said_change_nothing(parakeet_server, shared):
    path, keywords = (
        shared / "speech/earnings/071.ogg",
        ["NVIDIA", "Marlin", "Hyland", "Eurostar", "TeamViewer"],
    )
    without, given = (parakeet_server.transcribe(path, **{"keywords[]": each}) for each in ([], keywords))
    assert given.json()["text"] == without.json()["text"]
