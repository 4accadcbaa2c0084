"""What each of a model's languages looks like: how often it uses each token, and its commonest words.

Both are derived from wordfreq once, and cached. Its data is CC BY-SA, so neither is shipped.
"""

import hashlib
import logging
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib import metadata
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from portavox_models.cache import cache_folder
from portavox_models.results import Bias, Word
from portavox_models.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

FORMAT = 1  # of the cache
COMMON_WORDS = 20_000  # of each language
RAREST = 1e-7  # the share of a token that none of those words has
MOST_PENALTY = 6.0  # nats
OTHER_SCRIPT = 100.0  # nats, which no token survives
TIE = 1.0  # nats between two languages
ENGLISH_SHARE = 0.5  # of what a model expects when it is unsure of the language

SCRIPTS = {"bg": "CYRILLIC", "el": "GREEK", "ru": "CYRILLIC", "uk": "CYRILLIC"}  # the others are Latin
_LISTED_AS = {"hr": "sh"}

Languages = tuple[str, ...]
Tables = dict[str, NDArray[Any]]


class Lexicon:
    """A language that wordfreq lacks, as it does Estonian and Maltese, is known by its script alone."""

    def __init__(self, vocabulary: Vocabulary, languages: Languages) -> None:
        self._scripts = np.array([_script(piece) for piece in vocabulary.pieces])
        self._has_letters = self._scripts != ""
        tables = _tables(vocabulary, languages)
        self.listed = tuple(language for language in languages if language in tables)
        self._words = {language: tables[f"{language} words"] for language in self.listed}
        self._shares = np.reshape([tables[code] for code in self.listed], (len(self.listed), len(vocabulary)))
        self._scores = np.ascontiguousarray((np.log(self._shares) * self._has_letters).T)
        self.bias = lru_cache(maxsize=64)(self._bias)

    def lists(self, languages: Languages) -> bool:
        return all(language in self._words for language in languages)

    def scores(self, words: Sequence[Word]) -> dict[str, float]:
        """The log-likelihood of their tokens in each listed language."""
        return dict(zip(self.listed, self._scores[_ids(words)].sum(0).tolist(), strict=True))

    def guess(self, words: Sequence[Word]) -> Languages:
        """The listed language that fits them best, if any is listed."""
        return (self.listed[self._scores[_ids(words)].sum(0).argmax()],) if self.listed else ()

    def fits(self, words: Sequence[Word], languages: Languages, slack: float = 0) -> bool:
        """Whether they are in the right script, and no other language is likelier by over `slack` nats."""
        if self.is_in_other_script(words, languages):
            return False
        if not self.lists(languages):
            return True
        scores = self.scores(words)
        if max(scores.values()) - max(scores[language] for language in languages) <= max(slack, TIE):
            return True
        # Fillers and spelled letters have foreign tokens. Other lists prove nothing: they hold English too.
        return "en" in languages and all(self.knows(word, "en") for word in words)

    def penalty(self, word: Word, languages: Languages) -> float:
        """What the bias holds against it, in nats."""
        bias = self.bias(languages)
        return -sum(float(bias[token.id]) for token in word.tokens if self._has_letters[token.id])

    def knows(self, word: Word, language: str) -> bool:
        """Whether it is a common word, or is made of them, as l'objet and a-t-on are."""
        if (known := self._words.get(language)) is None:
            return False

        def has(text: str) -> bool:
            place = known.searchsorted(key := np.uint32(_key(text)))
            return bool(place < len(known) and known[place] == key)

        parts = re.findall(r"[^\W\d]+", word.word.casefold())
        return bool(parts) and (has("'".join(parts)) or all(map(has, parts)))

    def count_known(self, words: Sequence[Word], language: str) -> int:
        return sum(self.knows(word, language) for word in words)

    def is_in_other_script(self, words: Sequence[Word], languages: Languages) -> bool:
        """Every language writes some names in Latin letters, so those count only where they are the most."""
        scripts = [script for script in self._scripts[_ids(words)].tolist() if script]
        own = {SCRIPTS.get(language, "LATIN") for language in languages}
        others = [script for script in scripts if script not in own]
        return 2 * len(others) > len(scripts) or any(script != "LATIN" for script in others)

    def _bias(self, languages: Languages) -> Bias:
        """Against each token that is rarer in these languages than the model expects. Marks take no part."""
        bias = np.zeros(len(self._scripts), np.float32)
        if self.lists(languages):
            shares = dict(zip(self.listed, self._shares, strict=True))
            mean = self._shares.mean(0)
            expected = ENGLISH_SHARE * shares.get("en", mean) + (1 - ENGLISH_SHARE) * mean
            own = np.max([shares[language] for language in languages], 0)
            bias[:] = np.log(own / expected).clip(-MOST_PENALTY, 0)
        scripts = [SCRIPTS.get(language, "LATIN") for language in languages]
        bias[~np.isin(self._scripts, scripts)] = -OTHER_SCRIPT
        bias[~self._has_letters] = -np.inf
        return bias


