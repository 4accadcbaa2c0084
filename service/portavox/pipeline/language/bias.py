"""Holding a model's words to a language.

Parakeet takes no language, and where it is unsure it slides into another, mostly English. A bias towards the
right one mends that, but spoils names and rare words. So a piece is first searched without one, and a second
search gives only the sentences that strayed, and common words in the place of foreign ones. Where
that is not enough the encoder itself has strayed, and the sentence is heard again with another cut.
"""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from portavox.formats.sentences import split_sentences
from portavox.pipeline.language.identifier import (
    FEWEST_WORDS,
    SURE,
    chances,
    clear_language,
    is_sure,
    lexicon_of,
    likeliest,
)
from portavox.pipeline.language.lexicon import Languages, Lexicon
from portavox.pipeline.language.neighbours import Around
from portavox.pipeline.options import Options
from portavox.pipeline.repair import BETTER, evidence
from portavox.pipeline.suspect_spans import WEAK, confidence
from portavox.pipeline.words import is_same, span_of
from portavox.transcript import Span
from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.results import Bias, Word
from portavox_models.text.frequencies import word_frequencies

if TYPE_CHECKING:
    from portavox_models import Recognizer

DOUBTFUL = 0.75  # a word's confidence
FOREIGN = 1.0  # nats of bias against a word
ASTRAY = 2.5  # nats a word by which another language must fit better, to overrule a confident sentence
# Nats that a second search may lose, in all and for each letter. It loses more on a real other language.
MOST_LOSS, MOST_LOSS_A_LETTER = 40.0, 2.0
UNLISTED_SHARE = 1e-7  # of all words, for one that is not on a language's list
REACH = 0.6  # seconds beyond a sentence, where the first search may have missed its ends
SAME_START = 0.2  # seconds by which two searches may differ about one word
SIDES = -1, 1  # earlier and later

Sentence = Sequence[Word]
Search = Callable[[Bias], Awaitable[Sequence[Word]]]  # of the piece's frames
HearAlone = Callable[[Span, Bias], Awaitable[Sequence[Word]]]  # a part of its audio


class _Whole(NamedTuple):
    """The mend for a sentence that is in the wrong language."""

    languages: Languages
    lexicon: Lexicon

    def applied(self, first: Sentence, again: Sentence) -> Sentence:
        loss, letters = _logprob(first) - _logprob(again), _letters(first)
        is_credible = loss <= max(MOST_LOSS, MOST_LOSS_A_LETTER * letters)
        if is_credible and 3 * _letters(again) >= letters and self._is_closer(first, again):
            return again
        return first

    def _is_closer(self, first: Sentence, again: Sentence) -> bool:
        """Whether `again` is more in the language. Rare words look foreign, and a bias only respells them."""
        if self.lexicon.is_in_other_script(first, self.languages) or not self.lexicon.lists(self.languages):
            return True
        before, after = (
            max(self.lexicon.count_known(each, language) for language in self.languages)
            for each in (first, again)
        )
        return after > before

    def falls_short(self, sentence: Sentence) -> bool:
        return confidence(sentence) < WEAK

    def improved(self, sentence: Sentence, alone: Sentence) -> Sentence:
        return alone if evidence(alone) > BETTER * evidence(sentence) else sentence


class _ByWord(NamedTuple):
    """The mend for a sentence in the right language that has foreign words."""

    languages: Languages  # one
    lexicon: Lexicon
    frequencies: Mapping[str, float]  # of that language's words

    def foreign(self, sentence: Sentence) -> list[Word]:
        """Names are foreign by right."""
        plain = [*sentence[:1], *(word for word in sentence[1:] if word.word.islower())]
        doubtful = (word for word in plain if word.confidence < DOUBTFUL)
        return [word for word in doubtful if self.lexicon.penalty(word, self.languages) >= FOREIGN]

    def applied(self, first: Sentence, again: Sentence) -> Sentence:
        words, foreign = list[Word](), self.foreign(first)
        for old, new in _differences(first, again):
            loses_none = len(new) >= max(1, len(old) - 1)  # two parts of a word may become one
            is_common = all(self.lexicon.knows(word, self.languages[0]) for word in new)
            is_candidate = loses_none and is_common and any(word in foreign for word in old)
            words += new if is_candidate and self._log_posterior(new) > self._log_posterior(old) else old
        return words

    def _log_posterior(self, words: Sentence) -> float:
        """Add the model's log-probability of some words to the log of their frequency in the language.

        A loanword is on the language's list too, so it gives way only to a word that is more common by
        more than the model prefers the loanword.
        """
        parts = (part for word in words for part in re.findall(r"[^\W\d]+", word.word.casefold()))
        return _logprob(words) + sum(math.log(self.frequencies.get(part, UNLISTED_SHARE)) for part in parts)

    def falls_short(self, sentence: Sentence) -> bool:
        """Whether English is left in it."""
        is_english = (self.lexicon.knows(word, "en") for word in self.foreign(sentence))
        return self.languages != ("en",) and any(is_english)

    def improved(self, sentence: Sentence, alone: Sentence) -> Sentence:
        return self.applied(sentence, alone)


