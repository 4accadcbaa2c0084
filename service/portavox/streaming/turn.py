"""The interface between a live session and the way in which its model transcribes a turn while it grows."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from portavox.engine import Lane, Ticket
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import Stages, WordUpdates
from portavox.streaming.partials import PartialPacer
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

MAX_JITTER_SECONDS = 0.5  # a stream that is further ahead of the clock than this is not in real time

# Asks to end the turn at a time in seconds, with the rest starting a new turn. Returns whether that was done.
Split = Callable[[float], bool]


class TurnContext(NamedTuple):
    """What a session gives each of its turns."""

    ticket: Ticket
    resolved: ResolvedRequest
    stages: Stages
    pacer: PartialPacer
    final_lane: Callable[[], Lane]  # returns the lane for work that must not be dropped
    channel: int | None  # None where the channels are mixed


class Turn(ABC):
    """One utterance. The buffer gives it audio, while the session iterates over its `stable_words`.

    Audio can arrive, and the turn can end, before that iteration begins, if the last turn is unfinished.
    All times count from the start of the turn.
    """

    def __init__(self, number: int, context: TurnContext) -> None:
        self.number = number
        self.resolved = context.resolved
        self.samples = 0
        self.unstable_words: Sequence[Word] = ()  # the current guess at what follows the stable words
        self.missed: list[Span] = []  # speech that got no words
        self.kept_audio: list[Waveform] = []  # all its blocks, which the buffer keeps only for diarization
        self.follows_closely = False  # whether it began soon enough after the previous turn to continue it
        self.discarded = False
        self.ended = asyncio.Event()
        self._started_at = time.monotonic()

    @property
    def seconds(self) -> float:
        return self.samples / SAMPLE_RATE

    @property
    def is_real_time(self) -> bool:
        """Return whether the audio arrives no faster than it is spoken."""
        return self.seconds <= time.monotonic() - self._started_at + MAX_JITTER_SECONDS

    @property
    @abstractmethod
    def backlog_seconds(self) -> float:
        """Return how much audio is held only because the device has not got to it yet."""

    @abstractmethod
    def add(self, block: Waveform, pause_start: int | None = None) -> None:
        """Add audio, which may be empty, and count it in `samples`.

        If the speaker has paused, `pause_start` is the same value for as long as that lasts. The turn then
        has all its audio, unless the speaker resumes.
        """

    @abstractmethod
    def end(self, discard: bool = False) -> None:
        """Set `ended` and `discarded`. The remaining audio is transcribed, unless it is discarded."""

    @abstractmethod
    def cut(self, seconds: float) -> Waveform | None:
        """End the turn at the earlier time that it gave to `split`, and return the audio after it.

        Returns None, and changes nothing, if the turn cannot be cut there.
        """

    @abstractmethod
    async def words_at_pause(self) -> Sequence[Word]:
        """Wait for the last words before the current pause. There are none if transcription fails."""

    @abstractmethod
    def stable_words(self, previous: "Turn | None", split: Split) -> WordUpdates:
        """Transcribe the turn until it has ended. After each result, yield the newly stable words, if any.

        `unstable_words` is up to date at each yield. `previous` is the turn before, which is finished.
        Keep no reference to it, or a session would hold all its turns.
        """
