"""The search for the highest load that passes."""

from collections.abc import Awaitable, Callable

RESOLUTION = 0.1  # stop once the loads that pass and fail are this close, as a share of the first
MAX_LEVELS = 14


async def sweep(passes: Callable[[float], Awaitable[bool]], start: float, *, whole: bool) -> float | None:
    """Double the load until it fails, then bisect. `whole` keeps it an integer. None if nothing passed."""
    good, bad, load = 0.0, None, start
    for _ in range(MAX_LEVELS):
        if await passes(load):
            good = load
        else:
            bad = load
        load = 2 * good if bad is None else (good + bad) / 2
        load = int(load) if whole else load
        hopeless = not good and not whole and load < start / 16
        if load == good or hopeless or (bad is not None and bad <= good * (1 + RESOLUTION)):
            break
    return good or None
