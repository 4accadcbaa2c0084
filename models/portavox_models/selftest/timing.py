"""How long an operation takes on a device."""

import time
from collections.abc import Callable

import torch

from portavox_models.accelerator import graphs

CALLS, ROUNDS = 8, 5


def milliseconds(run: Callable[[], object], device: torch.device, as_graph: bool) -> float:
    """One call's time in the best round. Where requests replay graphs, Python's launches must not count."""

    def calls() -> None:
        for _ in range(CALLS):
            run()

    def seconds() -> float:
        start = time.perf_counter()
        replay()
        torch.ones(1, device=device).item()  # waits for the device
        return time.perf_counter() - start

    replay = graphs.record(calls) if as_graph else calls
    seconds()  # plans, compiles and allocates
    return min(seconds() for _ in range(ROUNDS)) / CALLS * 1000
