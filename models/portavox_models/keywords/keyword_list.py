"""A request's keywords, made ready for one model. `keywords.py` makes one, and `decoding/` reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portavox_models.text.phonetics import Sound

MAX_PROMPT_CHARACTERS = 8192  # characters. Like Whisper, this keeps the end
NAMED_AT_MOST = 10  # of the skipped keywords, in a warning


class Form(NamedTuple):
    """One way in which a model may write a keyword."""

    written: str  # as it was given
    gaps: Mapping[int, str]  # after so many letters the form has a gap, with these marks in it
    surprise: float  # in nats: how unlikely a model thinks it, before it has heard anything
    keeps_case: bool  # the model's, since it is an everyday word too, as "IT" is, or has no case of its own


class PhoneticForm(NamedTuple):
    """A form that may take near misses."""

    key: str  # as in `KeywordList.forms`
    form: Form
    sound: Sound


class Trie(NamedTuple):
    """A state for each prefix of the keywords' words, in any case, and an arc for each token that extends it.

    State 0 is within some other word, and state 1 before a word.
    """

    openings: NDArray[np.int32]  # [labels]: where a label leads from any state that has no arc for it
    bonuses: NDArray[np.float32]  # [states]: in nats, for a token that leads there
    arc_counts: NDArray[
        np.int32
    ]  # [states]: how many arcs each has. The first is the blank's, back to itself
    arcs: NDArray[np.int32]  # [arcs, 2], by state: a label, and the state that it leads to


@dataclass(frozen=True, eq=False)
class KeywordList:
    forms: Mapping[str, tuple[Form, ...]]  # by their folded letters, without gaps. There may be none
    longest: int  # of those keys
    sounds: Mapping[str, list[PhoneticForm]]  # by `Sound.classes`
    count: int  # of the keywords that have a form
    languages: tuple[str, ...]  # in which to look up how common a word is
    trie: Trie
    skipped: tuple[str, ...]  # the keywords that have no form

    @property
    def complaint(self) -> str:
        named, others = ", ".join(map(repr, self.skipped[:NAMED_AT_MOST])), len(self.skipped[NAMED_AT_MOST:])
        named += f" and {others} more" if others else ""
        return f"Skipped, since the model cannot spell it: {named}. Say how it sounds, as in SQL=sequel."
