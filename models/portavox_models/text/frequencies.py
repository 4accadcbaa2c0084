"""How common a word is, by wordfreq's lists of those that come once in a million words or more."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache

from portavox_models.keywords.keyword_list import WORD, folded

UNUSUAL = 1e-5  # of all words
UNUSUAL_NAME = 1e-4  # for a word whose capital is not its sentence's
LONGEST_WORD = 40  # characters
# In nats, for a word that is too rare to be listed. The most is also that of a phrase.
UNLISTED_SURPRISE, SURPRISE_PER_LETTER, MOST_SURPRISE = 11.5, 0.6, 16.0

_LISTS = {"hr": "sh", "no": "nb"}  # where wordfreq has another code
_TERM = re.compile(rf"(?:(?<!\S)\.)?{WORD.pattern}(?:[-./_]{WORD.pattern})*")


def frequency(word: str, languages: Iterable[str]) -> float:
    """The share of a folded word in the language where it is commonest, or 0."""
    return max((word_frequencies(language).get(word, 0.0) for language in languages), default=0.0)


def surprise(text: str, languages: Sequence[str]) -> float:
    """How unlikely its words are, in nats."""
    nats = 0.0
    for word in WORD.findall(folded(text)):
        share = frequency(word, languages)
        nats += -math.log(share) if share else UNLISTED_SURPRISE + SURPRISE_PER_LETTER * len(word)
    return min(nats, MOST_SURPRISE)


def unusual_words(prompt: str, languages: Sequence[str], other_languages: Sequence[str]) -> list[str]:
    """The names and jargon in a text, which is in one of these languages. The others are less likely."""
    found, everyday, end = [], _everyday(tuple(other_languages)), 0
    prompt = prompt.lower() if _is_prose_in_capitals(prompt, languages) else prompt
    for match in _TERM.finditer(prompt):
        term, before = re.sub("['’]s$", "", match[0]), prompt[end : match.start()]
        is_first, end = not end or bool(re.search(r"[.?!\n]", before)), match.end()
        parts = re.split("[-/]|(?<=^[cdjlmnst])'", folded(term))  # "well-known" and "l'eau" are usual
        share = min(max(frequency(part, languages), everyday.get(part, 0.0)) for part in parts)
        is_name = term[1:] != term[1:].lower() or (term[0].isupper() and not is_first)
        is_word = any(map(str.isalpha, term)) and 1 < len(term) <= LONGEST_WORD
        if is_word and share < (UNUSUAL_NAME if is_name else UNUSUAL):
            found.append(term.lower() if share and not is_name else term)  # the capital may be a sentence's
    return list(dict.fromkeys(found))


def _is_prose_in_capitals(text: str, languages: Sequence[str]) -> bool:
    """Its capitals mark no names, unlike those of a list of acronyms."""
    words = WORD.findall(folded(text)) if text.isupper() else []
    return 2 * sum(frequency(word, languages) >= UNUSUAL for word in words) > len(words)


@cache
def word_frequencies(language: str) -> dict[str, float]:
    """Return each listed word of a language with its share of all words."""
    return _read(language, 0)


@cache
def _everyday(languages: tuple[str, ...]) -> dict[str, float]:
    """Whole, the lists of 25 languages would take 100 MB."""
    shares: dict[str, float] = {}
    for language in languages:
        shares |= {word: max(share, shares.get(word, 0)) for word, share in _read(language, UNUSUAL).items()}
    return shares


def _read(language: str, least: float) -> dict[str, float]:
    import wordfreq  # a quarter of a second, which only keywords need

    path = wordfreq.available_languages("small").get(_LISTS.get(language, language))
    buckets = [
        (wordfreq.cB_to_freq(-rank), words)
        for rank, words in enumerate(wordfreq.read_cBpack(path) if path else ())
    ]
    return {word: share for share, words in buckets if share >= least for word in words}
