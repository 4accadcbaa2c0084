"""Restoring Greek's final ς and Romanian's ș and ț from the real word lists."""

import pytest

from portavox.pipeline.language.dropped_letters import RULES, apply_rule
from portavox_models.results import Token, Word

GREEK, ROMANIAN = RULES


def words_of(text):
    """Each word has two tokens, so that a letter can go missing inside one or between them."""
    return [
        Word(word, 0, 1, 1, (Token(1, f" {word[:3]}", 0, 0.5, 0), Token(2, word[3:], 0.5, 1, 0)))
        for word in text.split()
    ]


@pytest.mark.parametrize(
    ("rule", "written", "restored"),
    [
        (ROMANIAN, "Această situaie este gravă i oraul tace.", "Această situație este gravă și orașul tace."),
        (ROMANIAN, "I comisia a decis.", "Și comisia a decis."),
        (ROMANIAN, "Nu i se poate spune, i-am zis.", "Nu i se poate spune, i-am zis."),
        (GREEK, "Ο δρόμο είναι μικρό, όπω πάντα.", "Ο δρόμος είναι μικρό, όπως πάντα."),
        (GREEK, "Μα το σπίτι μα είναι εδώ.", "Μα το σπίτι μας είναι εδώ."),
        (GREEK, "Το σπίτι του είναι εδώ.", "Το σπίτι του είναι εδώ."),
    ],
)
def test_letters_come_back_only_where_the_word_is_settled(rule, written, restored):
    words = apply_rule(rule, words_of(written))
    assert " ".join(word.word for word in words) == restored
    assert "".join(token.text for word in words for token in word.tokens) == f" {restored}"


def test_a_keyword_and_an_acronym_stay_as_they_are():
    words = apply_rule(ROMANIAN, words_of("Tim i TIM"), keywords=frozenset({"tim"}))
    assert [word.word for word in words] == ["Tim", "și", "TIM"]
