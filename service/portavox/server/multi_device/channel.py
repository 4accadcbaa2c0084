"""Carries messages between the router and a worker, on a socket pair that no other process can reach."""

import asyncio
import pickle
import socket
import struct
from typing import Any, Self

_LENGTH = struct.Struct("I")


class Channel:
    """One end of a socket pair that carries pickled messages, each after its length."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end))

    async def send(self, message: object) -> None:
        """Send a message, or raise ConnectionError if the other end has closed."""
        if self._writer.is_closing():
            raise ConnectionResetError
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._writer.writelines([_LENGTH.pack(len(data)), data])
        await self._writer.drain()

    async def receive(self) -> Any:
        """Return the next message, or raise EOFError or ConnectionError if the other end has closed."""
        [length] = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
        return pickle.loads(await self._reader.readexactly(length))

    def close(self) -> None:
        """Close the channel, once what was sent has left its buffer."""
        self._writer.close()
