"""Restores characters that a model wrote as `<unk>`, where their neighbours show what they were.

A model writes `<unk>` for every character that its vocabulary lacks.
"""

import re
from collections.abc import Set

UNKNOWN = "⁇"  # as SentencePiece shows it

_SMALL, _CAPITAL = "[а-яёіїєґ]", "[А-ЯЁІЇЄҐ]"
_CYRILLIC, _GREEK = "[\u0400-\u04ff]", "[\u0386-\u03ce]"

# Each character, with the context that implies it. The order matters: a rule sees what earlier ones wrote.
_CONTEXTS = {
    "’": rf"(?<={_CYRILLIC})⁇(?=[яюєїЯЮЄЇ])",  # the Ukrainian apostrophe
    "Ё": rf"(?:^|(?<=^ )|(?<=[.!?] ))⁇(?={_SMALL})"  # a sentence begins
    rf"|(?<={_CAPITAL})⁇(?={_CAPITAL})|(?<={_CAPITAL}{{2}})⁇(?!\w)",
    "ё": rf"(?<={_CYRILLIC})⁇|⁇(?={_SMALL})",
    "ς": rf"(?<={_GREEK})⁇(?!\w)",
    "°": r"(?:(?<=\d)|(?<=\d ))⁇(?=[CF]\b)",
    "&": r"(?<=[A-Z])⁇(?=[A-Z])",
}
_RULES = {character: re.compile(context) for character, context in _CONTEXTS.items()}


def restore(text: str, alphabet: Set[str]) -> str:
    """Replace each UNKNOWN whose context implies a character outside `alphabet`, keeping the length."""
    if UNKNOWN in text:
        for character, rule in _RULES.items():
            if character not in alphabet:
                text = rule.sub(character, text)
    return text
