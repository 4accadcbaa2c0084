"""Aligning the words of a text with those of a transcript."""

import random
from itertools import pairwise

import pytest

from portavox_models.steps import at_once
from portavox_models.text import anchors, verbalising, word_alignment
from portavox_models.text.word_alignment import match
from support.scripts import KINDS, equal_pairs, make_case


def differences(text, transcript, languages=("en", "de")):
    """Return the words that differ between the two sides, each with whether they are paired."""
    text, transcript = text.split(), transcript.split()
    return [
        (
            " ".join(text[index] for index in link.text),
            " ".join(transcript[index] for index in link.transcript),
            is_paired,
        )
        for link, is_paired in match(text, transcript, languages).in_order()
        if not link.same
    ]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("“WELL-KNOWN,”", "well known"),
        ("to day", "today"),
        ("don’t", "dont"),
        ("Mr. & Mrs.", "mister and missus"),
        ("25", "twenty-five"),
        ("1984", "nineteen eighty four"),
        ("2005", "two thousand five"),
        ("1,200", "twelve hundred"),
        ("1,234,567", "one million two hundred and thirty four thousand five hundred and sixty seven"),
        ("100", "a hundred"),
        ("007", "oh oh seven"),
        ("3.5%", "three point five per cent"),
        ("2.0", "two point zero"),
        ("$5 million", "five million dollars"),
        ("$5", "5 dollars"),
        ("$5.50", "5 dollars 50"),
        ("£3.50", "three pounds fifty"),
        ("21st", "twenty first"),
        ("1960s", "nineteen sixties"),
        ("10:05", "ten oh five"),
        ("7:00", "seven o'clock"),
        ("-4°", "minus four degrees"),
        ("Q4", "q four"),
        ("Henry VIII", "henry the eighth"),
        ("21 %", "einundzwanzig Prozent"),
        ("30", "dreißig"),
        ("1.000", "eintausend"),
    ],
)
def test_styles_of_the_same_words(one, other):
    assert differences(f"so {one} then", f"So {other} then.") == []
    assert differences(f"so {other} then", f"So {one} then.") == []


def test_a_row_of_numbers_is_not_read_as_a_whole_in_every_language(monkeypatch):
    readings = verbalising.readings
    asked = []
    monkeypatch.setattr(verbalising, "readings", lambda *what: asked.append(what) or readings(*what))
    assert differences("20 30 40", "zwanzig dreißig vierzig") == []
    assert {phrase for phrase, language in asked if language == "de"} == {"20", "30", "40"}


@pytest.mark.parametrize(("one", "other"), [("1.5", "15"), ("25", "fifty"), ("5%", "5"), ("schon", "schön")])
def test_other_words(one, other):
    assert differences(f"so {one} then", f"so {other} then") == [(one, other, True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("we went the river at dawn", [("", "down to", False)]),
        ("Chapter One we went down to the river at dawn", [("Chapter One", "", False)]),
        ("we went down to the elephant at dawn", [("elephant", "river", True)]),
        ("we went downtoo the river at dawn", [("downtoo", "down to", True)]),
        ("river", [("", "we went down to the", False), ("", "at dawn", False)]),
        ("six big fish swim by", [("six big fish swim by", "we went down to the river at dawn", False)]),
    ],
)
def test_edits(text, expected):
    assert differences(text, "we went down to the river at dawn") == expected


@pytest.mark.parametrize("seed", range(3))
def test_long_stretches_on_either_side_leave_the_rest_in_place(seed):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(2, 8))) for _ in range(500)]

    def prose(count):
        return draw.choices(words, [1 / rank for rank in range(1, 501)], k=count)

    transcript = prose(800)
    script = [
        (prose(1)[0] if draw.random() < 0.03 else word, position) for position, word in enumerate(transcript)
    ]
    script[500:500] = [(word, None) for word in prose(150)]
    del script[300:450]
    found = match([word for word, _ in script], transcript)
    links = [link for link, _ in found.in_order()]
    assert all(
        (a.text.stop, a.transcript.stop) == (b.text.start, b.transcript.start) for a, b in pairwise(links)
    )
    paired_with = {index: pair.transcript.start for pair in found.pairs for index in pair.text}
    assert sum(paired_with.get(index) != position for index, (_, position) in enumerate(script)) <= 6


@pytest.mark.parametrize("kind", KINDS)
def test_no_correct_word_is_lost_however_small_the_windows(kind, monkeypatch):
    monkeypatch.setattr(anchors, "MAX_LCS_CELLS", 250_000)
    case = make_case(kind, 1500)
    assert equal_pairs(match(case.script, case.hypothesis)) >= case.correct


def test_very_long_repeats_are_halved_between_the_same_words(monkeypatch):
    monkeypatch.setattr(anchors, "MAX_LEVENSHTEIN_WORDS", 600)
    case = make_case("passage", 2000)
    assert equal_pairs(match(case.script, case.hypothesis)) >= case.correct


@pytest.mark.parametrize("kind", ["errors", "twice"])
def test_a_long_script_keeps_its_anchors_close_together(kind):
    """Words far from every anchor are never paired, and the work grows with a gap's square."""
    case = make_case(kind, 88_000)
    found = at_once(anchors.find_anchors(case.script, case.hypothesis))
    assert all(case.script[i] == case.hypothesis[j] for i, j in found)
    steps = [(c - a, d - b) for (a, b), (c, d) in pairwise(found)]
    assert 0 < min(map(min, steps)) <= max(map(max, steps)) < 2 * word_alignment.MAX_ANCHOR_DISTANCE_WORDS
    assert len(found) > 0.85 * case.correct


def test_unrelated_texts_have_no_anchors():
    case = make_case("unrelated", 30_000)
    assert at_once(anchors.find_anchors(case.script, case.hypothesis)) == []
