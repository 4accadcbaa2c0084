"""The data of a compiled keyword list. `compiler.py` builds it, and it needs no PyTorch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portavox_models.text.phonetics import Sound

MAX_PROMPT_CHARACTERS = 8192  # of a longer prompt only the end is used, as in Whisper
MAX_NAMED_KEYWORDS = 10  # in the warning about skipped keywords
SHORT_LIST_KEYWORDS = 20


class Form(NamedTuple):
    """One way in which a model may transcribe a keyword, such as "g p t four" for "GPT-4"."""

    written: str  # the keyword as the user typed it
    gaps: Mapping[int, str]  # the separators between the form's words, by the number of letters before them
    surprise: float  # the form's negative log-probability in ordinary text, in nats
    # Whether the model's own capitals are kept: the keyword is also a common word ("IT"), or it came from a
    # prompt in lower case.
    keeps_case: bool


class PhoneticForm(NamedTuple):
    """A form that may replace words which only sound like it, with its phonetic keys."""

    key: str  # as in `KeywordList.forms`
    form: Form
    sound: Sound


class Trie(NamedTuple):
    """A state for each prefix of the keywords' words, in any case, and an arc for each token that extends it.

    State 0 is inside a word that is no keyword, and state 1 is before a word. Each state's first arc is the
    blank's, which leads back to that state.
    """

    openings: NDArray[np.int32]  # [labels]: where a label leads from any state that has no arc for it
    bonuses: NDArray[np.float32]  # [states]: in nats, for a token that leads there
    arc_counts: NDArray[np.int32]  # [states]
    arcs: NDArray[np.int32]  # [arcs, 2], sorted by source state: a label, and the state that it leads to


@dataclass(frozen=True, eq=False)
class KeywordList:
    """A request's keywords, compiled for one model."""

    forms: Mapping[str, tuple[Form, ...]]  # by key: their case-folded letters without gaps. It may be empty
    max_key_letters: int
    sounds: Mapping[str, list[PhoneticForm]]  # by `Sound.classes`
    count: int  # the number of keywords that have a form
    languages: tuple[str, ...]  # in which to look up how common a word is
    trie: Trie
    skipped: tuple[str, ...]  # the keywords that the model cannot spell in any form

    @property
    def log_size(self) -> float:
        """Return a measure of the list's length, by which a longer list needs stronger evidence.

        In a long list each keyword is less likely to be said, and more of them resemble other words.
        """
        return math.log1p(self.count / SHORT_LIST_KEYWORDS)

    @property
    def skipped_warning(self) -> str:
        """Return the warning that names the skipped keywords."""
        names = ", ".join(map(repr, self.skipped[:MAX_NAMED_KEYWORDS]))
        if len(self.skipped) > MAX_NAMED_KEYWORDS:
            names += f" and {len(self.skipped) - MAX_NAMED_KEYWORDS} more"
        return f"Skipped, since the model cannot spell it: {names}. Say how it sounds, as in SQL=sequel."
