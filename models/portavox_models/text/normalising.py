"""Text normalisation: rewrites typed text in the characters that a model can spell."""

import re
import unicodedata
from collections.abc import Sequence, Set

from portavox_models.errors import InputError
from portavox_models.text import verbalising
from portavox_models.text.vocabulary import Vocabulary

# A character of a word. Besides letters and digits, these are the symbols that are read aloud, the sign for
# an unknown token, combining accents, and the surrogates that stand for byte-fallback tokens.
LETTER = r"(?:[^\W_]|[&+#%@⁇\u0300-\u036f\udc80-\udcff])"
WORD = re.compile(rf"{LETTER}+(?:['’]{LETTER}+)*")

# Simpler spellings of characters that Unicode does not decompose.
_SIMPLER = {
    **dict.fromkeys("‘’‚‛ʼʻ`´′", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑", "-"),
    "ß": "ss",
    "æ": "ae",
    "œ": "oe",
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "ð": "d",
    "þ": "th",
    "ı": "i",
    "ς": "σ",
}
_SPOKEN_MARKS = "#%&@§‰"  # Unicode calls these punctuation, but each stands for a word
_GAP = "\0"  # stands where a punctuation mark was dropped, because it still separates words
_ACCENT = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_SINGLE_QUOTES = re.compile(r"(?<![\w'])['‘](?=\w)((?:[^'‘’]|(?<=\w)['’](?=\w))+)(?<=\S)['’](?!\w)")
MAX_NAMED_CHARACTERS = 20  # in the error for a text that cannot be spelled


def normalize(vocabulary: Vocabulary, text: str) -> str:
    """Keep what the model can spell, and simplify case, accents and punctuation where it cannot.

    Raises InputError for characters that have no substitute: digits, symbols and other scripts.
    """
    # Quotation marks must not turn into apostrophes, which are part of a word's spelling.
    text = _SINGLE_QUOTES.sub(r'"\1"', unicodedata.normalize("NFC", text))
    spellings = {character: _spell(character, vocabulary.alphabet) for character in dict.fromkeys(text)}
    if unspellable := [character for character, spelling in spellings.items() if spelling is None]:
        raise InputError(_unspellable_message(unspellable))
    spelled = "".join(spellings[character] or "" for character in text)
    words = re.sub(rf"{_GAP}(?=\w)", " ", spelled).replace(_GAP, "").split()
    separator = " " if " " in vocabulary.alphabet else ""
    return separator.join(words)


def normalize_spoken(
    vocabulary: Vocabulary, word: str, languages: Sequence[str] = (), in_digits: bool = False
) -> str:
    """Return a word in lower case, without punctuation, and with its numbers and symbols spelled out.

    With `in_digits`, numbers stay in digits if the model can spell them.
    """
    if in_digits and any(map(str.isdigit, word)):
        digits = verbalising.letters(word)
        if set(digits) <= vocabulary.alphabet:
            return digits
    language = languages[0] if languages and "en" not in languages else "en"
    return normalize(vocabulary, verbalising.readings(word, language)[0])


def folded(text: str) -> str:
    """Fold case and apostrophes, so that two spellings of a word compare equal."""
    return text.casefold().replace("’", "'")


def without_accents(text: str) -> str:
    return text if text.isascii() else _ACCENT.sub("", unicodedata.normalize("NFD", text))


def _spell(character: str, alphabet: Set[str]) -> str | None:
    """Return the closest spelling of a character in `alphabet`, or None if there is none."""
    if character.isspace():
        return " "
    if character in alphabet and character != _GAP:
        return character
    category = unicodedata.category(character)
    lower = character.lower()
    for other_case in (lower, character.upper()):  # a dotless i must not become I, and so i
        if other_case in alphabet and other_case != character and other_case.lower() == lower:
            return other_case
    if lower in _SIMPLER:
        simpler = _SIMPLER[lower] if character == lower else _SIMPLER[lower].capitalize()
    else:
        simpler = unicodedata.normalize("NFD" if category == "So" else "NFKD", character)  # ™ is not "tm"
    if simpler != character:
        parts = [_spell(part, alphabet) for part in simpler]
        return None if None in parts else "".join(part or "" for part in parts)
    if character == "'" or category == "Cf" or _ACCENT.match(character):
        return ""
    return _GAP if category.startswith("P") and character not in _SPOKEN_MARKS else None


def _unspellable_message(characters: list[str]) -> str:
    names = ", ".join(map(repr, characters[:MAX_NAMED_CHARACTERS]))
    if len(characters) > MAX_NAMED_CHARACTERS:
        names += f" and {len(characters) - MAX_NAMED_CHARACTERS} more characters"
    message = f"The model cannot spell {names}."
    if not all(character.isalpha() for character in characters):
        message += " Write numbers and symbols as they are spoken."
    return message
