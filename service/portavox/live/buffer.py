"""Dividing a stream of samples into turns."""

from collections.abc import Callable, Iterator

import numpy as np

from portavox.live.detector import Detector, Endpointing
from portavox.live.events import Committed, Event, SpeechStarted, SpeechStopped
from portavox.live.turn import Turn
from portavox_models.results import SAMPLE_RATE, Waveform

UNCLAIMED = 30 * SAMPLE_RATE  # audio with no speech in it that is kept, in case the client commits it
_WIDTH = np.dtype(np.float32).itemsize


class Buffer:
    """Its methods yield the events to send, and each event goes out before the step that it announces."""

    def __init__(self, open_turn: Callable[[], Turn], max_seconds: float) -> None:
        self.turn: Turn | None = None
        self.position = 0  # samples since the session began
        self._open_turn = open_turn
        self._max_seconds = max_seconds
        self._detector: Detector | None = None
        self._held = bytearray()  # the latest samples, which are in no turn yet
        self._announced = False  # whether the turn began with SpeechStarted
        self._previous: int | None = None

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

    def has_room(self, seconds: float) -> bool:
        """With a detector there always is, since a full turn is committed."""
        return bool(self._detector) or seconds + (self.turn.seconds if self.turn else 0) <= self._max_seconds

    def append(self, block: Waveform) -> Iterator[Event]:
        self._held += block.tobytes()
        self.position += len(block)
        if self._detector:
            yield from self._follow(self._detector, block)
        elif self._held:
            self._claim(self.position)

    def commit(self) -> Iterator[Event]:
        if self._detector:
            self._detector.restart()
        yield from self._end(self.position)

    def clear(self) -> None:
        if self.turn:
            self.turn.end(discard=True)
        if self._detector:
            self._detector.restart()
        self.turn, self._announced = None, False
        self._held.clear()

    def _follow(self, detector: Detector, block: Waveform) -> Iterator[Event]:
        for edge in detector.feed(block):
            yield from self._start(edge) if detector.speaking else self._end(edge)
        if not self.turn:
            self._take(self.position - UNCLAIMED)
        elif self._claim(detector.spoken_until, detector.paused).seconds >= self._max_seconds:
            yield from self.commit()

    def _start(self, position: int) -> Iterator[Event]:
        self._take(position)
        self.turn, self._announced = self._open_turn(), True
        yield SpeechStarted(self.turn.number, self._held_from / SAMPLE_RATE)

    def _end(self, position: int) -> Iterator[Event]:
        turn = self._claim(position)
        if self._announced:
            yield SpeechStopped(turn.number, self._held_from / SAMPLE_RATE)
        yield Committed(turn.number, self._previous)
        turn.end()
        self.turn, self._announced, self._previous = None, False, turn.number

    def _claim(self, position: int, paused: bool = False) -> Turn:
        """Give the turn the audio up to `position`."""
        self.turn = self.turn or self._open_turn()
        self.turn.add(self._take(position), paused)
        return self.turn

    def _take(self, position: int) -> Waveform:
        size = max(0, position - self._held_from) * _WIDTH
        taken = np.frombuffer(self._held[:size], np.float32)
        del self._held[:size]
        return taken

    @property
    def _held_from(self) -> int:
        return self.position - len(self._held) // _WIDTH
