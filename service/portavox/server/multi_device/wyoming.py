"""Accepts Wyoming connections in the router, and hands each one's socket to a worker."""

import asyncio
import io
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from wyoming.error import Error
from wyoming.event import write_event

from portavox.engine import UnavailableError
from portavox.server.multi_device.supervisor import Supervisor

# How long to discard input after an error. Closing at once would reset the connection, and a client that is
# still sending would never see the error.
_LINGER_SECONDS = 30


async def serve(
    listener: socket.socket,
    choose_worker: Callable[[], Supervisor | None],
    unavailable: Callable[[], UnavailableError],
) -> None:
    """Accept connections for ever, and give each to the least loaded worker."""

    async def route(client: socket.socket) -> None:
        with client:
            if not (worker := choose_worker()):
                await _refuse(client, unavailable())
            elif not await _hand_over(client, worker):
                # A stopping worker exits without waiting for idle connections, which is no crash.
                lost = UnavailableError(
                    "The process that had this request has died. Try again.", "worker_lost"
                )
                await _refuse(client, unavailable() if worker.is_stopping else lost)

    listener.setblocking(False)
    async with asyncio.TaskGroup() as connections:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # too many open files
                await asyncio.sleep(1)
            else:
                connections.create_task(route(client))


async def _hand_over(client: socket.socket, worker: Supervisor) -> bool:
    """Pass a client's socket to a worker, and return whether the worker served it to the end."""
    try:
        with closing(await worker.connect(client)) as channel:
            await channel.receive()
    except (EOFError, OSError):
        return False
    return True


async def _refuse(client: socket.socket, error: UnavailableError) -> None:
    """Send a Wyoming error event, and discard the client's input until it closes."""
    loop = asyncio.get_running_loop()
    event = io.BytesIO()
    write_event(Error(str(error), error.code).event(), event)
    with suppress(OSError):
        async with asyncio.timeout(_LINGER_SECONDS):
            await loop.sock_sendall(client, event.getvalue())
            client.shutdown(socket.SHUT_WR)
            while await loop.sock_recv(client, 2**16):
                await asyncio.sleep(0)  # `sock_recv` need not yield while data keeps coming