async def steer(
    model: "Recognizer",
    options: Options,
    words: Sequence[Word],
    around: Around,
    search: Search,
    hear_alone: HearAlone | None = None,
) -> Sequence[Word]:
    """With no language sent, the sure sentences on either side of a doubtful one stand in for it."""
    if not words or not (options.languages or any(word.confidence < SURE for word in words)):
        return words
    lexicon, sentences = await lexicon_of(model), list[Sentence](split_sentences(words))
    judge = _Judge(model, lexicon, options.languages, sentences, around)
    bounds = [0, *((one[-1].end + other[0].start) / 2 for one, other in pairwise(sentences)), math.inf]
    searches: dict[Languages, Sequence[Word]] = {}
    steered: list[Word] = []
    for index, sentence in enumerate(sentences):
        if mend := await judge.mend(index):
            bias, room = lexicon.bias(mend.languages), Span(*bounds[index : index + 2])
            if mend.languages not in searches:
                searches[mend.languages] = await search(bias)
            mended = mend.applied(sentence, _inside(searches[mend.languages], room))
            if hear_alone and mend.falls_short(mended):
                alone = await hear_alone(span_of(*sentence).widened(REACH).within(room), bias)
                mended = mend.applied(sentence, alone) if mended is sentence else mend.improved(mended, alone)
            if not (options.keywords and _loses_keyword(options.keywords, sentence, mended)):
                sentence = mended
        steered += sentence
    return steered


class _Judge(NamedTuple):
    """The lexicon is asked before the identifier, which takes ten times as long."""

    model: "Recognizer"
    lexicon: Lexicon
    sent: Languages
    sentences: Sequence[Sentence]
    around: Around

    async def mend(self, index: int) -> _Whole | _ByWord | None:
        sentence = self.sentences[index]
        languages = await (self._strayed_from_sent(index) if self.sent else self._strayed_from_held(index))
        return _Whole(languages, self.lexicon) if languages else await self._intruded_on(sentence)

    async def _strayed_from_sent(self, index: int) -> Languages:
        lexicon, sentence = self.lexicon, self.sentences[index]
        is_confident = confidence(sentence) >= SURE
        if lexicon.fits(sentence, self.sent, ASTRAY * len(sentence) * is_confident):
            # Of several, it may have strayed into the wrong one.
            held = await self._strayed_from_held(index) if len(self.sent) > 1 else ()
            return held if set(held) <= set(self.sent) else ()
        # What is plainly in another language, or goes with what is, gets a warning and keeps its words.
        sure = [sentence] if is_sure(sentence) else [await self._neighbour(index, side) for side in SIDES]
        for each in filter(None, sure):
            other = await clear_language(self.model, each, self.sent)
            if other and other not in self.sent and (each is sentence or lexicon.fits(sentence, (other,))):
                return ()
        return self.sent

    async def _strayed_from_held(self, index: int) -> Languages:
        if confidence(sentence := self.sentences[index]) >= SURE:
            return ()
        held = set()
        for side in SIDES:
            if (neighbour := await self._neighbour(index, side)) is None:
                continue
            if (guess := self.lexicon.guess(neighbour)) and self.lexicon.fits(sentence, guess):
                return ()
            held.add(await clear_language(self.model, neighbour))
        languages = tuple(sorted(filter(None, held)))
        if not languages or self.lexicon.fits(sentence, languages):
            return ()
        # A foreign word or two on their own are more often a name than a slip into another language.
        if len(sentence) < FEWEST_WORDS and not self.lexicon.is_in_other_script(sentence, languages):
            return ()
        return languages

    async def _neighbour(self, index: int, side: int) -> Sentence | None:
        """The nearest sure sentence on that side."""
        nearest = next(filter(is_sure, self.sentences[index::side][1:]), None)
        return nearest or await (self.around.before() if side < 0 else self.around.after())

    async def _intruded_on(self, sentence: Sentence) -> _ByWord | None:
        """English is what intrudes, so it is mended by word only if it was sent."""
        if all(word.confidence >= DOUBTFUL for word in sentence):
            return None
        guess = self.lexicon.guess(sentence)
        if not guess or (guess[0] not in self.sent if self.sent else guess == ("en",)):
            return None
        mend = _ByWord(guess, self.lexicon, await asyncio.to_thread(word_frequencies, guess[0]))
        if not mend.foreign(sentence):
            return None
        is_agreed = guess == self.sent or likeliest(await chances(self.model, sentence)) in guess
        return mend if is_agreed else None


def _loses_keyword(keywords: KeywordList, first: Sentence, mended: Sentence) -> bool:
    """A keyword is often foreign, and doubtful too, since the model would not have written it unasked."""
    before, after = (" ".join(word.word for word in each).casefold() for each in (first, mended))
    written = {form.written.casefold() for forms in keywords.forms.values() for form in forms}
    # The end is left open, because a keyword keeps the ending that was spoken.
    patterns = (rf"(?<!\w){re.escape(keyword)}" for keyword in written if keyword in before)
    return any(len(re.findall(pattern, before)) > len(re.findall(pattern, after)) for pattern in patterns)


def _inside(words: Sequence[Word], span: Span) -> list[Word]:
    return [word for word in words if span.start <= (word.start + word.end) / 2 < span.end]


def _differences(first: Sentence, again: Sentence) -> Iterator[tuple[Sentence, Sentence]]:
    """All of `first` in stretches, each with what `again` has instead: nothing, where the two agree."""
    old = new = 0
    for index, word in enumerate(first):
        twins = (place for place in range(new, len(again)) if is_same(word, again[place], SAME_START))
        if (twin := next(twins, None)) is not None:
            yield first[old:index], again[new:twin]
            yield [word], ()
            old, new = index + 1, twin + 1
    yield first[old:], again[new:]


def _logprob(words: Sentence) -> float:
    return sum(token.logprob for word in words for token in word.tokens)


def _letters(words: Sentence) -> int:
    return sum(len(word.word) for word in words)
