"""Joining the words of consecutive pieces, so that where two overlap no word is lost or doubled."""

from collections.abc import Sequence
from dataclasses import replace

from portavox.speech.cutting import Piece
from portavox_models.results import SAMPLE_RATE, Word

SAME_START = 0.2  # seconds by which two hearings of one word may differ


class Stitcher:
    """Takes one channel's pieces in order, and gives each word once, timed from the recording's start."""

    def __init__(self) -> None:
        self.settled = 0.0  # no word that is still to come starts before this
        self._held: list[Word] = []  # those that the next piece will hear too
        self._overlap_end = 0.0

    def add(self, piece: Piece, heard: Sequence[Word]) -> list[Word]:
        start = piece.offset / SAMPLE_RATE
        end = (piece.offset + len(piece.waveform)) / SAMPLE_RATE
        words = [_place(word, start, end) for word in heard]
        if self._overlap_end > start:
            words = _splice(self._held, words, start, self._overlap_end)
        self.settled, self._overlap_end = end - piece.shared / SAMPLE_RATE, end
        ready = sum(word.end <= self.settled for word in words) if piece.shared else len(words)
        self._held = words[ready:]
        if self._held:
            self.settled = min(self.settled, self._held[0].start)
        return words[:ready]


def _place(word: Word, start: float, end: float) -> Word:
    """A word timed within the recording. A model's last frame may reach past the end of its audio."""
    if not start and word.end <= end:
        return word
    tokens = tuple(
        replace(token, start=min(start + token.start, end), end=min(start + token.end, end))
        for token in word.tokens
    )
    return replace(word, start=min(start + word.start, end), end=min(start + word.end, end), tokens=tokens)


def _splice(before: list[Word], after: list[Word], start: float, end: float) -> list[Word]:
    """Change from one hearing to the other near the middle of their overlap, where both had context."""
    middle, reach = (start + end) / 2, (end - start) / 4
    agreed = [
        (abs(old.start - middle) + 4 * abs(old.start - new.start), i, j)
        for i, old in enumerate(before)
        for j, new in enumerate(after)
        if abs(old.start - middle) < reach and abs(old.start - new.start) < SAME_START and _same(old, new)
    ]
    if agreed:
        _, i, j = min(agreed)
        return before[:i] + after[j:]
    kept = [word for word in before if word.start < middle]
    resume = max(middle - reach, kept[-1].end if kept else start)
    return kept + [word for word in after if (word.start + word.end) / 2 > resume]


def _same(old: Word, new: Word) -> bool:
    """The same word, whatever case and punctuation each piece gave it."""
    return list(filter(str.isalnum, old.word.casefold())) == list(filter(str.isalnum, new.word.casefold()))
