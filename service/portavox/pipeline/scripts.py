"""Tell which scripts, such as Latin or Cyrillic, a text is written in."""

import unicodedata

# How Unicode's names begin for letters of no one script: the modifier apostrophe, and the ordinal indicators.
_NOT_SCRIPTS = {"MODIFIER", "MASCULINE", "FEMININE"}


def script_of(text: str) -> str:
    """Return the Unicode name of the first letter's script, such as LATIN, or "" if there is no letter."""
    return next((unicodedata.name(letter).split()[0] for letter in text if letter.isalpha()), "")


def scripts_of(text: str) -> set[str]:
    """Return the names of the scripts of all the letters."""
    return {script_of(letter) for letter in set(text) if letter.isalpha()} - _NOT_SCRIPTS
