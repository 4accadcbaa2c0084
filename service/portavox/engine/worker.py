"""The one long-lived thread that loads the model and runs every batch."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from portavox.settings import ModelSettings
from portavox_models.results import Job, Result

if TYPE_CHECKING:
    from portavox_models import Recognizer

_MEMORY_INTERVAL = 1.0  # seconds between readings


def load_recognizer(settings: ModelSettings) -> "Recognizer":
    from portavox_models import Recognizer  # torch takes seconds to import, and probes must answer meanwhile

    return Recognizer.load(**{name: getattr(settings, name) for name in ModelSettings.model_fields})


class Worker:
    """The thread never changes: vendor libraries keep their tuned plans per thread."""

    recognizer: "Recognizer"

    def __init__(self) -> None:
        self.memory_bytes = 0  # read on the thread, so that a scrape never waits for a hung driver
        self._memory_read_at = -math.inf
        self._thread = ThreadPoolExecutor(1, "device")

    async def load(self, load: Callable[[], "Recognizer"]) -> None:
        self.recognizer = await asyncio.wrap_future(self._thread.submit(load))
        await asyncio.wrap_future(self._thread.submit(self._read_memory))

    def run(self, jobs: Sequence[Job]) -> asyncio.Future[tuple[list[Result], float]]:
        """The results of one batch, and the seconds it took."""
        return asyncio.wrap_future(self._thread.submit(self._run, jobs))

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _run(self, jobs: Sequence[Job]) -> tuple[list[Result], float]:
        start = time.monotonic()
        results = self.recognizer.run(jobs)
        end = time.monotonic()
        if end - self._memory_read_at > _MEMORY_INTERVAL:
            self._read_memory()
        return results, end - start

    def _read_memory(self) -> None:
        self.memory_bytes = self.recognizer.memory_bytes()
        self._memory_read_at = time.monotonic()
