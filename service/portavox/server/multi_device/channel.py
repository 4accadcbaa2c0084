"""One request's ASGI messages, between the front and a worker.

The front has already parsed HTTP, so the worker gets the scope as it is. The client's address is part of
that, where no header can change it. Each request has a pair of sockets that no other process can reach.
"""

import asyncio
import pickle
import socket
import struct
from typing import Self

from starlette.types import Message

# Beside ASGI's own types, from a worker:
WANTED = "portavox.wanted"  # it has accepted the request, and waits for the body
DONE = "portavox.done"  # without this, the end of a channel means that the worker has died
METRICS = "portavox.telemetry.metrics"  # from the front, in place of a scope; and the answer

_LENGTH = struct.Struct("I")
_READ_AHEAD = 2**18  # bytes


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._length: int | None = None  # of the next message. Kept, since `receive` may be cancelled

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end, limit=_READ_AHEAD))

    async def send(self, message: Message) -> None:
        """Raises ConnectionError if the other end has closed."""
        if self._writer.is_closing():
            raise ConnectionResetError
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._writer.writelines([_LENGTH.pack(len(data)), data])
        await self._writer.drain()

    async def receive(self) -> Message:
        """Raises EOFError or ConnectionError if the other end has closed."""
        if self._length is None:
            [self._length] = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
        data, self._length = await self._reader.readexactly(self._length), None
        message: Message = pickle.loads(data)
        return message

    def close(self) -> None:
        self._writer.transport.abort()
