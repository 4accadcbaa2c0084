"""The stable prefix of a turn: the words that can be sent. Each is sent once, and is never taken back."""

import math
from collections.abc import Sequence

from portavox.pipeline.words import is_same
from portavox.transcript import Span
from portavox_models.results import Word

SURE = 0.9  # the confidence above which a word seldom changes
SURE_WAIT, UNSURE_WAIT = 0.6, 2.0  # seconds of audio that must follow a word
SAME_START = 0.3  # seconds by which two hearings of one word may differ
DRIFT = 1.0  # and two of a pair of words: Parakeet times a word earlier where its audio stops soon after


class StablePrefix:
    """Takes hearings of overlapping stretches of one turn, with times counted from the turn's start."""

    def __init__(self, last: Word | None = None) -> None:
        """`last` ended the turn before, if hearings begin with some of that."""
        self.open_from = 0.0  # no word that is still to come starts much before this
        self._last = last
        self._before_last: Word | None = None
        self._unsettled: Sequence[Word] = ()

    def agree(self, heard: Sequence[Word], end: float, missed: Sequence[Span] = ()) -> Sequence[Word]:
        """The new words on which this partial, which stops at `end`, agrees with the one before.

        The prefix stops at a voice that was `missed`, so that the final hearing can recover its words.
        """
        words, count = self.new(heard), 0
        barrier = min((span.start for span in missed if span.end > self.open_from), default=math.inf)
        # The last word always waits: its punctuation depends on what comes next.
        for word, before in zip(words[:-1], self._unsettled, strict=False):
            wait = SURE_WAIT if word.confidence >= SURE else UNSURE_WAIT
            if word.word != before.word or word.end + wait > end or word.start > barrier:
                break
            count += 1
        self._unsettled = words[count:]
        unsettled_from = words[count].start if words else end - UNSURE_WAIT
        self.open_from = max(self.open_from, min(unsettled_from, barrier))
        return self._settle(words[:count])

    def conclude(self, heard: Sequence[Word], until: float = math.inf) -> Sequence[Word]:
        """The new words that start before `until`. That audio will not be heard again."""
        words = self.new(heard)
        self._unsettled = [word for word in words if word.start >= until]
        self.open_from = max(self.open_from, until)
        return self._settle([word for word in words if word.start < until])

    def _settle(self, words: Sequence[Word]) -> Sequence[Word]:
        if words:
            self._before_last, self._last = [self._last, *words][-2], words[-1]
        return words

    def new(self, heard: Sequence[Word]) -> Sequence[Word]:
        """What follows the last settled word: found by its spelling, or failing that by its time."""
        if (last := self._last) is None:
            return heard
        alike = [index for index, word in enumerate(heard) if is_same(word, last, DRIFT)]
        if last.end <= 0:  # it is of the turn before, and this one may begin with the same word
            alike = [i for i in alike if heard[i].start < 0 and is_same(heard[i], last, SAME_START)]
        near = [index for index in alike if is_same(heard[index], last, SAME_START)]
        if again := near or [index for index in alike if self._leads_to_last(heard[:index])]:
            nearest = min(again, key=lambda index: abs(heard[index].start - last.start))
            return [word for word in heard[nearest + 1 :] if word.start + word.end > 0]
        return [word for word in heard if (word.start + word.end) / 2 > max(last.end, 0)]

    def _leads_to_last(self, words: Sequence[Word]) -> bool:
        """Whether they end as the words before the last settled one did."""
        if self._before_last is None:
            return not words
        return bool(words) and is_same(words[-1], self._before_last, DRIFT)
