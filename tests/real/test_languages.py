"""The published Parakeet's languages: those that are sent, those that it lacks, and its missing letters."""

import json
import re

import pytest

from portavox.audio import Recording
from portavox.text import comparable
from support import live

COMMAS = str.maketrans("şţ", "șț")  # Romanian is often typed with cedillas


def row_with(shared, name, text):
    rows = map(json.loads, (shared / f"speech/{name}.jsonl").read_text().splitlines())
    return shared / "speech" / next(row for row in rows if row["text"].startswith(text))["audio_filepath"]


def test_a_fragment_of_english_is_not_written_in_russian(parakeet_server, shared):
    reply = parakeet_server.transcribe(shared / "faults/english-fragment.flac", language="en").json()
    assert comparable(reply["text"]).split()[0] == "but" and reply["text"].isascii()


@pytest.mark.parametrize("hints", [{"language": "en"}, {"languages": ["en", "de", "ja"]}])
def test_a_live_turn_with_an_accent_is_held_to_english(parakeet_server, shared, hints):
    with row_with(shared, "accented", "nine nine eight five").open("rb") as file:
        audio = Recording(file).read()
    with live.session(parakeet_server) as client:
        client.update(transcription=hints)
        assert comparable(client.say(audio)["transcript"]).endswith("nine eight five")


def test_speech_in_another_language_keeps_its_words_and_gets_a_warning(parakeet_server, shared):
    clip = row_with(shared, "languages", "Я уже обо всем")
    reply = parakeet_server.transcribe(clip, language="en", response_format="verbose_json").json()
    assert reply["text"].startswith("Я уже обо") and reply["language"] == "en"
    assert [warning["code"] for warning in reply["warnings"]] == ["other_language"]


def rows_of(shared, name, language=None):
    rows = map(json.loads, (shared / f"speech/{name}.jsonl").read_text().splitlines())
    return [row for row in rows if language in (None, row["language"])]


def verbose(server, path, **fields):
    return server.transcribe(path, response_format="verbose_json", **fields).json()


def is_reported(reply):
    return reply["language"] == "und" and "low_confidence" in [w["code"] for w in reply.get("warnings", ())]


def test_japanese_gets_a_warning_and_no_language(parakeet_server, shared):
    reply = verbose(parakeet_server, shared / "faults/japanese-speech.mp3")
    assert is_reported(reply)
    [warning] = [warning for warning in reply["warnings"] if warning["code"] == "low_confidence"]
    assert 0 <= warning["start"] < warning["end"] <= reply["duration"]
    assert "It knows bg, cs, da" in warning["message"]


def test_most_clips_in_languages_that_the_model_lacks_are_reported(parakeet_server, shared):
    rows = rows_of(shared, "world")[::10]
    replies = [verbose(parakeet_server, shared / "speech" / row["audio_filepath"]) for row in rows]
    assert sum(map(is_reported, replies)) >= 0.85 * len(rows)


def test_a_short_segment_has_the_language_of_the_rest(parakeet_server, shared):
    reply = verbose(parakeet_server, shared / "faults/short-segment.flac")
    assert {segment["language"] for segment in reply["segments"]} == {"en"}


@pytest.mark.parametrize(("language", "letters", "share"), [("ro", "șț", 0.75), ("el", "ς", 0.3)])
def test_the_letters_that_the_model_drops_are_restored(parakeet_server, shared, language, letters, share):
    """Most Greek words here are also words without their ς, so no word list can settle them."""
    wanted = found = 0
    for row in rows_of(shared, "languages", language):
        text = parakeet_server.transcribe(shared / "speech" / row["audio_filepath"]).json()["text"]
        said, written = (re.findall(r"\w+", each.lower().translate(COMMAS)) for each in (row["text"], text))
        with_letters = [word for word in said if set(word) & set(letters)]
        wanted += len(with_letters)
        found += sum(word in written for word in with_letters)
    assert found >= share * wanted > 0
