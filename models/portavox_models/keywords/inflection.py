"""Keeps the ending that was spoken when a keyword is written: "Fitbits", "Kowalskiego", "Tesli".

English has few endings, so they are listed. In other languages any short tail of a word may be one.
All words here are case-folded, and a `key` is the letters of a keyword's form.
"""

import re
from collections.abc import Iterator, Sequence

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein, Prefix

from portavox_models.keywords.keyword_list import Form, KeywordList
from portavox_models.text.frequencies import MIN_COMMON_FREQUENCY, frequency
from portavox_models.text.normalising import folded
from portavox_models.text.phonetics import VOWELS, sound_of

MAX_ENDING_LETTERS = 5
MIN_STEM_LETTERS = 3
MAX_STEM_CHANGE_LETTERS = 2  # an inflection may change the end of the stem, as in "Praha" and "Praze"
# A keyword this long and rare is taken to be the stem of any word that begins with it.
MIN_DISTINCT_LETTERS = 5
MIN_DISTINCT_SURPRISE_NATS = 13.0
MAX_EDIT_SHARE = 0.3  # a word looks like a keyword if at most this share of its letters differs
# A word this short counts as English only if it is common, because the list has many rare foreign ones.
MAX_SHORT_WORD_LETTERS = 6

# Each pattern matches an ending, and comes with the letters that end the stem without it.
_ENGLISH_ENDINGS = [
    (re.compile(pattern), stem_end)
    for pattern, stem_end in [
        ("('s|s|es|ed|ing)$", ""),
        ("(es|ed|ing)$", "e"),
        ("(ies|ied)$", "y"),
        ("an$", "a"),
    ]
]
_ENDINGS_IN_PLACE_OF = {"y": ("ies", "ied"), "e": ("ing",)}  # endings that replace a keyword's last letter
_SIBILANT_END = re.compile("([sxz]|[cs]h|[csz]e)$")


def is_english(words: Sequence[str], keywords: KeywordList) -> bool:
    """Return whether most of a text's words are English. A request need not name a language.

    Words that look like a keyword do not count, since a short command may hold little else.
    """
    english = [word for word in words if _is_english_word(word, keywords.languages)]
    others = [word for word in words if word not in english and not _looks_like_keyword(word, keywords)]
    if english or others:
        return len(english) > len(others)
    return keywords.languages == ("en",) and all(map(str.isascii, words))


def _is_english_word(word: str, languages: Sequence[str]) -> bool:
    share = frequency(word, ["en"])
    is_listed = share >= MIN_COMMON_FREQUENCY if len(word) <= MAX_SHORT_WORD_LETTERS else share > 0
    return is_listed and share >= frequency(word, languages)


def _looks_like_keyword(word: str, keywords: KeywordList) -> bool:
    nearest = process.extractOne(
        word, keywords.forms.keys(), scorer=Levenshtein.normalized_distance, score_cutoff=MAX_EDIT_SHARE
    )
    return nearest is not None


def takes_ending(form: Form, key: str, ending: str, is_english: bool) -> bool:
    """Return whether `key + ending` is clearly the keyword, as "fitbits" is, but not "does" for "Doe"."""
    if ending in ("", "'s"):
        return True
    if is_english and ending == _english_plural(key):
        return not form.keeps_case and frequency(key + ending, ["en"]) < MIN_COMMON_FREQUENCY
    is_distinct = len(key) >= MIN_DISTINCT_LETTERS and form.surprise >= MIN_DISTINCT_SURPRISE_NATS
    return is_distinct and key == folded(form.written) and not is_english


def inflect(form: Form, key: str, words: Sequence[str], is_english: bool) -> tuple[Form, str] | None:
    """Return the stem and the ending to write for the recognized `words`, which sound like a keyword.

    Return None if they must stay, since they are the keyword already, in another inflection.
    """
    recognized = "".join(words)
    if recognized.replace("'", "") == key.replace("'", ""):
        return form, ""
    if len(words) == 1 and _is_other_inflection(recognized, key, is_english):
        return None

    def edits(stem: str, ending: str) -> float:
        """Count the stem's edits. An English plural wins a tie, since an s is seldom hallucinated."""
        preference = 0.5 if is_english and ending in ("s", "'s") else 0
        return Levenshtein.distance(stem, recognized.removesuffix(ending)) - preference

    splits = _english_splits(form, key) if is_english else _other_splits(form, key, words[-1])
    possible = [(stem, ending) for stem, ending in splits if words[-1][1:].endswith(ending)]
    stem, ending = min([(key, ""), *possible], key=lambda split: edits(*split))
    if stem != key:  # the ending replaces the keyword's last letter
        form = form._replace(written=form.written[:-1])
    return form, ending


def _is_other_inflection(word: str, key: str, is_english: bool) -> bool:
    """Return whether a word is the keyword with a different ending, as opposed to a misspelling of it."""
    if key in word and len(word) > len(key) + 1:  # a long ending, a compound, or "d'Ozempic"
        return True
    if is_english:
        return bool(_english_stems(word) & _english_stems(key))
    shared = Prefix.similarity(word, key)
    if shared < max(MIN_STEM_LETTERS, len(key) - MAX_STEM_CHANGE_LETTERS):
        return False
    # An ending has a vowel (class "a"). A word that differs only in consonants is misspelled: "Ozempik".
    return shared in (len(word), len(key)) or "a" in sound_of([word[shared:]]).classes


def _english_stems(word: str) -> set[str]:
    return {word, *(pattern.sub(stem_end, word) for pattern, stem_end in _ENGLISH_ENDINGS)}


def _english_plural(key: str) -> str:
    return "es" if _SIBILANT_END.search(key) and not key.endswith("e") else "s"


def _english_splits(form: Form, key: str) -> Iterator[tuple[str, str]]:
    """Yield the stem and the ending of each regular English inflection of a keyword."""
    if not key.endswith("'s"):
        yield key, "'s"
    if not _SIBILANT_END.search(key):
        yield key, "s"
    elif not key.endswith("e"):
        yield key, "es"
    if key.endswith("e"):
        yield key, "d"
    else:
        yield from [(key, "ed"), (key, "ing")]
    if form.written.endswith(key[-1]):
        yield from ((key[:-1], ending) for ending in _ENDINGS_IN_PLACE_OF.get(key[-1], ()))


def _other_splits(form: Form, key: str, last_word: str) -> Iterator[tuple[str, str]]:
    """Yield each stem and ending: an ending follows the keyword, or takes the place of its last vowel."""
    endings = [last_word[-length:] for length in range(1, MAX_ENDING_LETTERS + 1)]
    yield from ((key, ending) for ending in endings)
    if key[-1] in VOWELS and form.written.endswith(key[-1]):
        yield from ((key[:-1], ending) for ending in endings if sound_of([ending]).classes.startswith("a"))
