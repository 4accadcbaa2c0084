"""Tell which scripts, such as Latin or Cyrillic, a text is written in."""

import unicodedata
from functools import cache

from babel import Locale
from babel.core import get_global

# How Unicode's names begin for letters of no one script: the modifier apostrophe, and the ordinal indicators.
_NOT_SCRIPTS = {"MODIFIER", "MASCULINE", "FEMININE"}
# The scripts whose letters are not named after the script's English name, by ISO 15924 code.
_LETTER_NAMES = {
    "Beng": {"BENGALI"},
    "Hans": {"CJK", "IDEOGRAPHIC"},
    "Hant": {"CJK", "IDEOGRAPHIC"},
    "Jpan": {"CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA"},
    "Kore": {"CJK", "HANGUL"},
    "Orya": {"ORIYA"},
}


def script_of(text: str) -> str:
    """Return the Unicode name of the first letter's script, such as LATIN, or "" if there is no letter."""
    return next((unicodedata.name(letter).split()[0] for letter in text if letter.isalpha()), "")


def scripts_of(text: str) -> set[str]:
    """Return the names of the scripts of all the letters."""
    return {script_of(letter) for letter in set(text) if letter.isalpha()} - _NOT_SCRIPTS


@cache
def scripts_of_languages(*languages: str) -> frozenset[str]:
    """Return the names of the scripts in which these languages are usually written, by Unicode's tables."""
    names: set[str] = set()
    for language in languages:
        code = get_global("likely_subtags").get(language, "und_Latn").split("_")[1]
        names |= _LETTER_NAMES.get(code) or {Locale("en").scripts[code].upper()}
    return frozenset(names)
