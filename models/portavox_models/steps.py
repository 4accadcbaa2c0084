"""Preemptible work: a generator that yields wherever more urgent work may take over the device."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import TypeVar, cast

Value = TypeVar("Value")
Steps = Generator[None, None, Value]  # the generator returns a Value once its last step is done


def advance(
    steps: Steps[Value], seconds: float, should_stop: Callable[[], bool] = lambda: False
) -> Value | None:
    """Take steps for about `seconds`, or until `should_stop`. Return the result, or None if steps remain."""
    deadline = time.monotonic() + seconds
    try:
        next(steps)
        while time.monotonic() < deadline and not should_stop():
            next(steps)
    except StopIteration as end:
        return cast(Value, end.value)
    return None


def at_once(steps: Steps[Value]) -> Value:
    """Take all the steps without a pause, and return the result."""
    return cast(Value, advance(steps, math.inf))


def within(context: Callable[[], AbstractContextManager[object]], steps: Steps[Value]) -> Steps[Value]:
    """Run each step inside a new `context()`, and leave it between steps.

    PyTorch's modes belong to the thread, so a `with` around a `yield` would impose them on other work.
    """
    while True:
        with context():
            try:
                next(steps)
            except StopIteration as end:
                return cast(Value, end.value)
        yield
