"""Restyling labels, cutting long rows, and holding clips back."""

import pytest

from portavox.adaptation.clips import MAX_CLIP_SECONDS, Clip, cut
from portavox.adaptation.held_back import WordErrors, split
from portavox.adaptation.labels import restyle, text_of
from portavox.transcript import Span
from portavox_models import InputError, Word


def words(text, start=0.0):
    return [Word(word, start + n / 2, start + n / 2 + 0.4, 1.0) for n, word in enumerate(text.split())]


@pytest.mark.parametrize(
    ("label", "transcript", "expected"),
    [
        ("well i met anna there", "Well, I met Anna there.", "Well, I met Anna there."),
        ("WE CALL IT BEAR", "We call it beer.", "We call it bear."),
        ("and he went home now", "He went home.", "And he went home now."),
        ("he went", "So he went home?", "He went?"),
        ("it costs twenty five dollars", "It costs $25.", "It costs $25."),
        ("we run portavox here", "We run Porta Vox here.", "We run Portavox here."),
        ("we run it on ROCm", "We run it on rock em.", "We run it on ROCm."),
        ("john can see the sheep", "John can see the Philip.", "John can see the sheep."),
        ("yes [noise] i know", "", "Yes I know."),
        ("yes i know", "yes i no", "yes i know"),
        ("Yes; I know, Anna!", "Yes, I know Anna.", "Yes; I know, Anna!"),
    ],
)
def test_a_label_keeps_its_words_and_takes_the_models_style(label, transcript, expected):
    phrases = restyle(label, words(transcript))
    assert text_of([word for phrase in phrases for word in phrase.styled]) == expected


def test_a_long_row_is_cut_at_pauses_and_loses_no_word():
    sentences = [" ".join(f"{letter}{other}" for other in "abcdefghijklmnop") for letter in "xyz"]
    transcript = [
        word for text, start in zip(sentences, (3, 12, 80), strict=True) for word in words(text, start)
    ]
    pieces = list(cut(restyle(" ".join(sentences), transcript), 120))
    assert [
        text_of([word for phrase in piece.phrases for word in phrase.typed]) for piece in pieces
    ] == sentences
    for span, phrases in pieces:
        assert span.seconds <= MAX_CLIP_SECONDS
        assert span.start < phrases[0].recognized[0].start < phrases[-1].recognized[-1].end < span.end


def clips_of(speakers):
    return [
        Clip(str(n), "", Span(0, 1), "five words in this clip", "", None, each)
        for n, each in enumerate(speakers)
    ]


def test_whole_speakers_are_held_back_if_there_are_enough():
    training, held_back, speakers = split(clips_of("abcdefgh" * 5))
    assert (len(training), len(held_back), speakers) == (30, 10, 2)
    assert not {clip.speaker for clip in training} & {clip.speaker for clip in held_back}
    for few in ("ab" * 20, [None] * 40, "a" * 36 + "bcde"):
        training, held_back, speakers = split(clips_of(few))
        assert (len(training), len(held_back), speakers) == (30, 10, 0)
    with pytest.raises(InputError, match="at least 10 usable clips"):
        split(clips_of("abc"))


def test_a_gain_within_chance_does_not_count():
    before = WordErrors.of(["a b"] * 6, ["A, b!", "a", "a", "a", "a", "a c d"])
    assert before == WordErrors([0, 1, 1, 1, 1, 2], 12)
    assert WordErrors([0, 0, 0, 0, 1, 2], 12).is_better_than(before)
    assert not WordErrors([1, 0, 0, 1, 1, 2], 12).is_better_than(before)
    assert not before.is_better_than(before)
