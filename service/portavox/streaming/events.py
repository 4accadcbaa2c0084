"""What a session tells its client. Turns are numbered from 1, and times are in seconds."""

from collections.abc import Sequence
from typing import NamedTuple

from portavox.transcript import TranscriptWarning
from portavox_models.results import Word


class SpeechStarted(NamedTuple):
    turn: int
    time: float  # from the session's start


class SpeechStopped(NamedTuple):
    turn: int
    time: float


class Committed(NamedTuple):
    turn: int
    previous: int | None


class Stable(NamedTuple):
    """The words by which a turn's stable prefix has grown."""

    turn: int
    words: Sequence[Word]  # timed from the turn's start
    is_first: bool


class Final(NamedTuple):
    turn: int
    words: Sequence[Word]
    seconds: float
    warnings: Sequence[TranscriptWarning]


class Failed(NamedTuple):
    turn: int
    error: Exception


Event = SpeechStarted | SpeechStopped | Committed | Stable | Final | Failed
