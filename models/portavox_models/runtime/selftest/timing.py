"""Times an operation on a device."""

import time
from collections.abc import Callable

import torch

from portavox_models.accelerator import graphs

CALLS_PER_ROUND, ROUNDS = 8, 5


def milliseconds(run: Callable[[], object], device: torch.device, as_graph: bool) -> float:
    """Return one call's time in the best round. `as_graph` leaves out launch overhead, as requests do."""

    def calls() -> None:
        for _ in range(CALLS_PER_ROUND):
            run()

    def seconds() -> float:
        start = time.perf_counter()
        replay()
        torch.ones(1, device=device).item()  # waits for the device
        return time.perf_counter() - start

    replay = graphs.record(calls) if as_graph else calls
    seconds()  # a warm-up round, in which libraries plan, compile and allocate
    return min(seconds() for _ in range(ROUNDS)) / CALLS_PER_ROUND * 1000
