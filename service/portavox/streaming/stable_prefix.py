"""The stable prefix of a live turn: the words of its partial results that are safe to send.

A word becomes stable when two hypotheses in a row agree on it (the LocalAgreement policy) and enough audio
has followed it. A stable word is sent once, and is never taken back.
"""

import math
from collections.abc import Sequence

from portavox.pipeline.words import is_same, midpoint
from portavox.transcript import Span
from portavox_models.results import Word

HIGH_CONFIDENCE = 0.9  # a word that is at least this confident seldom changes in a later hypothesis
# The audio that must follow a word before it can be stable, with high confidence and without.
CONFIDENT_DELAY_SECONDS = 0.6
UNCONFIDENT_DELAY_SECONDS = 2.0
# How far a word's start may move between two hypotheses, for it to count as the same word.
MAX_SHIFT_SECONDS = 0.3
# The same limit where the word before it matches too. Parakeet times a word early if the audio ends soon.
MAX_PAIR_SHIFT_SECONDS = 1.0


class StablePrefix:
    """Takes hypotheses of overlapping parts of one turn, and returns each word once it is stable.

    Times count from the start of the turn, so words in its left context have negative times.
    """

    def __init__(self, last: Word | None = None) -> None:
        """`last` is the previous turn's last word, if the hypotheses begin with the end of that turn."""
        self.stable_until = 0.0  # no word that is still to be returned starts much before this time
        self._last = last  # the last stable word
        self._second_last: Word | None = None
        self._unstable: Sequence[Word] = ()  # the rest of the previous hypothesis

    def update(self, hypothesis: Sequence[Word], end: float, missed: Sequence[Span] = ()) -> Sequence[Word]:
        """Take a partial result for the audio up to `end`, and return the words that have become stable.

        The prefix stops at `missed` speech, which got no words, so that repair can still add them in order.
        """
        words = self.new_words(hypothesis)
        first_missed = min((span.start for span in missed if span.end > self.stable_until), default=math.inf)
        count = 0
        # The last word is never stable, because its punctuation depends on what comes next.
        for word, previous in zip(words[:-1], self._unstable, strict=False):
            is_confident = word.confidence >= HIGH_CONFIDENCE
            delay = CONFIDENT_DELAY_SECONDS if is_confident else UNCONFIDENT_DELAY_SECONDS
            if word.word != previous.word or word.end + delay > end or word.start > first_missed:
                break
            count += 1
        self._unstable = words[count:]
        unstable_from = words[count].start if words else end - UNCONFIDENT_DELAY_SECONDS
        self.stable_until = max(self.stable_until, min(unstable_from, first_missed))
        return self._accept(words[:count])

    def finalize(self, hypothesis: Sequence[Word], until: float = math.inf) -> Sequence[Word]:
        """Accept the new words that start before `until`, without waiting for another hypothesis to agree."""
        words = self.new_words(hypothesis)
        self._unstable = [word for word in words if word.start >= until]
        self.stable_until = max(self.stable_until, until)
        return self._accept([word for word in words if word.start < until])

    def new_words(self, hypothesis: Sequence[Word]) -> Sequence[Word]:
        """Return the words after the last stable one, which is found by its spelling or else by its time."""
        if self._last is None:
            return hypothesis
        index = self._find(self._last, hypothesis)
        if index is None:
            return [word for word in hypothesis if midpoint(word) > max(self._last.end, 0)]
        # A word whose middle is before time 0 belongs to the previous turn.
        return [word for word in hypothesis[index + 1 :] if midpoint(word) > 0]

    def _accept(self, words: Sequence[Word]) -> Sequence[Word]:
        for word in words:
            self._second_last = self._last
            self._last = word
        return words

    def _find(self, last: Word, hypothesis: Sequence[Word]) -> int | None:
        """Return the index of the last stable word in a new hypothesis, or None if it is not there."""
        loose = [i for i, word in enumerate(hypothesis) if is_same(word, last, MAX_PAIR_SHIFT_SECONDS)]
        close = [i for i in loose if is_same(hypothesis[i], last, MAX_SHIFT_SECONDS)]
        if last.end <= 0:
            # It ended the previous turn. The same word after time 0 is a new one, which begins this turn.
            matches = [i for i in close if hypothesis[i].start < 0]
        else:
            matches = close or [i for i in loose if self._follows_second_last(hypothesis, i)]
        return min(matches, key=lambda i: abs(hypothesis[i].start - last.start), default=None)

    def _follows_second_last(self, hypothesis: Sequence[Word], index: int) -> bool:
        """Return whether the word at `index` has the same word before it as the last stable word had."""
        if self._second_last is None:
            return index == 0
        return index > 0 and is_same(hypothesis[index - 1], self._second_last, MAX_PAIR_SHIFT_SECONDS)
