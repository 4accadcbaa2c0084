"""Detects an attention decoder's repetition loops, and tells them from words that were said many times.

While the decoder writes real repeats, its attention moves on through the audio. In a loop it stands still.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from statistics import median

# A repetition is suspect from this many copies, of this many tokens in all.
MIN_LOOP_COPIES = 4
MIN_LOOP_TOKENS = 32
MIN_ADVANCE_FRAMES = 3  # for each token of a copy, from the copy before it, if both were really said

AttendedFrames = Callable[[range], Sequence[int]]  # the frame that each of these tokens attended to most


def looped_tokens(ids: Sequence[int], attended_frames: AttendedFrames) -> int:
    """Return how many of the last tokens are copies that were not said, or 0 if they are no loop."""
    period, copies = _repetition(ids)
    if not copies:
        return 0
    frames = attended_frames(range(len(ids) - copies * period, len(ids)))
    places = [median(frames[first : first + period]) for first in range(0, len(frames), period)]
    advances = (later - earlier >= MIN_ADVANCE_FRAMES * period for earlier, later in pairwise(places))
    said = 1 + sum(takewhile(bool, advances))
    if said < MIN_LOOP_COPIES:  # a loop's attention can drift for a copy or two before it stops
        said = 1
    return (copies - said) * period


def _repetition(ids: Sequence[int]) -> tuple[int, int]:
    """Return the length and the number of the copies that end the tokens: none if too few, or unfinished."""
    for period in range(1, len(ids) // MIN_LOOP_COPIES + 1):
        length = period
        while length < len(ids) and ids[period - length - 1] == ids[-length - 1]:
            length += 1
        if length >= max(MIN_LOOP_COPIES * period, MIN_LOOP_TOKENS):
            return period, 0 if length % period else length // period
    return 0, 0
