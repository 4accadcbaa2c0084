"""A model writes `<unk>` for every character that its vocabulary lacks. The neighbours often tell which."""

import re
from collections.abc import Set

UNKNOWN = "⁇"  # as SentencePiece shows it

_SMALL, _CAPITAL = "[а-яёіїєґ]", "[А-ЯЁІЇЄҐ]"
_CYRILLIC, _GREEK = "[\u0400-\u04ff]", "[\u0386-\u03ce]"

# In order, since a rule sees what those before it wrote.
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
    """Replace each UNKNOWN whose context names a character outside `alphabet`. The length stays."""
    if UNKNOWN in text:
        for character, rule in _RULES.items():
            if character not in alphabet:
                text = rule.sub(character, text)
    return text
