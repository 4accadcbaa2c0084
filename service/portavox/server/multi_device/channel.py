"""Carries one request's ASGI messages between the router and a worker.

The router has already parsed HTTP, so the worker gets the ASGI scope itself. The scope holds the client's
address, which no header can then forge. Each request has a socket pair that no other process can reach.
"""

import asyncio
import pickle
import socket
import struct
from typing import Self

from starlette.types import Message

# Message types in addition to ASGI's own.
READY_FOR_BODY = "portavox.ready_for_body"  # the worker has accepted the request
DONE = "portavox.done"  # the worker has finished. If a channel ends without this, the worker has died
METRICS = "portavox.metrics"  # the router asks for a worker's metrics, or the worker sends them

_LENGTH = struct.Struct("I")
_READ_AHEAD_BYTES = 2**18  # bytes


class Channel:
    """One end of a socket pair that carries pickled messages, each after its length."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        # The next message's length, kept in case `receive` is cancelled before the message arrives.
        self._length: int | None = None

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end, limit=_READ_AHEAD_BYTES))

    async def send(self, message: Message) -> None:
        """Send a message, or raise ConnectionError if the other end has closed."""
        if self._writer.is_closing():
            raise ConnectionResetError
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._writer.writelines([_LENGTH.pack(len(data)), data])
        await self._writer.drain()

    async def receive(self) -> Message:
        """Return the next message, or raise EOFError or ConnectionError if the other end has closed."""
        if self._length is None:
            [self._length] = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
        data = await self._reader.readexactly(self._length)
        self._length = None
        message: Message = pickle.loads(data)
        return message

    def close(self) -> None:
        self._writer.transport.abort()
