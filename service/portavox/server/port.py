"""Opens the listening sockets, and serves HTTP and WebSocket on them with uvicorn."""

import asyncio
import ipaddress
import logging
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

import uvicorn
from starlette.types import ASGIApp

from portavox.server.api_keys import Keys
from portavox.server.http_connection import HttpConnection
from portavox.server.realtime.route import MAX_MESSAGE_BYTES
from portavox.server.sockets.connection import WebSocketConnection
from portavox.settings import Settings, misspelt_variables
from portavox_models.errors import PortavoxError

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep an idle connection, so that they close it first
_LOOPBACK = "127.0.0.1", "::1", "::ffff:127.0.0.1"
_MAX_OPEN_FILES = 65_536
_FLUSH_TIMEOUT_SECONDS = 10  # at shutdown, for finished replies to leave their buffers


class Port:
    """The HTTP port, and the Wyoming port if there is one.

    The constructor checks the settings and binds the sockets, so that a mistake shows before a model is
    downloaded.
    """

    def __init__(self, settings: Settings, keys: Keys) -> None:
        _check_spool_dir(settings)
        _raise_open_file_limit()
        self.stop = asyncio.Event()
        self.http = HttpServer(settings, self.stop)
        self.listener = bind_socket(settings.host, settings.port, "--port")
        for given, meant in misspelt_variables().items():
            log.warning("%s is not a setting, and is ignored. Did you mean %s?", given, meant)
        host, port = self.listener.getsockname()[:2]
        address = ipaddress.ip_address(host)
        if not address.is_loopback and not keys:
            log.warning("Listening on %s with no --api-key: anyone who can reach it can use it", host)
        host = "localhost" if address.is_unspecified else settings.host
        if ":" in host:
            host = f"[{host}]"
        self.url = f"{'https' if settings.tls_cert else 'http'}://{host}:{port}"
        self.wyoming: socket.socket | None = None
        if settings.wyoming_port is not None:
            if keys and not address.is_loopback and not settings.wyoming_allow:
                raise PortavoxError(
                    f"--wyoming-port on --host {settings.host} would bypass the API keys. "
                    "Name the addresses or networks that may use it with --wyoming-allow "
                    "(PORTAVOX_WYOMING_ALLOW), such as 192.168.1.0/24."
                )
            self.wyoming = bind_socket(settings.host, settings.wyoming_port, "--wyoming-port")
            uri = f"tcp://{host}:{self.wyoming.getsockname()[1]}"
            log.info("Listening for Wyoming", extra={"fields": {"wyoming": uri}})
            if keys and not settings.wyoming_allow:
                log.warning("Wyoming has no keys: anyone who can reach %s can use it", uri)

    async def serve(self, app: ASGIApp) -> None:
        """Serve `app` until `stop` is set and the last replies have been sent."""
        self.announce()
        await self.http.serve_app(app, self.listener)

    def announce(self) -> None:
        log.info("Listening, and loading the model", extra={"fields": {"url": self.url}})


class HttpServer:
    """Serves HTTP and WebSocket, on a listening socket or on connections that were accepted elsewhere."""

    def __init__(
        self,
        settings: Settings,
        stop: asyncio.Event,
        connection_class: Callable[..., HttpConnection] = HttpConnection,
    ) -> None:
        self._settings = settings
        self._stop = stop
        self._tls = _tls_context(settings)
        self._new_connection = partial(connection_class, stall_timeout=settings.stall_timeout)
        self._handshakes: set[asyncio.Task[None]] = set()

    def serve_app(self, app: ASGIApp, *listeners: socket.socket) -> asyncio.Task[None]:
        """Start to serve `app`. The task ends once `stop` is set and the last replies have been sent."""
        config = _http_config(app, self._settings, self._tls, self._new_connection)
        self._uvicorn = _UvicornServer(config, self._stop)
        return asyncio.create_task(self._uvicorn.serve(list(listeners)))

    def adopt(self, client: socket.socket) -> None:
        """Serve a connection from which nothing has been read yet. Call `serve_app` first."""
        server = self._uvicorn
        connection = self._new_connection(
            config=server.config, server_state=server.server_state, app_state={}
        )
        task = asyncio.create_task(self._connect(connection, client))
        self._handshakes.add(task)
        task.add_done_callback(self._handshakes.discard)

    async def _connect(self, connection: HttpConnection, client: socket.socket) -> None:
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.setblocking(False)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, client, ssl=self._tls
            )
        except OSError:  # the client has left, or its TLS handshake has failed
            client.close()


class _UvicornServer(uvicorn.Server):
    """uvicorn's server, stopped by an event and not by signals."""

    def __init__(self, config: uvicorn.Config, stop: asyncio.Event) -> None:
        super().__init__(config)
        self.stop = stop

    async def main_loop(self) -> None:
        """Wake once a second to renew the Date header. uvicorn's faster polling would slow batches."""
        while not self.stop.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to `stop_signal`. uvicorn would close the port at once, so /readyz could not report a
        drain.
        """
        yield


def _http_config(
    app: ASGIApp,
    settings: Settings,
    tls: ssl.SSLContext | None,
    new_connection: Callable[..., HttpConnection],
) -> uvicorn.Config:
    proxies = settings.forwarded_allow_ips
    return uvicorn.Config(
        app,
        http=cast(type[asyncio.Protocol], new_connection),
        ws=cast(type[asyncio.Protocol], partial(WebSocketConnection, stall_timeout=settings.stall_timeout)),
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # compressed, one small read could inflate to gigabytes
        # A pong can be stuck behind audio that we have paused reading. --idle-timeout ends dead sessions
        # instead.
        ws_ping_timeout=None,
        ssl_context_factory=(lambda *_: tls) if tls else None,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        forwarded_allow_ips="*" if "*" in proxies else [*_LOOPBACK, *proxies],
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_FLUSH_TIMEOUT_SECONDS,
    )


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With no password given, OpenSSL would prompt for one.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        message = f"--tls-cert and --tls-key are not a PEM certificate and its unencrypted key: {error}"
        raise PortavoxError(message) from error
    return context


def _check_spool_dir(settings: Settings) -> None:
    try:
        tempfile.TemporaryFile(dir=settings.spool_dir).close()
    except OSError as error:
        folder = settings.spool_dir or "the temporary folder"
        raise PortavoxError(f"--spool-dir: cannot write to {folder}: {error.strerror}") from error


def _raise_open_file_limit() -> None:
    """Raise the soft limit on open files, usually 1,024, since each upload holds a socket and a file."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_OPEN_FILES)), hard))


def bind_socket(host: str, port: int, flag: str) -> socket.socket:
    """Return a listening socket. `flag` names the port's setting in an error."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 where a name has both
        return socket.create_server(address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise PortavoxError(f"cannot listen on --host {host} {flag} {port}: {reason}") from error
