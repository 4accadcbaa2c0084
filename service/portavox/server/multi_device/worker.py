"""A worker's process: the usual server, which gets its requests from the front instead of a port."""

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
from portavox.server.multi_device.channel import DONE, METRICS, WANTED, Channel
from portavox.server.multi_device.devices import explain
from portavox.server.port import LAST_WRITES
from portavox.server.process import Server
from portavox.settings import Settings
from portavox.telemetry import logs
from portavox_models.errors import PortavoxError
from portavox_models.progress import load_progress

FAILED = "failed"  # a worker's last status, if it knows why it ends
PROGRESS = "progress"  # beside its status: it has got further with loading
_HEARTBEAT = 0.25  # seconds between reports


class Report(NamedTuple):
    status: str  # as /healthz gives it, or FAILED or PROGRESS
    detail: str = ""  # what runs, when it has just loaded; or why it failed


def work(link: Connection, settings: Settings, number: int, workers: int) -> None:
    from portavox_models.accelerator import host

    logs.configure(settings.log_level, settings.log_format, worker=number)
    host.share_threads(workers)
    try:
        _Inlet(link).run(settings)
    except PortavoxError as error:
        link.send(Report(FAILED, explain(error, settings.device)))
        sys.exit(1)


class _Inlet:
    """For each request, the front sends one end of a channel over the link.

    For Wyoming it adds the client's own socket, and the channel only tells it when that has been served.
    """

    url = ""
    wyoming: socket.socket | None = None  # the front listens for it

    def __init__(self, link: Connection) -> None:
        self.stop = asyncio.Event()
        self._link, self._socket = link, socket.socket(fileno=os.dup(link.fileno()))
        self._answering: set[asyncio.Task[None]] = set()
        self._conversing: set[asyncio.Task[None]] = set()  # which may idle, and so are not waited for

    def run(self, settings: Settings) -> None:
        self._server = Server(settings, self)
        if settings.wyoming_port is not None:
            from portavox.server.wyoming.connection import handler

            self._speak_wyoming = handler(self._server.service)
        self._server.run(on_ready=lambda: self._report(self._server.running))

    async def serve(self, app: ASGIApp) -> None:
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
                await asyncio.wait_for(self.stop.wait(), _HEARTBEAT)
        if self._answering:
            await asyncio.wait(self._answering, timeout=LAST_WRITES)

    def _report(self, detail: str = "") -> None:
        with suppress(OSError):  # `_accept` learns if the front has gone
            self._link.send(Report(self._server.service.status, detail))

    def _accept(self, app: ASGIApp) -> None:
        try:
            kind, descriptors, *_ = socket.recv_fds(self._socket, 1, 2)
        except ConnectionError:
            kind = b""
        if not kind:  # the front was killed, and took the clients' connections with it
            os._exit(1)
        match kind[0], [socket.socket(fileno=descriptor) for descriptor in descriptors]:
            case 1, [end]:
                _start(self._answer(app, end), self._answering)
            case 2, [end, client]:  # fewer come if this process has too many files open
                _start(self._converse(end, client), self._conversing)

    async def _answer(self, app: ASGIApp, end: socket.socket) -> None:
        with closing(await Channel.open(end)) as channel, suppress(EOFError, ConnectionError):
            client = _Client(channel, scope := await channel.receive())
            if scope["type"] == METRICS:
                await channel.send({"type": METRICS, "metrics": list(self._server.service.metrics.collect())})
            else:
                await app(scope, client.receive, client.send)
            await client.finish()

    async def _converse(self, end: socket.socket, client: socket.socket) -> None:
        with closing(await Channel.open(end)) as channel, suppress(OSError):
            reader, writer = await asyncio.open_connection(sock=client)
            await self._speak_wyoming(reader, writer)
            with suppress(OSError):
                await writer.wait_closed()
            await channel.send({"type": DONE})


def _start(coroutine: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    tasks.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(tasks.discard)


class _Client:
    """`receive` and `send`, which behave as uvicorn's do."""

    def __init__(self, channel: Channel, scope: Scope) -> None:
        self._channel, self._kind = channel, scope["type"]
        self._reading = asyncio.Lock()
        self._has_asked = False
        self._farewell: Message | None = None

    async def receive(self) -> Message:
        async with self._reading:  # a stream has two tasks that watch for the client to leave
            if self._farewell:
                return self._farewell
            try:
                if not self._has_asked:
                    self._has_asked = True
                    await self._channel.send({"type": WANTED})
                message = await self._channel.receive()
            except (EOFError, ConnectionError):
                message = {"type": f"{self._kind}.disconnect", "code": 1006}
            if message["type"].endswith(".disconnect"):
                self._farewell = message
            return message

    async def finish(self) -> None:
        """The front closes first. It may still be sending, and a reset would lose it the reply."""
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
