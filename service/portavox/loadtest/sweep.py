"""Searches for the highest load that meets the thresholds."""

from collections.abc import Awaitable, Callable

RESOLUTION = 0.1  # the search ends once a load fails that is at most this share above one that passed
MIN_SHARE_OF_START = 1 / 16  # a rate is not halved below this share of the first one
MAX_LEVELS = 14


async def sweep(passes: Callable[[float], Awaitable[bool]], start: float, *, integers: bool) -> float | None:
    """Return the highest load that passes, or None. The load doubles until it fails, and is then bisected.

    With `integers`, only whole loads are tried, as for a number of clients.
    """
    highest_passed = 0.0
    lowest_failed = None
    load = start
    for _ in range(MAX_LEVELS):
        if await passes(load):
            highest_passed = load
        else:
            lowest_failed = load

        if lowest_failed is None:
            load = 2 * highest_passed
        elif lowest_failed <= highest_passed * (1 + RESOLUTION):
            break
        else:
            load = (highest_passed + lowest_failed) / 2

        if integers:
            load = int(load)
        elif not highest_passed and load < start * MIN_SHARE_OF_START:
            break
        if load == highest_passed:  # no whole number lies between the loads that passed and failed
            break
    return highest_passed or None
