"""Where turns start, pause and stop."""

from collections import deque
from typing import Literal

from pydantic import BaseModel, Field

from portavox.pipeline.vad import WINDOW, Voice
from portavox_models.results import SAMPLE_RATE, Waveform

MILLISECOND = SAMPLE_RATE // 1000  # all lengths and positions here are in samples
SHORTEST_SPEECH = 2 * WINDOW  # a click is shorter
# Kept after the speech, since words end more softly than the detector hears.
SHORTEST_TAIL, LONGEST_TAIL = 2 * WINDOW, 8 * WINDOW
HEAD_START = 7 * WINDOW  # of the silence, in which the turn is heard. It comes out of the tail
HYSTERESIS = 0.7  # speech goes on while its probability is above this share of the threshold
# Milliseconds of silence after a complete sentence, and after an unfinished one. The second are OpenAI's.
_EAGERNESS = {"high": (100, 2_000), "medium": (200, 4_000), "auto": (200, 4_000), "low": (400, 8_000)}


class Endpointing(BaseModel):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    eagerness: Literal["auto", "low", "medium", "high"] = "auto"
    threshold: float = Field(default=0.5, ge=0, le=1)  # the probability of speech at which a turn starts
    prefix_padding_ms: int = Field(default=300, ge=0, le=10_000)
    silence_duration_ms: int = Field(default=500, ge=0, le=10_000)

    @property
    def is_semantic(self) -> bool:
        return self.type == "semantic_vad"

    @property
    def shortest_ms(self) -> int:
        """The least silence that can end a turn."""
        usual = self.silence_duration_ms
        return min(usual, _EAGERNESS[self.eagerness][0]) if self.is_semantic else usual

    @property
    def longest_ms(self) -> int:
        return max(self.silence_duration_ms, _EAGERNESS[self.eagerness][1])

    @property
    def tail(self) -> int:
        return min(max(SHORTEST_TAIL, self.shortest_ms * MILLISECOND - HEAD_START), LONGEST_TAIL)


class Detector:
    def __init__(self, options: Endpointing, position: int, speaking: bool = False) -> None:
        self.options = options
        self.speaking = speaking
        self.patience_ms: int | None = None  # the silence that ends this pause's turn, by what was said
        self._voice = Voice()
        self._probabilities: deque[float] = deque()  # of windows that are yet to be judged
        self._position = position  # of the end of the last window that was judged
        self._steady_at = position  # the end of the last window that agreed with `speaking`

    @property
    def spoken_until(self) -> int:
        """How much audio is certain to belong to the turn that is being spoken."""
        return min(self._position, self._steady_at + self.options.tail)

    @property
    def pause(self) -> int | None:
        """Where the speech stopped, if the turn is complete unless it resumes."""
        return self._steady_at if self.speaking and self._lasted >= self.options.tail else None

    @property
    def is_undecided(self) -> bool:
        """Whether it can go no further until `patience_ms` is set."""
        is_open = self.speaking and self.options.is_semantic and self.patience_ms is None
        return is_open and self.pause is not None and self._has_lasted(self.options.shortest_ms)

    @property
    def _lasted(self) -> int:
        return self._position - self._steady_at

    def feed(self, block: Waveform) -> None:
        self._probabilities += self._voice.feed(block)

    def next_edge(self) -> int | None:
        """Go on until `speaking` changes. Returns where the turn's audio begins or ends, with its padding."""
        options = self.options
        while not self.is_undecided:
            if not self.speaking and self._lasted >= SHORTEST_SPEECH:
                return self._turn_over(self._steady_at - options.prefix_padding_ms * MILLISECOND)
            window = self.patience_ms if options.is_semantic else options.silence_duration_ms
            if self.speaking and window is not None and self._has_lasted(window):
                return self._turn_over(self.spoken_until)
            if not self._probabilities:
                break
            self._position += WINDOW
            threshold = options.threshold * (HYSTERESIS if self.speaking else 1)
            if (self._probabilities.popleft() >= threshold) == self.speaking:
                self._steady_at, self.patience_ms = self._position, None
        return None

    def restart(self) -> None:
        """The turn was ended from outside. Speech that goes on starts another."""
        self.speaking, self._steady_at, self.patience_ms = False, self._position, None

    def _has_lasted(self, milliseconds: int) -> bool:
        """The speech stopped, on average, in the middle of its last window."""
        return self._lasted > 0 and self._lasted + WINDOW // 2 >= milliseconds * MILLISECOND

    def _turn_over(self, position: int) -> int:
        self.speaking, self._steady_at, self.patience_ms = not self.speaking, self._position, None
        return position
