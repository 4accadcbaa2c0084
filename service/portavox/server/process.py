"""The serving process from start to end: bind, load, serve, drain."""

import asyncio
import ctypes
import gc
import logging
import platform
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from starlette.types import ASGIApp
from uvicorn.loops.auto import auto_loop_factory

from portavox.engine import State, load_recognizer
from portavox.pipeline.language.identifier import load_languages
from portavox.server.api_keys import Keys
from portavox.server.app import create_app
from portavox.server.port import Port
from portavox.server.service import Service
from portavox.settings import Settings
from portavox.sizing import sizing_for
from portavox.telemetry import tracing
from portavox_models.errors import DeviceLostError, SpeakerModelError

if TYPE_CHECKING:
    from portavox_models import Recognizer

log = logging.getLogger(__name__)

_GIL_TURN = 0.001  # seconds; the device's thread asks anew after each operator, and Python's turns are 5 ms
_YOUNG_OBJECTS = 100_000  # between collections; more than the requests of a large batch make and free
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGEST_KEPT, _MOST_KEPT = 2**25, 2**29  # bytes of freed memory: in one block, and at the top of a heap


class Entrance(Protocol):
    """How requests reach an application: by a port, or from the front of a node."""

    url: str
    wyoming: socket.socket | None
    stop: asyncio.Event

    async def serve(self, app: ASGIApp) -> None:
        """Returns once `stop` is set and the last replies have left."""


class Server:
    """One device's process. It takes a port, unless it is given another entrance."""

    def __init__(self, settings: Settings, entrance: Entrance | None = None) -> None:
        self.service = Service(settings)
        self.keys = Keys(settings)
        self._app = create_app(self.service, self.keys)
        self._entrance = entrance or Port(settings, self.keys)
        self.url = self._entrance.url

    @property
    def running(self) -> str:
        """What serves, and where, once it has loaded."""
        engine = self.service.engine
        device = engine.recognizer.report
        return f"{', '.join(engine.models.choices)} on {device.name} in {device.precision.upper()}"

    def run(self, on_ready: Callable[[], None]) -> None:
        """Serve until a signal asks to stop. Raises if the model cannot be loaded or the device fails."""
        with tracing.exporting():
            run_loop(self._serve(on_ready))

    async def _serve(self, on_ready: Callable[[], None]) -> None:
        settings, engine = self.service.settings, self.service.engine
        stop = asyncio.create_task(stop_signal().wait())
        http = asyncio.create_task(self._entrance.serve(self._app))
        if self._entrance.wyoming:
            from portavox.server.wyoming.connection import listen

            await listen(self.service, self._entrance.wyoming)
        work = asyncio.create_task(self._work(on_ready))
        await asyncio.wait([stop, http, work], return_when=asyncio.FIRST_COMPLETED)
        stop.cancel()

        if engine.state is State.LOADING:
            work.cancel()
        else:
            log.info("Finishing accepted work")
        await self.service.drain(settings.shutdown_delay if engine.state is State.READY else 0)
        self._entrance.stop.set()
        await http
        if work.done() and not work.cancelled():
            work.result()
        if engine.state is State.HUNG:
            raise DeviceLostError("The device was hung when the server stopped.")
        log.info("Stopped")

    async def _work(self, on_ready: Callable[[], None]) -> None:
        engine = self.service.engine
        models = self.service.settings.for_each_model()
        await self.service.load(*(partial(_load_and_warm_up, each) for each in models))
        decoders = ThreadPoolExecutor(self.service.settings.max_decodes, "decode")
        asyncio.get_running_loop().set_default_executor(decoders)
        # Full collections would otherwise walk torch's million objects while requests wait.
        gc.freeze()
        if engine.recognizer.report.backend != "cpu":
            _tune_for_many_requests()
        log.info("Ready", extra={"fields": {"model": engine.recognizer.name}})
        on_ready()
        await engine.run()


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    # Not closed: that would wait for the threads, and one may be in a download or a hung driver.
    asyncio.Runner(loop_factory=auto_loop_factory()).run(main)


def stop_signal() -> asyncio.Event:
    """Set by SIGTERM or Ctrl-C. A second Ctrl-C ends the process at once."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
    return stop


def _load_and_warm_up(settings: Settings) -> "Recognizer":
    recognizer = load_recognizer(settings)
    settings = settings.sized(sizing_for(recognizer.report))
    recognizer.runner.warm_up(settings.max_batch_size, settings.max_batch_seconds)
    asyncio.run(load_languages(recognizer))
    if settings.speaker_model:
        try:
            recognizer.speaker_embedder.start()
        except SpeakerModelError as error:
            log.error("%s", error)
    return recognizer


def _tune_for_many_requests() -> None:
    """Beside a GPU the host's cost of a request is what limits the process, and memory is plentiful."""
    sys.setswitchinterval(_GIL_TURN)
    gc.set_threshold(_YOUNG_OBJECTS)
    if platform.libc_ver()[0] == "glibc":
        # It would hand each clip's buffers back to the kernel, which zeroes every page for the next clip.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
