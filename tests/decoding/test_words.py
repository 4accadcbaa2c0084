import math

import pytest

from portavox_models.decoding.words import group_words
from portavox_models.vocabulary import Vocabulary


def words_of(tokens, subwords=True):
    """Token i lasts from second i to i + 1, and has the log-probability -i."""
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
