"""Dividing a stream of samples into turns."""

import math
import time
from collections.abc import Callable

import numpy as np

from portavox.pipeline.chunking import PAUSE
from portavox.streaming.detector import SHORTEST_TAIL, Detector, Endpointing
from portavox.streaming.events import Committed, Event, SpeechStarted, SpeechStopped
from portavox.streaming.turn import Turn
from portavox_models.results import SAMPLE_RATE, Waveform

UNCLAIMED = 30 * SAMPLE_RATE  # audio with no speech in it that is kept, in case the client commits it
_WIDTH = np.dtype(np.float32).itemsize


class _BeforeCommit(Endpointing):
    """Finds the pauses in which a client that has a detector of its own is about to commit."""

    silence_duration_ms: int = 1_000

    @property
    def tail(self) -> int:
        return SHORTEST_TAIL


class Buffer:
    def __init__(
        self, open_turn: Callable[[], Turn], max_seconds: float, announce: Callable[[Event], None]
    ) -> None:
        self.turn: Turn | None = None
        self.position = 0  # samples since the session began
        self._open_turn, self._announce = open_turn, announce
        self._max_seconds = max_seconds
        self._detector: Detector | None = None
        self._pauses = Detector(_BeforeCommit(), 0)  # for when there is none
        self._held = bytearray()  # the latest samples, which are in no turn yet
        self._announced = False  # whether the turn began with SpeechStarted
        self._previous: int | None = None
        self._ended_at = -math.inf, -math.inf  # that turn, in the audio and on the clock

    def detect(self, options: Endpointing | None) -> None:
        if not options:
            self._detector = None
        elif self._detector:
            self._detector.options = options
        else:
            self._detector = Detector(options, self.position, speaking=self.turn is not None)

    @property
    def is_empty(self) -> bool:
        return not self.turn and not self._held

    @property
    def undecided(self) -> Endpointing | None:
        """The detector's options, while it waits for `decide`."""
        return self._detector.options if self._detector and self._detector.is_undecided else None

    def has_room(self, seconds: float) -> bool:
        """With a detector there always is, since a full turn is committed."""
        return bool(self._detector) or seconds + (self.turn.seconds if self.turn else 0) <= self._max_seconds

    def append(self, block: Waveform) -> None:
        self._held += block.tobytes()
        self.position += len(block)
        if self._detector:
            self._detector.feed(block)
            self._follow(self._detector)
        elif self._held:
            self._claim(self.position, self._pause_after(block))

    def decide(self, patience_ms: int) -> None:
        if self._detector:
            self._detector.patience_ms = patience_ms
            self._follow(self._detector)

    def commit(self) -> None:
        pause = (self._detector or self._pauses).pause
        self._restart()
        self._end(self.position, pause)

    def clear(self) -> None:
        if self.turn:
            self.turn.end(discard=True)
        self._restart()
        self.turn, self._announced, self._ended_at = None, False, (-math.inf, -math.inf)
        self._held.clear()

    def split(self, turn: Turn, seconds: float) -> bool:
        """End a detected turn at a time that has passed. The speech since then begins the next."""
        if turn is not self.turn or not self._detector or (rest := turn.cut(seconds)) is None:
            return False
        self._held[:0] = rest.tobytes()
        self._close(turn)
        self._start(self._held_from)
        self._claim(self._detector.spoken_until, self._detector.pause)
        return True

    def _follow(self, detector: Detector) -> None:
        while (edge := detector.next_edge()) is not None:
            if detector.speaking:
                self._start(edge)
            else:
                self._end(edge)
        if not self.turn:
            self._take(self.position - UNCLAIMED)
            return
        turn = self._claim(detector.spoken_until, detector.pause)
        if turn.seconds >= self._max_seconds and not detector.is_undecided:
            self.commit()

    def _pause_after(self, block: Waveform) -> int | None:
        if not (self.turn and self.turn.is_paced):  # a commit would be here before any text
            return None
        self._pauses.feed(block)
        while self._pauses.next_edge() is not None:
            pass
        return self._pauses.pause

    def _restart(self) -> None:
        (self._detector or self._pauses).restart()

    def _start(self, position: int) -> None:
        self._take(position)
        turn, self._announced = self._open(), True
        self._announce(SpeechStarted(turn.number, self._held_from / SAMPLE_RATE))

    def _end(self, position: int, pause: int | None = None) -> None:
        turn = self._claim(position, pause)
        turn.end()
        self._close(turn)

    def _open(self) -> Turn:
        self.turn = self._open_turn()
        in_audio, on_clock = self._ended_at  # a client may send nothing between its turns
        self.turn.follows = max(self._held_from / SAMPLE_RATE - in_audio, time.monotonic() - on_clock) < PAUSE
        return self.turn

    def _close(self, turn: Turn) -> None:
        end = self._held_from / SAMPLE_RATE
        if self._announced:
            self._announce(SpeechStopped(turn.number, end))
        self._announce(Committed(turn.number, self._previous))
        self.turn, self._announced, self._previous = None, False, turn.number
        self._ended_at = end, time.monotonic()

    def _claim(self, position: int, pause: int | None) -> Turn:
        """Give the turn the audio up to `position`."""
        turn = self.turn or self._open()
        turn.add(self._take(position), pause)
        return turn

    def _take(self, position: int) -> Waveform:
        size = max(0, position - self._held_from) * _WIDTH
        taken = np.frombuffer(self._held[:size], np.float32)
        del self._held[:size]
        return taken

    @property
    def _held_from(self) -> int:
        return self.position - len(self._held) // _WIDTH
