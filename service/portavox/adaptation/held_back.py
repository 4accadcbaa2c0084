"""Chooses the clips that are held back from training, and compares two models' word errors."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jiwer

from portavox.adaptation.clips import Clip
from portavox.text import comparable, spaced_for_error_rate
from portavox_models.errors import InputError

HELD_BACK_SHARE = 0.1  # of the words, within the following bounds
MIN_HELD_BACK_WORDS, MAX_HELD_BACK_WORDS = 400, 5000
MAX_HELD_BACK_SHARE = 0.25
MIN_SPEAKERS = 5  # with fewer, the model is probably meant for these very speakers
MIN_CLIPS = 10
# A change counts if it exceeds this many standard errors, which chance gives one time in ten.
MIN_STANDARD_ERRORS = 1.28
MIN_COMPARED_ROWS = 2  # the change in a single row is one standard error, however large it is


class Split(NamedTuple):
    training: list[Clip]
    held_back: list[Clip]
    held_back_speakers: int  # 0 if single clips were held back


def split(clips: Sequence[Clip]) -> Split:
    """Hold back whole speakers if there are enough of them, and else single clips. It is always the same."""
    if len(clips) < MIN_CLIPS:
        raise InputError(f"Adapting takes at least {MIN_CLIPS} usable clips, and there are {len(clips)}.")
    words = _word_count(clips)
    wanted = min(max(HELD_BACK_SHARE * words, MIN_HELD_BACK_WORDS), MAX_HELD_BACK_WORDS)
    wanted = min(wanted, MAX_HELD_BACK_SHARE * words)
    by_speaker = defaultdict(list)
    for clip in clips:
        if clip.speaker:
            by_speaker[clip.speaker].append(clip)
    held_back: list[Clip] = []
    if len(by_speaker) >= MIN_SPEAKERS:
        held_back = _take([each for each in by_speaker.values() if _word_count(each) <= 2 * wanted], wanted)
    speakers = len({clip.speaker for clip in held_back})
    if _word_count(held_back) < wanted:
        held_back, speakers = _take([[clip] for clip in clips], wanted), 0
    names = {clip.name for clip in held_back}
    return Split([clip for clip in clips if clip.name not in names], held_back, speakers)


def _take(groups: Sequence[Sequence[Clip]], words: float) -> list[Clip]:
    taken: list[Clip] = []
    for group in random.Random(0).sample(groups, len(groups)):
        if words <= 0:
            break
        taken += group
        words -= _word_count(group)
    return taken


def _word_count(clips: Iterable[Clip]) -> int:
    return sum(len(_units(clip.label).split()) for clip in clips)


class WordErrors(NamedTuple):
    """A model's errors on some rows, counted as `portavox evaluate` does by default."""

    by_row: list[int]
    words: int

    @classmethod
    def of(cls, references: Sequence[str], transcripts: Sequence[str]) -> "WordErrors":
        pairs = zip(references, transcripts, strict=True)
        rows = [jiwer.process_words(_units(reference), _units(transcript)) for reference, transcript in pairs]
        errors = [row.substitutions + row.deletions + row.insertions for row in rows]
        return cls(errors, sum(len(row.references[0]) for row in rows))

    @property
    def rate(self) -> float:
        return sum(self.by_row) / max(1, self.words)

    def is_better_than(self, other: "WordErrors") -> bool:
        """Return whether these are fewer than another model's on the same rows, by more than chance."""
        gains = [theirs - ours for ours, theirs in zip(self.by_row, other.by_row, strict=True)]
        return sum(gains) > MIN_STANDARD_ERRORS * math.hypot(*gains)


def _units(text: str) -> str:
    return spaced_for_error_rate(comparable(text))
