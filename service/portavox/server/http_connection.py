"""Enforces the limits on an HTTP connection that apply while no route is running."""

import asyncio
import math
from typing import Any, cast

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from portavox.server.errors import ApiError

_MAX_HEADER_BYTES = 64 * 2**10
MAX_PIPELINED_REQUESTS = 2048  # uvicorn would queue any number, at 2 kB each
_SMALL_CHUNK_BYTES = 1024
_SMALL_CHUNKS_PER_PAUSE = 4096
_PAUSE_SECONDS_PER_CHUNK = 5e-6  # a few times what it takes to parse one


class _ThrottledFlowControl(FlowControl):
    """Adds a timed pause in reading, which the application cannot end by asking for more of the body."""

    _is_throttled = False

    def throttle(self, seconds: float) -> None:
        self._is_throttled = True
        self._transport.pause_reading()
        asyncio.get_running_loop().call_later(seconds, self._end_throttle)

    def resume_reading(self) -> None:
        if self._is_throttled:
            self.read_paused = False
        else:
            super().resume_reading()

    def _end_throttle(self) -> None:
        self._is_throttled = False
        if not self.read_paused and not self._transport.is_closing():
            self._transport.resume_reading()


class HttpConnection(HttpToolsProtocol):
    """Cuts off a client that stalls before its headers end, sends a refused body for ever, or stops reading.

    uvicorn times only the silence between one reply and the next request's first byte.
    A body in tiny chunks is read with pauses, since parsing it would leave no time for other clients.
    """

    def __init__(self, *args: Any, stall_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stall_timeout = stall_timeout
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._header_bytes = 0  # of headers or trailers that have not ended yet
        self._small_chunks = 0  # since reading was last paused

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = self._throttled_flow = _ThrottledFlowControl(transport)
        self._expect_sending(self._stall_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer("sending")
        self._cancel_timer("reading")
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._expect_sending(self._stall_timeout)
        self._header_bytes += len(data)
        super().data_received(data)
        if self.transport.is_closing():
            return
        if self._header_bytes > _MAX_HEADER_BYTES:
            self.send_400_response("The request's headers are too large.")
        elif self._small_chunks >= _SMALL_CHUNKS_PER_PAUSE:
            self._throttled_flow.throttle(self._small_chunks * _PAUSE_SECONDS_PER_CHUNK)
            self._small_chunks = 0

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            # This stops the parser, and uvicorn then answers 400 and closes the connection.
            raise ValueError("Too many requests are pipelined.")
        self._header_bytes = 0
        self._cancel_timer("sending")
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if len(body) < _SMALL_CHUNK_BYTES:
            self._small_chunks += 1
        if self.cycle:
            # Save two copies of each chunk. uvicorn does `cycle.body += chunk` on a bytearray and later
            # converts that to bytes, but `b"" + chunk` is the chunk itself. A bytearray is needed only when
            # an earlier chunk is still unread.
            if not self.cycle.body:
                self.cycle.body = cast(bytearray, b"")
            elif not isinstance(self.cycle.body, bytearray):
                self.cycle.body = bytearray(self.cycle.body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if "sending" in self._timers:  # a refused body has ended, so the connection is merely idle
            self._cancel_timer("sending")
            self._expect_sending(self.timeout_keep_alive)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading(math.inf)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_timer("reading")

    def send_400_response(self, msg: str) -> None:
        """Answer malformed HTTP with OpenAI's error object in place of uvicorn's plain text."""
        reply = ApiError(400, msg, code="invalid_http", headers={"Connection": "close"}).response()
        lines = [b"HTTP/1.1 400 Bad Request", *(b": ".join(header) for header in reply.raw_headers)]
        self.transport.write(b"\r\n".join([*lines, b"", reply.body]))
        self.transport.close()

    def _expect_reading(self, unsent_before: float) -> None:
        """Abort the connection unless the client has read some of the reply since the last check."""
        unsent = self.transport.get_write_buffer_size()
        if unsent < unsent_before:
            self._timers["reading"] = self.loop.call_later(self._stall_timeout, self._expect_reading, unsent)
        else:
            self.transport.abort()

    def _expect_sending(self, seconds: float) -> None:
        """Abort the connection in `seconds`, unless the "sending" timer is cancelled first."""
        if "sending" not in self._timers:
            self._timers["sending"] = self.loop.call_later(seconds, self.transport.abort)

    def _cancel_timer(self, activity: str) -> None:
        if timer := self._timers.pop(activity, None):
            timer.cancel()
