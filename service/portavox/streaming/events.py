"""The events that a live session sends to its client. Turns are numbered from 1, and times are in seconds."""

from collections.abc import Sequence
from typing import NamedTuple

from portavox.transcript import Redaction, TranscriptWarning
from portavox_models.results import Word


class SpeechStarted(NamedTuple):
    """Endpointing has found the start of a turn."""

    turn: int
    time: float  # from the start of the session


class SpeechStopped(NamedTuple):
    """A turn that began with `SpeechStarted` has ended."""

    turn: int
    time: float  # from the start of the session
    is_split: bool = False  # whether it was only too long, so that the next turn starts at once


class Committed(NamedTuple):
    """A turn has all its audio. `Final` or `Failed` follows."""

    turn: int
    previous: int | None  # the turn that was committed before this one


class Stable(NamedTuple):
    """More words of a turn have become stable. They are never taken back."""

    turn: int
    words: Sequence[Word]  # timed from the start of the turn
    is_first: bool  # whether these are the turn's first words


class Interim(NamedTuple):
    """The current guess at what follows an open turn's stable words. It replaces the guess before it."""

    turn: int
    words: Sequence[Word]  # timed from the start of the turn


class Final(NamedTuple):
    """A turn's final transcript, which consists of the words of all its `Stable` events.

    With diarization, they now have their speakers.
    """

    turn: int
    words: Sequence[Word]
    seconds: float  # the length of the turn's audio
    warnings: Sequence[TranscriptWarning]
    redactions: Sequence[Redaction] | None = None  # None unless redaction is on


class Failed(NamedTuple):
    """A turn could not be transcribed. The session continues."""

    turn: int
    error: Exception


Event = SpeechStarted | SpeechStopped | Committed | Stable | Interim | Final | Failed
