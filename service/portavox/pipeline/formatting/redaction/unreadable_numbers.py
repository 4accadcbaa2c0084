"""Notices numbers that are said in a language in which redaction cannot read them."""

import re
import tomllib
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from portavox.pipeline.formatting.redaction.terms import MIN_COMPOUND_LETTERS, number_languages
from portavox.pipeline.formatting.rewriting import MAX_CACHED_WORDS, split_punctuation
from portavox_models.results import Word

# Number words in a row. A short one alone may be an ordinary word of another language, as "du" and "hat"
# are, and a speaker may stammer it.
MIN_DIFFERENT_WORDS = 2
MIN_REPEATED_WORDS = 4
MAX_COMPOUND_PARTS = 4

_LISTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_NUMBER_WORDS = {language: frozenset(listed.split()) for language, listed in _LISTS["words"].items()}
_COMPOUNDS = {
    language: re.compile(f"(?:(?:{'|'.join(_NUMBER_WORDS[language])})(?:{joint})?){{2,{MAX_COMPOUND_PARTS}}}")
    for language, joint in _LISTS["compounds"].items()
}


def unreadable_language_of_numbers(words: Sequence[Word]) -> str | None:
    """Return the language of the first numbers in a row that no readable language accounts for."""
    keys = [split_punctuation(word.word).key for word in words]
    for language in sorted({language for key in keys for language in unreadable_languages(key)}):
        marked = [(key, language in unreadable_languages(key)) for key in keys]
        for is_number, run in groupby(marked, lambda each: each[1]):
            row = [key for key, _ in run]
            if (
                is_number
                and _is_unmistakable(row)
                and not frozenset.intersection(*map(number_languages, row))
            ):
                return language
    return None


def _is_unmistakable(row: Sequence[str]) -> bool:
    is_long = len(row) >= MIN_REPEATED_WORDS or len(row[0]) >= MIN_COMPOUND_LETTERS
    return is_long or len(set(row)) >= MIN_DIFFERENT_WORDS


@lru_cache(MAX_CACHED_WORDS)
def unreadable_languages(key: str) -> frozenset[str]:
    """Return the languages that redaction cannot read in which a word stands for digits."""
    simple = {language for language, listed in _NUMBER_WORDS.items() if key in listed}
    return frozenset(
        simple | {language for language, pattern in _COMPOUNDS.items() if pattern.fullmatch(key)}
    )
