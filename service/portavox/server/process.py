"""The serving process from start to end: bind, load, serve, drain."""

import asyncio
import ctypes
import gc
import ipaddress
import logging
import platform
import signal
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.loops.auto import auto_loop_factory

from portavox.engine import State, load_recognizer
from portavox.pipeline.language.identifier import load_languages
from portavox.server.access import Keys
from portavox.server.app import create_app
from portavox.server.connection import Connection
from portavox.server.realtime.connection import SessionConnection
from portavox.server.realtime.route import MAX_MESSAGE_BYTES
from portavox.server.service import Service
from portavox.settings import Settings, misspelt_variables
from portavox.sizing import sizing_for
from portavox.telemetry import tracing
from portavox_models.errors import DeviceLostError, PortavoxError, SpeakerModelError

if TYPE_CHECKING:
    from portavox_models import Recognizer

log = logging.getLogger(__name__)

_KEEP_ALIVE = 75  # seconds; longer than proxies keep an idle connection, so that they close it first
_LOOPBACK = "127.0.0.1", "::1", "::ffff:127.0.0.1"
_OPEN_FILES = 65_536
_GIL_TURN = 0.001  # seconds; the device's thread asks anew after each operator, and Python's turns are 5 ms
_YOUNG_OBJECTS = 100_000  # between collections; more than the requests of a large batch make and free
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGEST_KEPT, _MOST_KEPT = 2**25, 2**29  # bytes of freed memory: in one block, and at the top of a heap
LAST_WRITES = 10  # seconds for finished replies to leave their buffers at the end


class Entrance(Protocol):
    """How requests reach an application: by a port, or from the front of a node."""

    url: str
    wyoming: socket.socket | None
    stop: asyncio.Event

    async def serve(self, app: ASGIApp) -> None:
        """Returns once `stop` is set and the last replies have left."""


class Port:
    """Making one checks every setting and takes the port, so that mistakes show before any download."""

    def __init__(self, settings: Settings, keys: Keys) -> None:
        _check_spool(settings)
        _allow_many_files()
        self.stop = asyncio.Event()
        self._settings, self._tls = settings, _tls_context(settings)
        self._socket = _listen(settings.host, settings.port, "--port")
        for given, meant in misspelt_variables().items():
            log.warning("%s is not a setting, and is ignored. Did you mean %s?", given, meant)
        host, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(host)
        if not address.is_loopback and not keys:
            log.warning("Listening on %s with no --api-key: anyone who can reach it can use it", host)
        host = "localhost" if address.is_unspecified else settings.host
        host = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if settings.tls_cert else 'http'}://{host}:{port}"
        self.wyoming: socket.socket | None = None
        if settings.wyoming_port is not None:
            if keys and not address.is_loopback and not settings.wyoming_allow:
                raise PortavoxError(
                    f"--wyoming-port on --host {settings.host} would bypass the API keys. "
                    "Name the addresses or networks that may use it with --wyoming-allow "
                    "(PORTAVOX_WYOMING_ALLOW), such as 192.168.1.0/24."
                )
            self.wyoming = _listen(settings.host, settings.wyoming_port, "--wyoming-port")
            uri = f"tcp://{host}:{self.wyoming.getsockname()[1]}"
            log.info("Listening for Wyoming", extra={"fields": {"wyoming": uri}})
            if keys and not settings.wyoming_allow:
                log.warning("Wyoming has no keys: anyone who can reach %s can use it", uri)

    async def serve(self, app: ASGIApp) -> None:
        log.info("Listening, and loading the model", extra={"fields": {"url": self.url}})
        await _Http(_http_config(app, self._settings, self._tls), self.stop).serve([self._socket])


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
        device = engine.recognizer.backend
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
        if engine.recognizer.backend.backend != "cpu":
            _tune_for_many_requests()
        log.info("Ready", extra={"fields": {"model": engine.recognizer.name}})
        on_ready()
        await engine.run()


class _Http(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: asyncio.Event) -> None:
        super().__init__(config)
        self.stop = stop

    async def main_loop(self) -> None:
        """Wake only to renew the Date header. uvicorn would poll ten times a second, beside every batch."""
        while not self.stop.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would close the port at once, leaving no /readyz to ask, and then die by the signal."""
        yield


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
    settings = settings.sized(sizing_for(recognizer.backend))
    recognizer.warm_up(settings.max_batch_size, settings.max_batch_seconds)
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


def _http_config(app: ASGIApp, settings: Settings, tls: ssl.SSLContext | None) -> uvicorn.Config:
    proxies = settings.forwarded_allow_ips
    return uvicorn.Config(
        app,
        http=cast(type[asyncio.Protocol], partial(Connection, stall_timeout=settings.stall_timeout)),
        ws=cast(type[asyncio.Protocol], partial(SessionConnection, stall_timeout=settings.stall_timeout)),
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # one small read could inflate into gigabytes of messages
        ws_ping_timeout=None,  # a pong may wait behind audio that is held back; --idle-timeout finds the dead
        ssl_context_factory=(lambda *_: tls) if tls else None,
        lifespan="off",
        log_config=None,
        access_log=False,
        forwarded_allow_ips="*" if "*" in proxies else [*_LOOPBACK, *proxies],
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=LAST_WRITES,
    )


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # never prompt
    except OSError as error:
        message = f"--tls-cert and --tls-key are not a PEM certificate and its unencrypted key: {error}"
        raise PortavoxError(message) from error
    return context


def _check_spool(settings: Settings) -> None:
    try:
        tempfile.TemporaryFile(dir=settings.spool_dir).close()
    except OSError as error:
        folder = settings.spool_dir or "the temporary folder"
        raise PortavoxError(f"--spool-dir: cannot write to {folder}: {error.strerror}") from error


def _allow_many_files() -> None:
    """Each upload holds a socket and a file, and the usual soft limit is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _listen(host: str, port: int, flag: str) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 where a name has both
        return socket.create_server(address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise PortavoxError(f"cannot listen on --host {host} {flag} {port}: {reason}") from error
