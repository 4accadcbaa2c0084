"""The input audio buffer of a live session, which divides a stream of samples into turns.

A turn ends when the endpointer finds its end, or when the client commits it.
"""

import math
import time
from collections.abc import Callable

import numpy as np

from portavox.pipeline.chunking import MIN_PAUSE_SECONDS
from portavox.streaming.endpointing import MIN_END_PADDING_SAMPLES, Endpointer, EndpointingOptions
from portavox.streaming.events import Committed, Event, SpeechStarted, SpeechStopped
from portavox.streaming.turn import Turn
from portavox_models.results import SAMPLE_RATE, Waveform

# Between turns this much audio without speech is kept, in case the client commits it.
MAX_UNASSIGNED_SAMPLES = 30 * SAMPLE_RATE
_SAMPLE_BYTES = np.dtype(np.float32).itemsize


class _CommitPauseOptions(EndpointingOptions):
    """Settings for noticing pauses when the client does its own endpointing.

    Such a client usually commits within a second of a pause, so transcription starts at the pause.
    """

    silence_duration_ms: int = 1_000

    @property
    def end_padding_samples(self) -> int:
        return MIN_END_PADDING_SAMPLES


class Buffer:
    """Assigns a session's audio to turns, and emits an event when a turn starts, stops or is committed."""

    def __init__(
        self, open_turn: Callable[[], Turn], max_seconds: float, emit: Callable[[Event], None]
    ) -> None:
        self.turn: Turn | None = None  # the open turn
        self.position = 0  # samples since the session began
        self._open_turn = open_turn
        self._max_seconds = max_seconds
        self._emit = emit
        self._endpointer: Endpointer | None = None
        self._pause_finder = Endpointer(_CommitPauseOptions(), 0)  # used while `_endpointer` is None
        self._unassigned = bytearray()  # the latest samples, which are in no turn yet
        self._sent_speech_started = False  # for the open turn
        self._previous_number: int | None = None
        # When the previous turn ended, in seconds of audio and by `time.monotonic`.
        self._previous_end_in_audio = -math.inf
        self._previous_end_on_clock = -math.inf

    def set_endpointing(self, options: EndpointingOptions | None) -> None:
        """Change how turns are detected. With None, only `commit` ends a turn."""
        if not options:
            self._endpointer = None
        elif self._endpointer:
            self._endpointer.options = options
        else:
            self._endpointer = Endpointer(options, self.position, speaking=self.turn is not None)

    @property
    def is_empty(self) -> bool:
        return not self.turn and not self._unassigned

    @property
    def pending_decision(self) -> EndpointingOptions | None:
        """Return the endpointing options while a pause waits for `decide`, and else None."""
        if self._endpointer and self._endpointer.awaits_decision:
            return self._endpointer.options
        return None

    def has_room(self, seconds: float) -> bool:
        """Return whether this much more audio fits within the limit on a turn's length."""
        if self._endpointer:
            return True  # a detected turn that reaches the limit is committed, and a new one starts
        return seconds + (self.turn.seconds if self.turn else 0) <= self._max_seconds

    def append(self, block: Waveform) -> None:
        self._unassigned += block.tobytes()
        self.position += len(block)
        if self._endpointer:
            self._endpointer.feed(block)
            self._apply_boundaries(self._endpointer)
        elif self._unassigned:
            self._assign_until(self.position, self._find_pause(block))

    def decide(self, required_silence_ms: int) -> None:
        """Tell semantic endpointing how much silence ends the turn at this pause, and let it continue."""
        if self._endpointer:
            self._endpointer.required_silence_ms = required_silence_ms
            self._apply_boundaries(self._endpointer)

    def commit(self) -> None:
        """End the turn now, with all the audio that has arrived."""
        pause_start = self._active_endpointer.pause_start
        self._active_endpointer.reset()
        self._end_turn(self.position, pause_start)

    def clear(self) -> None:
        """Discard the open turn and all unassigned audio."""
        if self.turn:
            self.turn.end(discard=True)
        self._active_endpointer.reset()
        self.turn = None
        self._sent_speech_started = False
        self._previous_end_in_audio = self._previous_end_on_clock = -math.inf
        self._unassigned.clear()

    def split(self, turn: Turn, seconds: float) -> bool:
        """End an open, detected turn after its first `seconds`, and start the next turn with the rest.

        Returns False, and changes nothing, if the turn cannot be split there.
        """
        if turn is not self.turn or not self._endpointer:
            return False
        rest = turn.cut(seconds)
        if rest is None:
            return False
        self._unassigned[:0] = rest.tobytes()
        self._close(turn, is_split=True)
        self._start_turn(self._unassigned_start)
        self._assign_until(self._endpointer.turn_audio_end, self._endpointer.pause_start)
        return True

    @property
    def _active_endpointer(self) -> Endpointer:
        return self._endpointer or self._pause_finder

    @property
    def _unassigned_start(self) -> int:
        return self.position - len(self._unassigned) // _SAMPLE_BYTES

    def _apply_boundaries(self, endpointer: Endpointer) -> None:
        """Start and end turns where the endpointer says, and pass the new audio to the open turn."""
        while (boundary := endpointer.next_boundary()) is not None:
            if endpointer.speaking:
                self._start_turn(boundary)
            else:
                self._end_turn(boundary)
        if not self.turn:
            self._pop_until(self.position - MAX_UNASSIGNED_SAMPLES)
            return
        turn = self._assign_until(endpointer.turn_audio_end, endpointer.pause_start)
        if turn.seconds >= self._max_seconds and not endpointer.awaits_decision:
            self.commit()

    def _find_pause(self, block: Waveform) -> int | None:
        """Return where the current pause began, if there is one, for a client that commits its own turns."""
        if not (self.turn and self.turn.is_real_time):
            return None  # when audio comes faster than real time, the commit arrives before any result
        self._pause_finder.feed(block)
        while self._pause_finder.next_boundary() is not None:
            pass
        return self._pause_finder.pause_start

    def _start_turn(self, position: int) -> None:
        """Open a detected turn at `position`, and drop the audio before it."""
        self._pop_until(position)
        turn = self._open()
        self._sent_speech_started = True
        self._emit(SpeechStarted(turn.number, self._unassigned_start / SAMPLE_RATE))

    def _end_turn(self, position: int, pause_start: int | None = None) -> None:
        turn = self._assign_until(position, pause_start)
        turn.end()
        self._close(turn)

    def _open(self) -> Turn:
        self.turn = self._open_turn()
        # The gap is measured on the clock too, because a client may send no audio between its turns.
        gap_in_audio = self._unassigned_start / SAMPLE_RATE - self._previous_end_in_audio
        gap_on_clock = time.monotonic() - self._previous_end_on_clock
        self.turn.follows_closely = max(gap_in_audio, gap_on_clock) < MIN_PAUSE_SECONDS
        return self.turn

    def _close(self, turn: Turn, is_split: bool = False) -> None:
        end = self._unassigned_start / SAMPLE_RATE
        if self._sent_speech_started:
            self._emit(SpeechStopped(turn.number, end, is_split))
        self._emit(Committed(turn.number, self._previous_number))
        self.turn = None
        self._sent_speech_started = False
        self._previous_number = turn.number
        self._previous_end_in_audio = end
        self._previous_end_on_clock = time.monotonic()

    def _assign_until(self, position: int, pause_start: int | None) -> Turn:
        """Give the audio before `position` to the open turn, or to a new one if none is open."""
        turn = self.turn or self._open()
        block = self._pop_until(position)
        turn.add(block, pause_start)
        if turn.resolved.request.speakers:
            turn.kept_audio.append(block)
        return turn

    def _pop_until(self, position: int) -> Waveform:
        """Remove and return the unassigned audio before `position`."""
        size = max(0, position - self._unassigned_start) * _SAMPLE_BYTES
        samples = np.frombuffer(self._unassigned[:size], np.float32)
        del self._unassigned[:size]
        return samples
