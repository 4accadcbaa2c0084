"""Opens the listening sockets, and serves HTTP and WebSocket on them with uvicorn."""

import asyncio
import ipaddress
import logging
import socket
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

import uvicorn
from starlette.types import ASGIApp

from portavox.server.api_keys import Keys
from portavox.server.http_connection import Connection
from portavox.server.realtime.connection import SessionConnection
from portavox.server.realtime.route import MAX_MESSAGE_BYTES
from portavox.settings import Settings, misspelt_variables
from portavox_models.errors import PortavoxError

log = logging.getLogger(__name__)

_KEEP_ALIVE = 75  # seconds; longer than proxies keep an idle connection, so that they close it first
_LOOPBACK = "127.0.0.1", "::1", "::ffff:127.0.0.1"
_OPEN_FILES = 65_536
LAST_WRITES = 10  # seconds for finished replies to leave their buffers at the end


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
