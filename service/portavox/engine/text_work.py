"""Runs long work on text, such as matching a script or laying out subtitles, where it delays no audio."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import ParamSpec, TypeVar

from portavox.engine.admission import Ticket
from portavox.pacing import Pacer

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

MAX_THREADS = 4  # each client has at most one of them


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """Return this process's pool, which decodes no uploads. A forked child gets a new one."""
    return ThreadPoolExecutor(MAX_THREADS, "text")


async def run_text_work(
    ticket: Ticket, work: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Value:
    """Call `work` on a thread. Its `paced` loops rest while the device computes, and stop on cancellation."""
    pacer = Pacer(should_rest=lambda: ticket.is_device_busy)
    paced_work = partial(pacer.run, partial(work, *args, **kwargs))
    try:
        return await ticket.client.run_in_order(_threads(os.getpid()), paced_work)
    finally:
        pacer.is_cancelled = True
