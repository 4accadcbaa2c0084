"""Judge words against each of a model's languages, by its script, token frequencies and common words."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from portavox.pipeline.language.lexicon_tables import load_tables, word_key
from portavox.pipeline.scripts import script_of, scripts_of_languages
from portavox_models.results import Bias, Word
from portavox_models.text.vocabulary import Vocabulary

MAX_TOKEN_PENALTY_NATS = 6.0
OTHER_SCRIPT_PENALTY_NATS = 100.0  # so large that no such token is chosen
TIE_NATS = 1.0  # two languages whose scores are this close fit equally well
ENGLISH_PRIOR_SHARE = 0.5  # of the tokens that a model expects when it is unsure of the language

Languages = tuple[str, ...]  # ISO 639-1 codes


class Lexicon:
    """The tables of one model. A language that wordfreq does not list, such as Maltese, has only a script."""

    def __init__(self, vocabulary: Vocabulary, languages: Languages) -> None:
        self._scripts = np.array([script_of(piece) for piece in vocabulary.pieces])
        self._has_letters = self._scripts != ""
        tables = load_tables(vocabulary, languages)
        self.listed = tuple(language for language in languages if language in tables)
        self._word_keys = {language: tables[f"{language} words"] for language in self.listed}
        shape = len(self.listed), len(vocabulary)
        self._token_shares = np.reshape([tables[language] for language in self.listed], shape)
        # [tokens, languages]. Punctuation tokens score 0 in every language.
        self._token_scores = np.ascontiguousarray((np.log(self._token_shares) * self._has_letters).T)
        self.bias = lru_cache(maxsize=64)(self._bias)

    def lists(self, languages: Languages) -> bool:
        """Return whether all of these languages have a word list."""
        return all(language in self._word_keys for language in languages)

    def scores(self, words: Sequence[Word]) -> dict[str, float]:
        """Return the log-likelihood of the words' tokens in each listed language."""
        return dict(zip(self.listed, self._token_scores[_token_ids(words)].sum(0).tolist(), strict=True))

    def guess(self, words: Sequence[Word]) -> str | None:
        """Return the listed language that fits the words best, or None if no language is listed."""
        if not self.listed:
            return None
        return self.listed[int(self._token_scores[_token_ids(words)].sum(0).argmax())]

    def fits(self, words: Sequence[Word], languages: Languages, slack_nats: float = 0) -> bool:
        """Return whether the words have the languages' script, and no other language is much likelier."""
        if self.is_in_other_script(words, languages):
            return False
        if not self.lists(languages):
            return True
        scores = self.scores(words)
        if max(scores.values()) - max(scores[language] for language in languages) <= max(
            slack_nats, TIE_NATS
        ):
            return True
        # English fillers and spelled letters have foreign tokens, so its word list has the last say.
        # The other languages' lists cannot be used so, because they hold English words too.
        return "en" in languages and all(self.knows(word, "en") for word in words)

    def penalty(self, word: Word, languages: Languages) -> float:
        """Return how much the bias towards these languages counts against a word, in nats."""
        bias = self.bias(languages)
        return -sum(float(bias[token.id]) for token in word.tokens if self._has_letters[token.id])

    def knows(self, word: Word, language: str) -> bool:
        """Return whether a word is common in a language, or is made of common words, as "a-t-on" is."""
        keys = self._word_keys.get(language)
        if keys is None:
            return False

        def is_listed(text: str) -> bool:
            key = np.uint32(word_key(text))
            index = keys.searchsorted(key)
            return bool(index < len(keys) and keys[index] == key)

        parts = re.findall(r"[^\W\d]+", word.word.casefold())
        return bool(parts) and (is_listed("'".join(parts)) or all(map(is_listed, parts)))

    def count_known(self, words: Sequence[Word], language: str) -> int:
        return sum(self.knows(word, language) for word in words)

    def is_in_other_script(self, words: Sequence[Word], languages: Languages) -> bool:
        """Return whether the words use a script that none of the languages has.

        Every language writes some names in Latin letters, so those count only if they are the majority.
        """
        scripts = [script for script in self._scripts[_token_ids(words)].tolist() if script]
        own = scripts_of_languages(*languages)
        others = [script for script in scripts if script not in own]
        return 2 * len(others) > len(scripts) or any(script != "LATIN" for script in others)

    def _bias(self, languages: Languages) -> Bias:
        """Penalise each token as far as it is rarer in these languages than the model expects it to be.

        Punctuation gets -inf, which tells the decoder to leave those tokens alone.
        """
        bias = np.zeros(len(self._scripts), np.float32)
        if self.lists(languages):
            shares = dict(zip(self.listed, self._token_shares, strict=True))
            mean = self._token_shares.mean(0)
            expected = ENGLISH_PRIOR_SHARE * shares.get("en", mean) + (1 - ENGLISH_PRIOR_SHARE) * mean
            own = np.max([shares[language] for language in languages], 0)
            bias[:] = np.log(own / expected).clip(-MAX_TOKEN_PENALTY_NATS, 0)
        bias[~np.isin(self._scripts, list(scripts_of_languages(*languages)))] = -OTHER_SCRIPT_PENALTY_NATS
        bias[~self._has_letters] = -np.inf
        return bias


def _token_ids(words: Sequence[Word]) -> list[int]:
    return [token.id for word in words for token in word.tokens]
