"""Tests how tokens are grouped into words, with their times and confidence."""

import math

import pytest

from portavox_models.decoding.words import group_words
from portavox_models.text.vocabulary import Vocabulary


def words_of(tokens, subwords=True):
    """Group these tokens. Token i lasts from second i to i + 1, and has the log-probability -i."""
    pieces = list(dict.fromkeys(tokens))
    vocabulary = Vocabulary(pieces, list if subwords else None)
    ids, count = [pieces.index(token) for token in tokens], len(tokens)
    words = group_words(vocabulary, ids, range(count), range(1, count + 1), range(0, -count, -1))
    assert [word.word for word in words] == vocabulary.decode(ids).split()
    assert [token.id for word in words for token in word.tokens] == (ids if words else [])
    return words


def test_spaces_between_letters_belong_to_no_word_s_time():
    words = words_of(" hi  yo ", subwords=False)
    assert [(word.word, word.start, word.end) for word in words] == [("hi", 1, 3), ("yo", 5, 7)]
    assert [word.confidence for word in words] == pytest.approx([math.exp(-2), math.exp(-6)])


def test_punctuation_after_a_space_joins_the_word_before():
    words = words_of(["▁He", "llo", "▁", ",", "▁", "b", "ee", "."])
    assert [(word.word, word.start, word.end) for word in words] == [("Hello,", 0, 4), ("bee.", 4, 8)]


def test_a_character_split_over_tokens_is_whole():
    assert [word.word for word in words_of(["▁caf", "<0xC3>", "<0xA9>", "▁noir"])] == ["café", "noir"]


@pytest.mark.parametrize("tokens", [[], ["▁"], ["<pad>", "▁"]])
def test_nothing_spoken_gives_no_words(tokens):
    assert words_of(tokens) == ()


def text_of(line):
    """Return the text of the tokens in `line`, which has bars between them."""
    words = words_of(line.replace(" ", "▁").split("|"))
    text = " ".join(word.word for word in words)
    assert "".join(token.text for word in words for token in word.tokens).strip() == text
    return text


@pytest.mark.parametrize(
    "text",
    [
        "Hola, ¿cómo estás? ¡Bien!",
        "well 'tis the dogs' rock 'n' roll",
        'he said "yes" (twice) [or so].',
        "er sagte „ja“ und »nein«",
        "from -5 to .5 - or #1 & more / less",
    ],
)
def test_a_mark_that_opens_a_word_or_stands_between_two_keeps_its_space(text):
    assert text_of("|".join(text)) == text
    assert text_of("|".join(text).replace(" |", " ")) == text


def test_a_mark_that_ends_a_word_loses_its_space():
    assert text_of("|".join('"yes " , 5 % (so ) ?! well ...')) == '"yes", 5% (so)?! well...'


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (" a| Q|<unk>|A| at| A|T|<unk>|T", "a Q&A at AT&T"),
        (" и| |<unk>|жи|к| и|д|<unk>|т|,| в|с|<unk>", "и ёжик идёт, всё"),
        (" |<unk>|лка|.| |<unk>|ж| В|С|<unk>|,| В|<unk>|л", "Ёлка. Ёж ВСЁ, Вёл"),
        (" п|<unk>|ять| сім|<unk>|я", "п’ять сім’я"),
        (" του|<unk>| φίλου|<unk>|.", "τους φίλους."),
        (" |20|<unk>|C", "20°C"),
        (" C|<unk>| a|<unk>|a| |<unk>| b", "C⁇ a⁇a ⁇ b"),
        (" Q|<unk>|A| |&", "Q⁇A &"),  # a model that has the character would have written it
    ],
)
def test_an_unknown_character_is_told_by_its_neighbours_and_splits_no_word(line, text):
    assert text_of(line) == text


def test_only_a_mark_after_a_word_gives_up_its_time():
    vocabulary = Vocabulary(["▁вс", "<unk>", ",", "▁¿", "qué", "?"], list)
    words = group_words(
        vocabulary, range(6), range(0, 12, 2), range(1, 13, 2), [0] * 6, marks_hold_pauses=True
    )
    assert [(word.word, word.start, word.end) for word in words] == [("всё,", 0, 3), ("¿qué?", 6, 9)]
