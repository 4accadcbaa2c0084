"""What a text says, whatever its style: its letters, and how its numbers and symbols are read aloud."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import islice, product

MOST_READINGS = 96  # of one phrase in one language
LONGEST_NUMBER = 15  # digits; a longer one is read digit by digit

# By language, with alternatives between bars. An empty one means that the symbol may be silent.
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
_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = {"x" * (number // 10) + _UNITS[number % 10]: number for number in range(2, 40)}
_SIGNS = re.escape("".join(symbol for symbol, read in _SYMBOLS.items() if not read["en"].startswith("|")))
_PART = re.compile(
    r"(?P<minus>(?<!\S)[-−])?(?P<currency>[$€£] ?)?(?P<number>\d+(?:[.,:]\d+)*)"
    r"(?:(?P<suffix>st|nd|rd|th|'?s)\b)?(?P<scale> (?:thousand|[mb]illion|trillion)\b)?"
    rf"|(?P<symbol>[{re.escape(''.join(_SYMBOLS))}])|[^\W\d_]+(?:'[^\W\d_]+)*"
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_SILENT = re.compile(rf"(?!(?<=\d)[.,]\d)[^\w{_SIGNS}]|_|ʼ")


def letters(text: str) -> str:
    """Without case, spaces or punctuation. A number keeps its decimal point."""
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), _plain(text))
    return _SILENT.sub("", text).replace(",", ".")


@lru_cache(1 << 12)
def readings(phrase: str, language: str = "en", most: int = MOST_READINGS) -> tuple[str, ...]:
    """The ways to say it in words, the usual one first, in lower case and without punctuation."""
    choices = [dict.fromkeys(_read(part, language)) for part in _PART.finditer(_plain(phrase))]
    return tuple(" ".join(" ".join(words).split()) for words in islice(product(*choices), most))


def number_in_words(number: int | Decimal, language: str, kind: str = "cardinal") -> str | None:
    """Spell out a cardinal, an ordinal or a year. Return None if num2words lacks the language or the form."""
    from num2words import num2words

    try:
        return str(num2words(number, lang=language, to=kind))
    except Exception:  # each of its languages raises a different error
        return None


def depends_on_language(text: str) -> bool:
    return any(character.isdigit() or character in _SYMBOLS for character in text)


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower().replace("`", "'")
    # Symbols such as ™ would turn into letters.
    text = "".join(" " if unicodedata.category(mark) == "So" and mark != "°" else mark for mark in text)
    text = "".join(mark for mark in unicodedata.normalize("NFKC", text) if unicodedata.category(mark) != "Cf")
    return re.sub("[‘’ʼ`]", "'", text.lower().replace("ς", "σ").replace("ß", "ss"))


def _read(part: re.Match[str], language: str) -> Iterator[str]:
    if part["symbol"]:
        yield from _symbol(part["symbol"], language)
    elif part["number"]:
        for amount in _amounts(part, language):
            yield from (f"minus {amount}", f"negative {amount}", amount) if part["minus"] else [amount]
    else:
        yield part[0]
        yield from _ABBREVIATIONS[part[0]].split("|") if part[0] in _ABBREVIATIONS else ()
        if number := _ROMAN.get(part[0]):
            ordinal = _words(number, language, "ordinal")
            yield from (_words(number, language), ordinal, f"the {ordinal}")


def _symbol(symbol: str, language: str) -> list[str]:
    return _SYMBOLS[symbol].get(language, _SYMBOLS[symbol]["en"]).lower().split("|")


def _amounts(part: re.Match[str], language: str) -> Iterator[str]:
    digits, suffix = part["number"], part["suffix"]
    units = _symbol(part["currency"].strip(), language) if part["currency"] else [""]
    if part["currency"] and (price := re.fullmatch(r"([\d,]{1,15})\.(\d\d)", digits)) and not part["scale"]:
        whole, cents = (_words(int(group.replace(",", "")), language) for group in price.groups())
        for unit in units:
            yield from [f"{whole} {unit}"] if price[2] == "00" else []
            yield from (f"{whole} {unit} and {cents} cents", f"{whole} {unit} {cents}", f"{whole} {cents}")
            yield from (f"{whole} {unit} {cents} cents", f"{cents} cents")[: 2 if price[1] == "0" else 1]
    if suffix in ("st", "nd", "rd", "th") and digits.isdecimal() and len(digits) <= LONGEST_NUMBER:
        yield _words(int(digits), language, "ordinal")
        return
    for number, unit in product(_numbers(digits, language), units):
        plural = re.sub("y$", "ie", number) + "s"
        yield f"{plural if suffix else number}{part['scale'] or ''} {unit}"


def _numbers(digits: str, language: str) -> Iterator[str]:
    point, comma = (".", ",") if language == "en" else (",", ".")
    if re.fullmatch(rf"[1-9]\d{{0,2}}(\{comma}\d{{3}})+(\{point}\d+)?", digits):
        digits = digits.replace(comma, "")
    groups = re.split("[.,:]", digits)
    if len(groups) == 1:
        yield from _integers(digits, language)
        return
    if len(groups) == 2 and ":" not in digits and len(digits) <= LONGEST_NUMBER:
        yield _words(Decimal(".".join(groups)), language)
        for whole, fraction in product(*(_integers(group, language) for group in groups)):
            yield from [f"{whole} point {fraction}"] + [f"point {fraction}"] * (groups[0] == "0")
    if groups[1:] == ["00"]:
        yield from (hour + rest for hour in _integers(groups[0], language) for rest in (" o'clock", ""))
    if len(groups) > 2 or len(groups[1]) > 1 or ":" in digits or len(digits) > LONGEST_NUMBER:
        in_turn = product(*(_integers(group, language) for group in groups))  # a time, a date or a version
        yield from map(" ".join, islice(in_turn, MOST_READINGS))


def _integers(digits: str, language: str) -> list[str]:
    one_by_one = " ".join(_words(int(digit), language) for digit in digits)
    found = [one_by_one, one_by_one.replace("zero", "oh")]
    if len(digits) <= LONGEST_NUMBER:
        number = int(digits)
        usual = [_words(number, language), _words(number, language, "ordinal")]
        if 100 < number < 10_000:
            usual.insert(0 if 1100 <= number < 2000 else 1, _words(number, language, "year"))
        if language == "en" and 2000 < number < 2010:
            usual.append(f"twenty oh {_words(number % 10, language)}")
        usual += [words.replace(" and ", " ") for words in usual]
        usual += [re.sub(r"^one (?=hundred|thousand|.illion)", "a ", words) for words in usual]
        found = found + usual if digits.startswith("0") else usual + found
    return list(dict.fromkeys(found))


@lru_cache(1 << 12, typed=True)
def _words(number: int | Decimal, language: str, kind: str = "cardinal") -> str:
    words = number_in_words(number, language, kind)
    return str(number) if words is None else " ".join(re.findall(r"[\w']+", words.lower()))
