"""Each Wyoming connection, handed whole to a worker."""

import asyncio
import io
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from wyoming.error import Error
from wyoming.event import write_event

from portavox.engine import UnavailableError
from portavox.server.multi_device.relay import WEIGHT, WorkerLostError
from portavox.server.multi_device.supervisor import Supervisor

_LINGER = 30  # seconds to read on after an error, since a reset would hide it from a client that is sending


async def serve(
    listener: socket.socket,
    by_load: Callable[[], Sequence[Supervisor]],
    unavailable: Callable[[], UnavailableError],
) -> None:
    async def converse(client: socket.socket) -> None:
        with client:
            if not (workers := by_load()):
                await _refuse(client, unavailable())
            elif not await _hand_over(client, workers[0]):
                # A worker that has drained does not wait for connections that are idle.
                await _refuse(client, unavailable() if workers[0].is_stopping else WorkerLostError())

    listener.setblocking(False)
    async with asyncio.TaskGroup() as conversations:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # too many open files
                await asyncio.sleep(1)
            else:
                conversations.create_task(converse(client))


async def _hand_over(client: socket.socket, worker: Supervisor) -> bool:
    """Whether the worker has served it to the end."""
    worker.load += WEIGHT
    try:
        with closing(await worker.connect(client)) as channel:
            await channel.receive()
    except (EOFError, OSError):
        return False
    finally:
        worker.load -= WEIGHT
    return True


async def _refuse(client: socket.socket, error: UnavailableError) -> None:
    loop = asyncio.get_running_loop()
    write_event(Error(str(error), error.code).event(), event := io.BytesIO())
    with suppress(OSError):
        async with asyncio.timeout(_LINGER):
            await loop.sock_sendall(client, event.getvalue())
            client.shutdown(socket.SHUT_WR)
            while await loop.sock_recv(client, 2**16):
                await asyncio.sleep(0)  # `sock_recv` need not yield while data keeps coming
