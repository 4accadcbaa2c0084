"""Lets long pure-Python work on a thread be cancelled, and keeps it from starving the model of the GIL.

The model's thread gives up the GIL for every tensor operation, and then waits milliseconds to get it back
from a busy thread. Loops whose length a client controls therefore go through `paced`.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar
from typing import TypeVar

from portavox_models.steps import Steps, advance

Value = TypeVar("Value")

UNPACED_SECONDS = 0.05  # work runs this long before its first check, so short work never sleeps
WORK_SECONDS = 0.005  # the time between two later checks
REST_SECONDS = 0.05  # how long a check sleeps, to leave the GIL to the model

_pacer: ContextVar["Pacer | None"] = ContextVar("pacer", default=None)


class Pacer:
    """Controls one task: it sleeps at intervals while `should_rest`, and stops once `is_cancelled` is set."""

    def __init__(self, should_rest: Callable[[], bool]) -> None:
        self.is_cancelled = False
        self._should_rest = should_rest
        self._check_at = 0.0

    def run(self, work: Callable[[], Value]) -> Value:
        """Call `work` on this thread, with its `paced` loops under this pacer's control."""
        self._check_at = time.monotonic() + UNPACED_SECONDS
        token = _pacer.set(self)
        try:
            return work()
        finally:
            _pacer.reset(token)

    def check(self) -> None:
        """If a check is due, raise `CancelledError` for cancelled work, or sleep if the work should rest."""
        if time.monotonic() < self._check_at:
            return
        if self.is_cancelled:
            raise CancelledError
        if self._should_rest():
            time.sleep(REST_SECONDS)
        self._check_at = time.monotonic() + WORK_SECONDS


def checkpoint() -> None:
    """Let the current pacer pause or cancel the work here. Do nothing outside `Pacer.run`."""
    if pacer := _pacer.get():
        pacer.check()


def paced(items: Iterable[Value]) -> Iterator[Value]:
    """Yield the items, with a checkpoint before each."""
    if (pacer := _pacer.get()) is None:
        yield from items
        return
    for item in items:
        pacer.check()
        yield item


def run_paced(steps: Steps[Value]) -> Value:
    """Run a generator of steps to its end, with checkpoints between them, and return its result."""
    while (result := advance(steps, WORK_SECONDS)) is None:
        checkpoint()
    return result
