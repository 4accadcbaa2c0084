"""Joined, many-tracked and damaged files, heard by the published model."""

import re

import pytest

from portavox.text import comparable

FIRST = "he knows them both"
SECOND = "she doesn't take up with anybody you know"


@pytest.fixture
def hear(parakeet_server, shared):
    def hear(name, **fields):
        detail = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
        reply = parakeet_server.transcribe(shared / "faults" / name, **detail, **fields)
        assert reply.status_code == 200, reply.text
        body = {"warnings": []} | reply.json()
        codes = [warning["code"] for warning in body["warnings"]]
        assert reply.headers.get("X-Portavox-Warnings", "") == ", ".join(sorted(set(codes)))
        return body | {"text": comparable(body["text"]), "codes": codes}

    return hear


@pytest.mark.parametrize("name", ["joined.wav", "joined.m4a"])
def test_both_of_two_joined_files_are_heard(hear, name):
    heard = hear(name)
    assert (heard["text"], heard["codes"]) == (f"{FIRST} {SECOND}", [])


@pytest.mark.parametrize("pair", ["flac-then-wav", "m4a-then-tsmp2", "wav-then-ps"])
def test_joined_files_of_different_formats_are_transcribed_whole(hear, pair):
    result = hear(f"joined-{pair}.bin")
    # The name is "Anna's", which the model may spell otherwise.
    spoken = r"quick foxes jump across the muddy valley ann\S+ rabbit sleeps between three fuzzy pillows"
    assert re.fullmatch(spoken, result["text"])
    assert result["codes"] == []
    assert result["duration"] == pytest.approx(5.6, abs=0.25)  # lossy codecs add padding


def test_a_second_sound_track_is_reported_and_can_be_chosen(hear):
    default, second = hear("two-tracks.mkv"), hear("two-tracks.mkv", track=1)
    assert (default["text"], default["codes"]) == (FIRST, ["other_tracks"])
    assert (second["text"], second["codes"]) == (SECOND, [])


@pytest.mark.parametrize(
    ("name", "word", "start"), [("late-sound.ts", "he", 3.2), ("hole-in-time.ts", "she", 4.9)]
)
def test_words_in_a_transport_stream_keep_the_time_of_the_picture(hear, name, word, start):
    heard = hear(name)
    [found] = [entry for entry in heard["words"] if comparable(entry["word"]) == word]
    assert found["start"] == pytest.approx(start, abs=0.25)
    assert heard["codes"] == []


def test_damage_is_reported_with_its_times_and_the_end_is_kept(hear):
    """Both hold the same minute of speech."""
    webm, ogg = hear("damaged.webm"), hear("damaged.ogg")
    for heard, hole in [(webm, (20.2, 25)), (ogg, (20, 32))]:
        [warning] = heard["warnings"]
        assert warning["code"] == "damaged"
        assert (warning["start"], warning["end"]) == pytest.approx(hole, abs=0.1)
    assert len(webm["words"]) >= 100
    assert len(ogg["words"]) >= 80
    assert webm["text"].split()[-10:] == ogg["text"].split()[-10:]
    assert webm["words"][-10]["start"] == pytest.approx(ogg["words"][-10]["start"], abs=0.2)
