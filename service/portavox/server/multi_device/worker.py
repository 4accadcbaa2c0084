"""A worker process runs the usual server, but gets its requests from the router instead of a port."""

import asyncio
import os
import socket
import sys
import time
from collections.abc import Coroutine
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from starlette.types import ASGIApp, Message, Scope

from portavox.engine import State
from portavox.server.multi_device.channel import DONE, METRICS, READY_FOR_BODY, Channel
from portavox.server.multi_device.devices import explain
from portavox.server.port import FLUSH_TIMEOUT_SECONDS
from portavox.server.process import Server
from portavox.settings import Settings
from portavox.telemetry import logs
from portavox_models.errors import PortavoxError
from portavox_models.progress import load_progress

FAILED = "failed"  # the status of a worker's last report, which says why it exits
PROGRESS = "progress"  # not a real status: it reports that loading has made progress
_HEARTBEAT_SECONDS = 0.25


class Report(NamedTuple):
    """What a worker tells its supervisor."""

    status: str  # as /healthz gives it, or FAILED or PROGRESS
    detail: str = ""  # its description when it has just loaded, or why it failed


def run_worker(link: Connection, settings: Settings, number: int, workers: int) -> None:
    """Serve one device until told to stop. This is the worker process's entry point."""
    from portavox_models.accelerator import host

    logs.configure(settings.log_level, settings.log_format, worker=number)
    host.share_threads(workers)
    try:
        RouterLink(link).run(settings)
    except PortavoxError as error:
        link.send(Report(FAILED, explain(error, settings.device)))
        sys.exit(1)


class RouterLink:
    """A worker's source of requests. For each one, the router sends it one end of a new channel.

    For a Wyoming connection the router also sends the client's socket. The channel then only reports when the
    connection has ended.
    """

    url = ""
    wyoming: socket.socket | None = None  # the router holds the Wyoming port

    def __init__(self, link: Connection) -> None:
        self.stop = asyncio.Event()
        self._link, self._socket = link, socket.socket(fileno=os.dup(link.fileno()))
        self._requests: set[asyncio.Task[None]] = set()
        # They may be idle for ever, so a shutdown does not wait for them.
        self._wyoming_connections: set[asyncio.Task[None]] = set()

    def run(self, settings: Settings) -> None:
        self._server = Server(settings, self)
        if settings.wyoming_port is not None:
            from portavox.server.wyoming.connection import connection_handler

            self._wyoming_handler = connection_handler(self._server.service)
        self._server.run(on_ready=lambda: self._report(self._server.description))

    async def serve(self, app: ASGIApp) -> None:
        """Accept requests, and send the supervisor a heartbeat, until `stop` is set."""
        asyncio.get_running_loop().add_reader(self._socket, self._accept, app)
        last_report_at = time.monotonic()
        while not self.stop.is_set():
            self._report()
            now = time.monotonic()
            is_loading = self._server.service.status == State.LOADING
            if is_loading and load_progress.stalled_seconds() <= now - last_report_at:
                with suppress(OSError):
                    self._link.send(Report(PROGRESS))
            last_report_at = now
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop.wait(), _HEARTBEAT_SECONDS)
        if self._requests:
            await asyncio.wait(self._requests, timeout=FLUSH_TIMEOUT_SECONDS)

    def _report(self, detail: str = "") -> None:
        with suppress(OSError):  # if the router has gone, `_accept` exits the process
            self._link.send(Report(self._server.service.status, detail))

    def _accept(self, app: ASGIApp) -> None:
        """Receive the sockets of one request or Wyoming connection, and start to serve it."""
        try:
            count, descriptors, *_ = socket.recv_fds(self._socket, 1, 2)
        except ConnectionError:
            count = b""
        if not count:  # the router was killed, and took the clients' connections with it
            os._exit(1)
        # The first byte says how many sockets were sent. Fewer arrive if this process is out of descriptors.
        match count[0], [socket.socket(fileno=descriptor) for descriptor in descriptors]:
            case 1, [end]:
                _start(self._answer(app, end), self._requests)
            case 2, [end, client]:
                _start(self._serve_wyoming(end, client), self._wyoming_connections)

    async def _answer(self, app: ASGIApp, end: socket.socket) -> None:
        with closing(await Channel.open(end)) as channel, suppress(EOFError, ConnectionError):
            scope = await channel.receive()
            client = _RelayedClient(channel, scope)
            if scope["type"] == METRICS:
                await channel.send({"type": METRICS, "metrics": list(self._server.service.metrics.collect())})
            else:
                await app(scope, client.receive, client.send)
            await client.finish()

    async def _serve_wyoming(self, end: socket.socket, client: socket.socket) -> None:
        with closing(await Channel.open(end)) as channel, suppress(OSError):
            reader, writer = await asyncio.open_connection(sock=client)
            await self._wyoming_handler(reader, writer)
            with suppress(OSError):
                await writer.wait_closed()
            await channel.send({"type": DONE})


def _start(coroutine: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    """Start a task, and keep it in `tasks` until it is done."""
    task = asyncio.create_task(coroutine)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


class _RelayedClient:
    """Provides ASGI's `receive` and `send` over a channel, with the same behaviour as uvicorn's."""

    def __init__(self, channel: Channel, scope: Scope) -> None:
        self._channel = channel
        self._kind = scope["type"]
        self._reading = asyncio.Lock()
        self._has_asked = False
        self._disconnect: Message | None = None

    async def receive(self) -> Message:
        async with self._reading:  # a streamed reply has two tasks that wait for a disconnect
            if self._disconnect:
                return self._disconnect
            try:
                if not self._has_asked:
                    self._has_asked = True
                    await self._channel.send({"type": READY_FOR_BODY})
                message = await self._channel.receive()
            except (EOFError, ConnectionError):
                message = {"type": f"{self._kind}.disconnect", "code": 1006}
            if message["type"].endswith(".disconnect"):
                self._disconnect = message
            return message

    async def finish(self) -> None:
        """Report the end of the reply, and discard input until the router closes the channel.

        The router may still be sending. If we closed first, the reset could make it lose the reply.
        """
        await self._channel.send({"type": DONE})
        async with self._reading:
            while True:
                await self._channel.receive()

    async def send(self, message: Message) -> None:
        try:
            await self._channel.send(message)
        except ConnectionError:
            if message["type"] == "websocket.send":
                raise
