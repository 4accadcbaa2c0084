"""The worker runs the models: on one long-lived thread for the device, and a few for the host's share."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from portavox.engine.scheduler import ModelLimits
from portavox.settings import ModelSettings
from portavox_models.steps import Steps, Value, advance
from portavox_models.tasks import Task

if TYPE_CHECKING:
    from portavox_models import Recognizer
    from portavox_models.runtime.batch import Batch
    from portavox_models.runtime.runner import Outputs

MEMORY_READING_INTERVAL_SECONDS = 1.0
HOST_THREADS = 3  # to finish the previous batch, prepare the next, and prepare one that overtakes the next


def load_recognizer(settings: ModelSettings) -> "Recognizer":
    from portavox_models import Recognizer  # torch takes seconds to import, and probes must answer meanwhile

    return Recognizer.load(**{name: getattr(settings, name) for name in ModelSettings.model_fields})


def limits_of(model: "Recognizer") -> ModelLimits:
    """Describe a model to the scheduler. Each call looks the runner up, since reloading replaces it."""
    return ModelLimits(
        padded_seconds=lambda lengths: model.runner.padded_seconds(lengths),
        max_batch_seconds=lambda: model.runner.max_batch_seconds,
    )


@dataclass(eq=False)
class Computation:
    """The progress of one batch through its model."""

    model: "Recognizer"
    inputs: "Future[Batch]"  # done once the clips are padded and their upload has begun
    steps: "Steps[Outputs] | None" = None  # from the first time slice on


class Worker:
    """Owns the threads. The device's thread never changes: vendor libraries keep tuned plans per thread."""

    def __init__(self) -> None:
        self.memory_bytes = 0  # read on the device's thread, so that a scrape never waits for a hung driver
        self._memory_read_at = -math.inf
        self._device = ThreadPoolExecutor(1, "device")
        self._host = ThreadPoolExecutor(HOST_THREADS, "batch")

    async def load(self, load: Callable[[], "Recognizer"]) -> "Recognizer":
        model = await asyncio.wrap_future(self._device.submit(load))
        await asyncio.wrap_future(self._device.submit(self._read_memory, model))
        return model

    async def usual_entropy(self, model: "Recognizer") -> float:
        return await asyncio.wrap_future(self._device.submit(model.runner.usual_entropy))

    def unload(self, model: "Recognizer") -> asyncio.Future[None]:
        unloading = self._device.submit(model.unload)
        self._device.submit(self._read_memory, model)
        return asyncio.wrap_future(unloading)

    async def reload(self, model: "Recognizer") -> None:
        """Load a model again on a temporary thread, while the other models go on computing.

        The thread ends afterwards, because its idle OpenMP team would slow down the device's thread.
        """
        loader = ThreadPoolExecutor(1, "load")
        loading = loader.submit(model.reload)
        loader.shutdown(wait=False)
        await asyncio.wrap_future(loading)
        self._device.submit(self._read_memory, model)

    def prepare(self, model: "Recognizer", tasks: Sequence[Task[Any]]) -> Computation:
        """Start to pad and upload a batch, on a host thread."""
        return Computation(model, self._host.submit(model.runner.prepare, tasks))

    async def compute(
        self, computation: Computation, max_seconds: float, should_end: Callable[[], bool]
    ) -> tuple["Outputs | None", float]:
        """Run one time slice. Return the outputs, or None if steps remain, and the seconds that it took."""
        if computation.steps is None:
            # The device's thread waits for the inputs itself, which spares a trip through a busy event loop.
            # It does so in a call of its own, so that the wait is not timed as compute.
            self._device.submit(computation.inputs.exception)
            computation.steps = _steps(computation.model, computation.inputs)
        return await self.run_steps(computation.model, computation.steps, max_seconds, should_end)

    async def run_steps(
        self, model: "Recognizer", steps: Steps[Value], max_seconds: float, should_end: Callable[[], bool]
    ) -> tuple[Value | None, float]:
        """Run one time slice of any work on the device's thread, and return as `compute` does."""
        running = self._device.submit(self._run_slice, model, steps, max_seconds, should_end)
        return await asyncio.wrap_future(running)

    async def finish(self, model: "Recognizer", outputs: "Outputs") -> list[Any]:
        """Turn a batch's outputs into one result for each task, on a host thread."""
        return await asyncio.wrap_future(self._host.submit(model.runner.finish, outputs))

    def close(self) -> None:
        self._device.shutdown(wait=False)
        self._host.shutdown(wait=False)

    def _run_slice(
        self, model: "Recognizer", steps: Steps[Value], max_seconds: float, should_end: Callable[[], bool]
    ) -> tuple[Value | None, float]:
        start = time.monotonic()
        outputs = advance(steps, max_seconds, should_end)
        end = time.monotonic()
        if end - self._memory_read_at > MEMORY_READING_INTERVAL_SECONDS:
            self._read_memory(model)
        return outputs, end - start

    def _read_memory(self, model: "Recognizer") -> None:
        self.memory_bytes = model.runner.memory_bytes()  # of the whole process, not of this model alone
        self._memory_read_at = time.monotonic()


def _steps(model: "Recognizer", inputs: "Future[Batch]") -> Steps["Outputs"]:
    """Yield the steps of a batch. An error in preparing it is raised by the first step."""
    return (yield from model.runner.compute_in_steps(inputs.result()))
