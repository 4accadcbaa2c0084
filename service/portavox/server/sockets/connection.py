"""Enforces the limits on a WebSocket connection that apply below the level of messages."""

import asyncio
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame, Opcode

FRAGMENT_BYTES = 2**18  # a multiple of 4, so that a frame's 4-byte mask applies unchanged to each fragment
_FIN = 0x80  # the bit in a frame's first byte that ends a message
_MASKED = 0x80  # the bit in its second byte, whose other seven bits hold the length
_MASK_BYTES = 4
# these two lengths mean that the real one follows, in this many bytes
_EXTENDED_LENGTH_BYTES = {126: 2, 127: 8}
_FRAMES_PER_STEP = 16  # parsed before the event loop gets to serve other clients
MAX_DATALESS_FRAMES = 1000  # control or empty frames in one window; far more than any keep-alive sends
_DATALESS_WINDOW_SECONDS = 10


class Fragmenter:
    """Cuts long frames into fragments, as RFC 6455 lets a proxy do, so that websockets never buffers one
    whole.
    """

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, data: bytes) -> Iterator[bytearray]:
        """Add `data`, and return the complete frames. Those that the caller does not consume stay for the
        next call.
        """
        self._held += data
        return self._frames()

    def _frames(self) -> Iterator[bytearray]:
        held = self._held
        while len(held) >= 2:
            header_bytes, length = _parse_header(held)
            end = header_bytes + min(length, FRAGMENT_BYTES)
            if len(held) < end:
                return
            frame = held[:end]
            next_header = bytearray()
            if length > FRAGMENT_BYTES:
                # This fragment keeps the opcode. The rest becomes a continuation frame (opcode 0) that
                # keeps the FIN bit. A frame this long has its length in bytes 2 to 9.
                next_header = held[:header_bytes]
                next_header[0] &= _FIN
                next_header[2:10] = (length - FRAGMENT_BYTES).to_bytes(8)
                frame[0] &= ~_FIN
                frame[2:10] = FRAGMENT_BYTES.to_bytes(8)
            held[:end] = next_header
            yield frame


def _parse_header(frame: bytearray) -> tuple[int, int]:
    """Return the sizes in bytes of a frame's header and of its payload."""
    header_bytes = 2
    length = frame[1] & ~_MASKED
    if length in _EXTENDED_LENGTH_BYTES:
        header_bytes += _EXTENDED_LENGTH_BYTES[length]
        length = int.from_bytes(frame[2:header_bytes])
    if frame[1] & _MASKED:
        header_bytes += _MASK_BYTES
    return header_bytes, length


def _is_dataless(frame: bytearray) -> bool:
    """Return whether a frame is a control frame or empty. An empty last fragment is normal, and does not
    count.
    """
    is_control = frame[0] & ~_FIN >= Opcode.CLOSE
    is_empty = frame[1] & ~_MASKED == 0
    return is_control or (is_empty and frame[0] != _FIN | Opcode.CONT)


class WebSocketConnection(WebSocketsSansIOProtocol):
    """Passes a long message on in fragments, and cuts off a client that floods or stops reading.

    One read can hold 40,000 tiny frames, and uvloop makes up to 32 reads in a row. So frames are parsed a
    few at a time, and nothing more is read or parsed until the application has taken them.

    A fragment is a `websocket.receive` with `bytes`, `is_text` and `more`, which each protocol joins.
    """

    def __init__(self, *args: Any, stall_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stall_timeout = stall_timeout
        self._stall_timer: asyncio.TimerHandle | None = None
        self._fragmenter = Fragmenter()
        self._has_backlog = False  # whether the fragmenter may hold complete frames
        self._next_step: asyncio.Handle | None = None
        self._dataless_frames = 0
        self._window_ends_at = 0.0

    def data_received(self, data: bytes) -> None:
        if not self.handshake_initiated:
            super().data_received(data)
            return
        frames = list(islice(self._fragmenter.feed(data), _FRAMES_PER_STEP))
        self._has_backlog = len(frames) == _FRAMES_PER_STEP
        self._dataless_frames += sum(map(_is_dataless, frames))
        if self._is_flooded():
            self._close_flooded()
        else:
            super().data_received(b"".join(frames))
            self._schedule_backlog()

    async def receive(self) -> Any:
        message = await super().receive()
        self._schedule_backlog()
        return message

    async def send(self, message: Any) -> None:
        await super().send(message)
        self._schedule_backlog()  # if that was a close, the client's answering close may be in the backlog

    def _schedule_backlog(self) -> None:
        """Parse held frames before any more are read. uvicorn sets `read_paused` while messages wait."""
        if self._has_backlog and not self.transport.is_closing():
            self.transport.pause_reading()
            if not self.read_paused and not self._next_step:
                self._next_step = self.loop.call_soon(self._parse_backlog)

    def _parse_backlog(self) -> None:
        self._next_step = None
        if self.transport.is_closing():
            return
        self.data_received(b"")
        if not (self._has_backlog or self.read_paused or self.transport.is_closing()):
            self.transport.resume_reading()

    def _is_flooded(self) -> bool:
        if (now := self.loop.time()) > self._window_ends_at:
            self._dataless_frames = 0
            self._window_ends_at = now + _DATALESS_WINDOW_SECONDS
        return self._dataless_frames > MAX_DATALESS_FRAMES

    def _close_flooded(self) -> None:
        self.conn.fail(CloseCode.POLICY_VIOLATION, "too_many_frames")
        self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_sent = True
        self.transport.close()

    def handle_text(self, event: Frame) -> None:
        super().handle_text(event)
        if not event.fin:
            self.handle_cont(event)

    def handle_bytes(self, event: Frame) -> None:
        super().handle_bytes(event)
        if not event.fin:
            self.handle_cont(event)

    def handle_cont(self, event: Frame) -> None:
        """Pass a fragment straight to the application. uvicorn would collect the whole message in memory."""
        self.frames = []
        if not self.close_sent:
            fragment = {
                "bytes": event.data,
                "is_text": self.curr_msg_data_type == "text",
                "more": not event.fin,
            }
            self.queue.put_nowait(cast(Any, {"type": "websocket.receive"} | fragment))
            if not self.read_paused:
                self.read_paused = True
                self.transport.pause_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall_timer = self.loop.call_later(self._stall_timeout, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall_timer:
            self._stall_timer.cancel()
