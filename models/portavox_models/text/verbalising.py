"""Verbalisation: the ways in which numbers, symbols and abbreviations are read aloud."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import islice, product

from num2words import num2words

MAX_READINGS = 96  # of one phrase in one language
MAX_NUMBER_DIGITS = 15  # a longer number is read digit by digit
MAX_CACHED_PHRASES = 4096

# How each symbol is read, by language. Bars separate alternatives, and an empty one means silence.
_SYMBOLS = {
    "&": {"en": "and", "de": "und", "es": "y", "fr": "et", "it": "e", "nl": "en", "pl": "i", "pt": "e"},
    "%": {"en": "percent", "de": "Prozent", "es": "por ciento", "fr": "pour cent", "it": "per cento"}
    | {"nl": "procent", "pl": "procent", "pt": "por cento", "ru": "процентов|процента|процент"},
    "$": {"en": "dollars|dollar"},
    "€": {"en": "euros|euro"},
    "£": {"en": "pounds|pound"},
    "°": {"en": "degrees|degree", "de": "Grad", "es": "grados", "fr": "degrés", "it": "gradi"},
    "+": {"en": "plus"},
    "=": {"en": "equals|is"},
    "×": {"en": "times|by"},
    "@": {"en": "at"},
    "§": {"en": "section|paragraph"},
    "#": {"en": "|number|hash|hashtag"},
    "/": {"en": "|slash|per|over"},
}
_ABBREVIATIONS = {
    "mr": "mister",
    "mrs": "missus",
    "dr": "doctor",
    "prof": "professor",
    "st": "saint|street",
    "vs": "versus",
    "etc": "et cetera",
    "ok": "okay",
}
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = {"x" * (number // 10) + _ROMAN_UNITS[number % 10]: number for number in range(2, 40)}
_SPOKEN_SYMBOLS = re.escape(
    "".join(symbol for symbol, read in _SYMBOLS.items() if not read["en"].startswith("|"))
)
# One part of a phrase: a number with its sign, currency and suffix; a symbol; or a word.
_PART = re.compile(
    r"(?P<minus>(?<!\S)[-−])?(?P<currency>[$€£] ?)?(?P<number>\d+(?:[.,:]\d+)*)"
    r"(?:(?P<suffix>st|nd|rd|th|'?s)\b)?(?P<scale> (?:thousand|[mb]illion|trillion)\b)?"
    rf"|(?P<symbol>[{re.escape(''.join(_SYMBOLS))}])|[^\W\d_]+(?:'[^\W\d_]+)*"
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
# Characters that are not pronounced. A decimal point is.
_SILENT = re.compile(rf"(?!(?<=\d)[.,]\d)[^\w{_SPOKEN_SYMBOLS}]|_|ʼ")


def letters(text: str) -> str:
    """Return a text without case, spaces or punctuation. A number keeps its decimal point."""
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), _simplified(text))
    return _SILENT.sub("", text).replace(",", ".")


@lru_cache(MAX_CACHED_PHRASES)
def readings(phrase: str, language: str = "en", limit: int = MAX_READINGS) -> tuple[str, ...]:
    """Return the ways to say a phrase, the usual one first, in lower case and without punctuation."""
    choices = [dict.fromkeys(_read_part(part, language)) for part in _PART.finditer(_simplified(phrase))]
    return tuple(" ".join(" ".join(words).split()) for words in islice(product(*choices), limit))


def number_in_words(number: int | Decimal, language: str, kind: str = "cardinal") -> str | None:
    """Spell out a cardinal, an ordinal or a year. Return None if num2words lacks the language or the form."""
    try:
        return str(num2words(number, lang=language, to=kind))
    except Exception:  # each of its languages raises a different error
        return None


def depends_on_language(text: str) -> bool:
    """Return whether a text has digits or symbols, which each language reads differently."""
    return any(character.isdigit() or character in _SYMBOLS for character in text)


def _simplified(text: str) -> str:
    """Return a text in lower case, with one kind of apostrophe and no invisible characters."""
    if text.isascii():
        return text.lower().replace("`", "'")
    # Remove symbols such as ™ first, because NFKC would turn them into letters.
    text = "".join(" " if unicodedata.category(mark) == "So" and mark != "°" else mark for mark in text)
    text = "".join(mark for mark in unicodedata.normalize("NFKC", text) if unicodedata.category(mark) != "Cf")
    return re.sub("[‘’ʼ`]", "'", text.lower().replace("ς", "σ").replace("ß", "ss"))


def _read_part(part: re.Match[str], language: str) -> Iterator[str]:
    """Yield the readings of one match of `_PART`."""
    if part["symbol"]:
        yield from _read_symbol(part["symbol"], language)
    elif part["number"]:
        for amount in _read_amount(part, language):
            if part["minus"]:
                yield f"minus {amount}"
                yield f"negative {amount}"
            yield amount
    else:
        yield part[0]
        if part[0] in _ABBREVIATIONS:
            yield from _ABBREVIATIONS[part[0]].split("|")
        if number := _ROMAN.get(part[0]):
            ordinal = _in_words(number, language, "ordinal")
            yield from (_in_words(number, language), ordinal, f"the {ordinal}")


def _read_symbol(symbol: str, language: str) -> list[str]:
    return _SYMBOLS[symbol].get(language, _SYMBOLS[symbol]["en"]).lower().split("|")


def _read_amount(part: re.Match[str], language: str) -> Iterator[str]:
    """Yield the readings of a number with its currency, suffix and scale, as in "$5 million" or "21st"."""
    digits, suffix = part["number"], part["suffix"]
    units = _read_symbol(part["currency"].strip(), language) if part["currency"] else [""]
    price = re.fullmatch(r"([\d,]{1,15})\.(\d\d)", digits)
    if price and part["currency"] and not part["scale"]:
        whole, cents = (_in_words(int(group.replace(",", "")), language) for group in price.groups())
        for unit in units:
            if price[2] == "00":
                yield f"{whole} {unit}"
            yield from (f"{whole} {unit} and {cents} cents", f"{whole} {unit} {cents}", f"{whole} {cents}")
            yield f"{whole} {unit} {cents} cents"
            if price[1] == "0":
                yield f"{cents} cents"
    if suffix in ("st", "nd", "rd", "th") and digits.isdecimal() and len(digits) <= MAX_NUMBER_DIGITS:
        yield _in_words(int(digits), language, "ordinal")
        return
    for number, unit in product(_read_number(digits, language), units):
        plural = re.sub("y$", "ie", number) + "s"
        yield f"{plural if suffix else number}{part['scale'] or ''} {unit}"


def _read_number(digits: str, language: str) -> Iterator[str]:
    """Yield the readings of digits that may be separated by points, commas or colons."""
    decimal_mark, thousands_mark = (".", ",") if language == "en" else (",", ".")
    if re.fullmatch(rf"[1-9]\d{{0,2}}(\{thousands_mark}\d{{3}})+(\{decimal_mark}\d+)?", digits):
        digits = digits.replace(thousands_mark, "")
    groups = re.split("[.,:]", digits)
    if len(groups) == 1:
        yield from _read_integer(digits, language)
        return
    if len(groups) == 2 and ":" not in digits and len(digits) <= MAX_NUMBER_DIGITS:
        yield _in_words(Decimal(".".join(groups)), language)
        for whole, fraction in product(*(_read_integer(group, language) for group in groups)):
            yield f"{whole} point {fraction}"
            if groups[0] == "0":
                yield f"point {fraction}"
    if groups[1:] == ["00"]:
        yield from (hour + rest for hour in _read_integer(groups[0], language) for rest in (" o'clock", ""))
    if len(groups) > 2 or len(groups[1]) > 1 or ":" in digits or len(digits) > MAX_NUMBER_DIGITS:
        # It may be a time, a date or a version.
        group_by_group = product(*(_read_integer(group, language) for group in groups))
        yield from map(" ".join, islice(group_by_group, MAX_READINGS))


def _read_integer(digits: str, language: str) -> list[str]:
    """Return the readings of an integer: as a cardinal, an ordinal or a year, and digit by digit."""
    one_by_one = " ".join(_in_words(int(digit), language) for digit in digits)
    found = [one_by_one, one_by_one.replace("zero", "oh")]
    if len(digits) <= MAX_NUMBER_DIGITS:
        number = int(digits)
        usual = [_in_words(number, language), _in_words(number, language, "ordinal")]
        if 100 < number < 10_000:
            is_usually_a_year = 1100 <= number < 2000
            usual.insert(0 if is_usually_a_year else 1, _in_words(number, language, "year"))
        if language == "en" and 2000 < number < 2010:
            usual.append(f"twenty oh {_in_words(number % 10, language)}")
        usual += [words.replace(" and ", " ") for words in usual]
        usual += [re.sub(r"^one (?=hundred|thousand|.illion)", "a ", words) for words in usual]
        found = found + usual if digits.startswith("0") else usual + found
    return list(dict.fromkeys(found))


@lru_cache(MAX_CACHED_PHRASES, typed=True)
def _in_words(number: int | Decimal, language: str, kind: str = "cardinal") -> str:
    """Spell out a number in lower case and without punctuation. It stays in digits if that fails."""
    words = number_in_words(number, language, kind)
    return str(number) if words is None else " ".join(re.findall(r"[\w']+", words.lower()))
