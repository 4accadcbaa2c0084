"""Text as people type it, rewritten in the characters that a model can spell."""

import re
import unicodedata
from collections.abc import Sequence, Set

from portavox_models.errors import InputError
from portavox_models.text import verbalising as spoken
from portavox_models.text.vocabulary import Vocabulary

# A character of a word. Besides letters and digits, these are the symbols that are read aloud, the sign for
# an unknown token, combining accents, and the surrogates that stand for byte-fallback tokens.
LETTER = r"(?:[^\W_]|[&+#%@⁇\u0300-\u036f\udc80-\udcff])"
WORD = re.compile(rf"{LETTER}+(?:['’]{LETTER}+)*")

# What Unicode's own decompositions leave out.
_PLAIN = {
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
_SPOKEN = "#%&@§‰"  # punctuation to Unicode, but dropping one would drop a word
_GAP = "\0"  # where a mark was dropped: it still separates words
_ACCENT = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_SINGLE_QUOTES = re.compile(r"(?<![\w'])['‘](?=\w)((?:[^'‘’]|(?<=\w)['’](?=\w))+)(?<=\S)['’](?!\w)")
_NAMED_AT_MOST = 20


def normalize(vocabulary: Vocabulary, text: str) -> str:
    """Keep what the model can spell, and simplify case, accents and punctuation where it cannot.

    Raises InputError for what has no such stand-in: digits, symbols and other scripts.
    """
    # Quotation marks must not turn into apostrophes, which are a part of a word's spelling.
    text = _SINGLE_QUOTES.sub(r'"\1"', unicodedata.normalize("NFC", text))
    spellings = {character: _spell(character, vocabulary.alphabet) for character in dict.fromkeys(text)}
    if strange := [character for character, spelling in spellings.items() if spelling is None]:
        raise InputError(_complaint(strange))
    spelled = "".join(spellings[character] or "" for character in text)
    words = re.sub(rf"{_GAP}(?=\w)", " ", spelled).replace(_GAP, "").split()
    return (" " if " " in vocabulary.alphabet else "").join(words)


def normalize_spoken(
    vocabulary: Vocabulary, word: str, languages: Sequence[str] = (), in_digits: bool = False
) -> str:
    """A word as it is said: in lower case, without punctuation, and with its numbers and symbols read out."""
    if (
        in_digits
        and any(map(str.isdigit, word))
        and set(digits := spoken.letters(word)) <= vocabulary.alphabet
    ):
        return digits
    language = languages[0] if languages and "en" not in languages else "en"
    return normalize(vocabulary, spoken.readings(word, language)[0])


def folded(text: str) -> str:
    """Fold case and apostrophes, so that two spellings of a word compare equal."""
    return text.casefold().replace("’", "'")


def without_accents(text: str) -> str:
    return text if text.isascii() else _ACCENT.sub("", unicodedata.normalize("NFD", text))


def _spell(character: str, alphabet: Set[str]) -> str | None:
    if character.isspace():
        return " "
    if character in alphabet and character != _GAP:
        return character
    category = unicodedata.category(character)
    lower = character.lower()
    for other_case in (lower, character.upper()):  # the capital of a dotless i is another letter's
        if other_case in alphabet and other_case != character and other_case.lower() == lower:
            return other_case
    if lower in _PLAIN:
        simpler = _PLAIN[lower] if character == lower else _PLAIN[lower].capitalize()
    else:
        simpler = unicodedata.normalize("NFD" if category == "So" else "NFKD", character)  # ™ is not "tm"
    if simpler != character:
        parts = [_spell(part, alphabet) for part in simpler]
        return None if None in parts else "".join(part or "" for part in parts)
    if character == "'" or category == "Cf" or _ACCENT.match(character):
        return ""
    return _GAP if category.startswith("P") and character not in _SPOKEN else None


def _complaint(characters: list[str]) -> str:
    names = ", ".join(map(repr, characters[:_NAMED_AT_MOST]))
    if len(characters) > _NAMED_AT_MOST:
        names += f" and {len(characters) - _NAMED_AT_MOST} more characters"
    in_words = any(not character.isalpha() for character in characters)
    return f"The model cannot spell {names}." + " Write numbers and symbols as they are spoken." * in_words
