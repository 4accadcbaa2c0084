"""Tracks the progress of model loading, so that a supervisor can tell a slow start from a hung one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class LoadProgress:
    """Records when loading last made progress. The loading threads write it, and any thread may read it."""

    def __init__(self) -> None:
        self._last_step_at = time.monotonic()
        self._downloading: set[int] = set()  # the ids of the threads that are downloading

    def note_step(self) -> None:
        """Record that a weight was read, a check was run or a shape was warmed up."""
        self._last_step_at = time.monotonic()

    @contextmanager
    def downloading(self) -> Iterator[None]:
        """Count all of this block as progress. A download has its own timeouts, and may take hours."""
        self._downloading.add(threading.get_ident())
        try:
            yield
        finally:
            self.note_step()
            self._downloading.discard(threading.get_ident())

    def stalled_seconds(self) -> float:
        """Return the time since the last progress."""
        return 0.0 if self._downloading else time.monotonic() - self._last_step_at


load_progress = LoadProgress()  # one for the whole process
