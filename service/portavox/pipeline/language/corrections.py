"""The two ways in which a decoding with language bias can correct a sentence: whole, or word by word."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from portavox.pipeline.language.lexicon import Languages, Lexicon
from portavox.pipeline.stage import StageConfig
from portavox.pipeline.words import (
    MAX_START_DIFFERENCE_SECONDS,
    WEAK_CONFIDENCE,
    evidence,
    is_same,
    mean_confidence,
)
from portavox_models.results import Word

UNLISTED_WORD_SHARE = 1e-7  # the frequency of a word that is not on a language's list
MIN_KEPT_LETTER_SHARE = 1 / 3  # a biased sentence that is shorter than this has lost speech

Sentence = Sequence[Word]


@dataclass(frozen=True)
class LanguageBiasConfig(StageConfig):
    """The rules and thresholds of the language bias stage."""

    correct_sentences: bool = True
    correct_words: bool = True
    retry_sentences: bool = True  # encode a sentence again on its own, where decoding again was not enough

    max_foreign_word_confidence: float = 0.75  # a foreign word that is more confident stays
    min_foreign_penalty_nats: float = 1.0  # that the bias must hold against a word for it to be foreign
    # By how much another language must fit better, to overrule a confident sentence.
    min_overruling_nats_per_word: float = 2.5
    # The log-probability that a biased sentence may lose: the larger of these. Foreign speech loses more.
    max_loss_nats: float = 40.0
    max_loss_nats_per_letter: float = 2.0
    min_evidence_ratio: float = 1.05  # of a retried sentence to the one that it would replace


@dataclass(frozen=True)
class SentenceCorrection:
    """Replaces a whole sentence that is in the wrong language."""

    config: LanguageBiasConfig
    languages: Languages
    lexicon: Lexicon

    def apply(self, first: Sentence, biased: Sentence) -> Sentence:
        """Return `biased` if the model finds it credible and it is more in the language, or else `first`."""
        letters = _letters(first)
        max_loss = max(self.config.max_loss_nats, self.config.max_loss_nats_per_letter * letters)
        is_credible = _logprob(first) - _logprob(biased) <= max_loss
        is_complete = _letters(biased) >= MIN_KEPT_LETTER_SHARE * letters
        return biased if is_credible and is_complete and self._is_closer(first, biased) else first

    def needs_retry(self, sentence: Sentence) -> bool:
        return mean_confidence(sentence) < WEAK_CONFIDENCE

    def improve(self, corrected: Sentence, retry: Sentence) -> Sentence:
        """Return the better of a corrected sentence and its retry."""
        return retry if evidence(retry) > self.config.min_evidence_ratio * evidence(corrected) else corrected

    def _is_closer(self, first: Sentence, biased: Sentence) -> bool:
        """Return whether `biased` has more known words. A bias only misspells rare words that were right."""
        if self.lexicon.is_in_other_script(first, self.languages) or not self.lexicon.lists(self.languages):
            return True
        before, after = (
            max(self.lexicon.count_known(sentence, language) for language in self.languages)
            for sentence in (first, biased)
        )
        return after > before


@dataclass(frozen=True)
class WordCorrection:
    """Replaces the foreign words in a sentence that is in the right language."""

    config: LanguageBiasConfig
    language: str
    lexicon: Lexicon
    frequencies: Mapping[str, float]  # of that language's words

    @property
    def languages(self) -> Languages:
        return (self.language,)

    def foreign_words(self, sentence: Sentence) -> list[Word]:
        """Return the low-confidence foreign words. Capitalised ones after the first are names, and stay."""
        not_names = [*sentence[:1], *(word for word in sentence[1:] if word.word.islower())]
        return [
            word
            for word in not_names
            if word.confidence < self.config.max_foreign_word_confidence
            and self.lexicon.penalty(word, self.languages) >= self.config.min_foreign_penalty_nats
        ]

    def apply(self, first: Sentence, biased: Sentence) -> Sentence:
        """Return `first`, with each foreign word replaced where `biased` has a likelier common word."""
        foreign = self.foreign_words(first)
        words: list[Word] = []
        for old, new in _differences(first, biased):
            loses_no_word = len(new) >= max(1, len(old) - 1)  # two parts of a word may become one
            is_common = all(self.lexicon.knows(word, self.language) for word in new)
            is_candidate = loses_no_word and is_common and any(word in foreign for word in old)
            words += new if is_candidate and self._log_posterior(new) > self._log_posterior(old) else old
        return words

    def needs_retry(self, sentence: Sentence) -> bool:
        """Return whether an English word is left in a sentence of another language."""
        if self.language == "en":
            return False
        return any(self.lexicon.knows(word, "en") for word in self.foreign_words(sentence))

    def improve(self, corrected: Sentence, retry: Sentence) -> Sentence:
        return self.apply(corrected, retry)

    def _log_posterior(self, words: Sentence) -> float:
        """Add the model's log-probability of some words to the log of their frequency in the language.

        A loanword is on the language's list too, so it gives way only to a word that is more common by
        more than the model prefers the loanword.
        """
        parts = (part for word in words for part in re.findall(r"[^\W\d]+", word.word.casefold()))
        return _logprob(words) + sum(
            math.log(self.frequencies.get(part, UNLISTED_WORD_SHARE)) for part in parts
        )


Correction = SentenceCorrection | WordCorrection


def _differences(first: Sentence, biased: Sentence) -> Iterator[tuple[Sentence, Sentence]]:
    """Split `first` into runs, each paired with what `biased` has instead. Where they agree that is empty."""
    old = new = 0
    for index, word in enumerate(first):
        later = range(new, len(biased))
        match = next(
            (each for each in later if is_same(word, biased[each], MAX_START_DIFFERENCE_SECONDS)), None
        )
        if match is not None:
            yield first[old:index], biased[new:match]
            yield [word], ()
            old, new = index + 1, match + 1
    yield first[old:], biased[new:]


def _logprob(words: Sentence) -> float:
    return sum(token.logprob for word in words for token in word.tokens)


def _letters(words: Sentence) -> int:
    return sum(len(word.word) for word in words)
