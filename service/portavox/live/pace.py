"""How often a session guesses. A batch cannot be interrupted, so guesses must leave room for final texts."""

SHORTEST_STEP, LONGEST_STEP = 0.5, 5.0
BUSY_STEP = 2.0  # a lone session on a CPU stays under this
REST = 2  # times what a guess took, which leaves a slow device half free
COURTESY = 4  # times its wait in the queue: others want the device, and each of them rests only for itself


class Pace:
    """It outlives a turn, or every sentence would begin by crowding the device again."""

    def __init__(self) -> None:
        self.step = SHORTEST_STEP  # seconds of new audio between two guesses

    def is_due(self, new_seconds: float, paused: bool) -> bool:
        """A pause brings the guess forward, unless the device is busy: most pauses do not end the turn."""
        early = paused and new_seconds > 0 and self.step < BUSY_STEP
        return early or new_seconds >= self.step

    def record(self, took: float, waited: float) -> None:
        """Slow down at once, and recover by halves. `took` includes `waited`."""
        self.step = min(max(SHORTEST_STEP, self.step / 2, REST * took + COURTESY * waited), LONGEST_STEP)
