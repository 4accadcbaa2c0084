"""Decide which sentences of a chunk have slipped out of their language, and how to correct each."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from portavox.pipeline.language.corrections import (
    Correction,
    LanguageBiasConfig,
    Sentence,
    SentenceCorrection,
    WordCorrection,
)
from portavox.pipeline.language.identifier import (
    MIN_SENTENCE_CONFIDENCE,
    MIN_SENTENCE_WORDS,
    clear_language,
    is_confident,
    language_probabilities,
    likeliest,
)
from portavox.pipeline.language.lexicon import Languages, Lexicon
from portavox.pipeline.language.neighbours import Neighbours
from portavox.pipeline.words import mean_confidence
from portavox_models.text.frequencies import word_frequencies

if TYPE_CHECKING:
    from portavox_models import Recognizer

Side = Literal["earlier", "later"]
SIDES: tuple[Side, Side] = ("earlier", "later")


@dataclass(frozen=True)
class Diagnosis:
    """Judges one chunk's sentences. It asks the lexicon before the identifier, which is ten times slower."""

    config: LanguageBiasConfig
    model: "Recognizer"
    lexicon: Lexicon
    sent: Languages  # by the caller; if none, the confident sentences on either side stand in for them
    sentences: Sequence[Sentence]
    neighbours: Neighbours

    async def correction_for(self, index: int) -> Correction | None:
        """Return the correction that a sentence needs, if any."""
        if self.config.correct_sentences:
            if self.sent:
                languages = await self._expected_from_request(index)
            else:
                languages = await self._expected_from_neighbours(index)
            if languages:
                return SentenceCorrection(self.config, languages, self.lexicon)
        if self.config.correct_words:
            return await self._word_correction(self.sentences[index])
        return None

    async def _expected_from_request(self, index: int) -> Languages:
        """Return the sent languages that a sentence should be in but is not, or nothing if it can stay."""
        sentence = self.sentences[index]
        slack_nats = 0.0
        if mean_confidence(sentence) >= MIN_SENTENCE_CONFIDENCE:
            slack_nats = self.config.min_overruling_nats_per_word * len(sentence)
        if self.lexicon.fits(sentence, self.sent, slack_nats):
            # If several languages were sent, the sentence may still be in the wrong one of them.
            expected = await self._expected_from_neighbours(index) if len(self.sent) > 1 else ()
            return expected if set(expected) <= set(self.sent) else ()
        return () if await self._is_really_foreign(index) else self.sent

    async def _is_really_foreign(self, index: int) -> bool:
        """Return whether a sentence is clearly in a language not sent, or fits a neighbour that is."""
        sentence = self.sentences[index]
        if is_confident(sentence):
            return await clear_language(self.model, sentence, self.sent) not in (None, *self.sent)
        for neighbour in [await self._confident_neighbour(index, side) for side in SIDES]:
            language = await clear_language(self.model, neighbour, self.sent) if neighbour else None
            if language and language not in self.sent and self.lexicon.fits(sentence, (language,)):
                return True
        return False

    async def _expected_from_neighbours(self, index: int) -> Languages:
        """Return the neighbours' languages if a low-confidence sentence fits none of them, else nothing."""
        sentence = self.sentences[index]
        if mean_confidence(sentence) >= MIN_SENTENCE_CONFIDENCE:
            return ()
        found = set()
        for side in SIDES:
            neighbour = await self._confident_neighbour(index, side)
            if neighbour is None:
                continue
            guess = self.lexicon.guess(neighbour)
            if guess and self.lexicon.fits(sentence, (guess,)):
                return ()
            found.add(await clear_language(self.model, neighbour))
        languages = tuple(sorted(filter(None, found)))
        if not languages or self.lexicon.fits(sentence, languages):
            return ()
        # A foreign word or two on their own are more often a name than a slip into another language.
        if len(sentence) < MIN_SENTENCE_WORDS and not self.lexicon.is_in_other_script(sentence, languages):
            return ()
        return languages

    async def _confident_neighbour(self, index: int, side: Side) -> Sentence | None:
        """Return the nearest confident sentence on one side, from this chunk or else from those around it."""
        nearest_first = self.sentences[:index][::-1] if side == "earlier" else self.sentences[index + 1 :]
        for sentence in nearest_first:
            if is_confident(sentence):
                return sentence
        if side == "earlier":
            return await self.neighbours.sentence_before()
        return await self.neighbours.sentence_after()

    async def _word_correction(self, sentence: Sentence) -> WordCorrection | None:
        """Return a correction if a sentence has foreign words.

        Those are nearly always English, so an English sentence is corrected only if English was sent.
        """
        if all(word.confidence >= self.config.max_foreign_word_confidence for word in sentence):
            return None
        language = self.lexicon.guess(sentence)
        if language is None:
            return None
        is_eligible = language in self.sent if self.sent else language != "en"
        if not is_eligible:
            return None
        frequencies = await asyncio.to_thread(word_frequencies, language)
        correction = WordCorrection(self.config, language, self.lexicon, frequencies)
        if not correction.foreign_words(sentence):
            return None
        if (
            self.sent == (language,)
            or likeliest(await language_probabilities(self.model, sentence)) == language
        ):
            return correction
        return None