def scripts_of(text: str) -> set[str]:
    """Return the Unicode names of the scripts that its letters are in, such as LATIN and CYRILLIC."""
    return {_script(letter) for letter in set(text) if letter.isalpha()}


def _ids(words: Sequence[Word]) -> list[int]:
    return [token.id for word in words for token in word.tokens]


def _key(word: str) -> int:
    return zlib.crc32(word.encode())


def _script(piece: str) -> str:
    return next((unicodedata.name(letter).split()[0] for letter in piece if letter.isalpha()), "")


def _tables(vocabulary: Vocabulary, languages: Languages) -> Tables:
    try:
        source = metadata.version("wordfreq")
    except metadata.PackageNotFoundError:  # as in the device kit
        log.warning("wordfreq is not installed, so a language steers only the script.")
        return {}
    digest = hashlib.sha256(ascii((source, languages, vocabulary.pieces)).encode()).hexdigest()
    path = cache_folder() / f"lexicons-v{FORMAT}" / f"{digest[:32]}.npz"
    try:
        with path.open("rb") as file, np.load(file) as saved:
            return dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        tables = dict(_derive(vocabulary, languages))
    partial = path.with_name(f"{uuid4().hex}.npz")  # processes share the folder
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(partial, allow_pickle=False, **tables)
        partial.replace(path)
    except OSError as error:
        log.info("The lexicon will be derived again next time, as it cannot be cached: %s", error)
    return tables


def _derive(vocabulary: Vocabulary, languages: Languages) -> Iterator[tuple[str, NDArray[Any]]]:
    import wordfreq

    files = wordfreq.available_languages("small")
    for language in languages:
        if not (file := files.get(_LISTED_AS.get(language, language))):
            continue
        counts, common = np.full(len(vocabulary), RAREST), list[str]()
        for centibels, words in enumerate(wordfreq.read_cBpack(file)):
            if len(common) >= COMMON_WORDS:
                break
            common += words
            for share, spellings in _spellings(words, language):
                ids = vocabulary.encode(" ".join(filter(vocabulary.alphabet.issuperset, spellings)))
                np.add.at(counts, ids, share * 10 ** (-centibels / 100))
        yield language, (counts / counts.sum()).astype(np.float32)
        yield f"{language} words", np.sort(np.fromiter(map(_key, common), np.uint32))


def _spellings(words: list[str], language: str) -> Iterator[tuple[float, list[str]]]:
    """wordfreq folds case and splits off elisions. The ways in which they are written, with rough shares."""
    if language == "el":
        words = [re.sub("σ$", "ς", word) for word in words]
    if language == "de":
        words = words + [word.replace("ss", "ß") for word in words if "ss" in word]
    if language == "ro":
        words = words + [word.translate(str.maketrans("șț", "şţ")) for word in words if {*word} & {*"șț"}]
    if language in ("fr", "it"):
        yield 0.25, [f"l'{word}" for word in words if word[0] in "aeiouhàâéèêîô"]
    yield 0.88, words
    yield 0.12, [word.capitalize() for word in words]
