"""How often a session asks for a partial."""

import math
import time

SHORTEST_STEP, LONGEST_STEP = 0.5, 5.0
BUSY_STEP = 3.0  # a lone session on a CPU stays under this
REST = 2  # times what a partial took, which leaves a slow device half free
MEMORY = 15.0  # seconds. Turns that are shorter than the step have no partial to measure it by


class Pace:
    """It outlives a turn, or every sentence would crowd a busy device again."""

    def __init__(self) -> None:
        self.step = SHORTEST_STEP  # seconds of new audio between two partials
        self._recorded_at = -math.inf

    @property
    def is_busy(self) -> bool:
        return self.step >= BUSY_STEP

    def is_due(self, new_seconds: float) -> bool:
        return new_seconds >= self.step

    def record(self, took: float, waited: float) -> None:
        """`waited`, the part of `took` spent in the queue, counts once more: others want the device."""
        self.step = min(max(SHORTEST_STEP, REST * took + waited), LONGEST_STEP)
        self._recorded_at = time.monotonic()

    def begin_turn(self) -> None:
        """A turn's first partials are short, and so cheaper than the last one was."""
        if not self.is_busy or time.monotonic() - self._recorded_at > MEMORY:
            self.step = SHORTEST_STEP
