"""Limits that only the HTTP connection can enforce, because no route is running when they are passed."""

import asyncio
import math
from typing import Any, cast

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from portavox.server.errors import ApiError

_MAX_HEADER_BYTES = 64 * 2**10
MAX_PIPELINED_REQUESTS = 2048  # uvicorn would queue any number, at 2 kB each
_SMALL_CHUNK_BYTES = 1024
_SMALL_CHUNKS_PER_REST = 4096
_REST_SECONDS_PER_CHUNK = 5e-6  # a few times what it takes to parse one


class _RestingFlowControl(FlowControl):
    """Adds a timed pause in reading, which the application cannot end by asking for more of the body."""

    _is_resting = False

    def rest(self, seconds: float) -> None:
        self._is_resting = True
        self._transport.pause_reading()
        asyncio.get_running_loop().call_later(seconds, self._end_rest)

    def resume_reading(self) -> None:
        if self._is_resting:
            self.read_paused = False
        else:
            super().resume_reading()

    def _end_rest(self) -> None:
        self._is_resting = False
        if not self.read_paused and not self._transport.is_closing():
            self._transport.resume_reading()


class Connection(HttpToolsProtocol):
    """Cuts off a client that stalls before its headers end, sends a refused body for ever, or stops reading.

    uvicorn times only the silence between one reply and the next request's first byte.
    A body in tiny chunks is read with rests, since parsing it would leave no time for other clients.
    """

    def __init__(self, *args: Any, stall_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stall_timeout = stall_timeout
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._header_bytes = 0  # of headers or trailers that have not ended yet
        self._small_chunks = 0  # since the last rest

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = self._resting_flow = _RestingFlowControl(transport)
        self._expect_sending(self._stall_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop("sending")
        self._stop("reading")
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
        elif self._small_chunks >= _SMALL_CHUNKS_PER_REST:
            self._resting_flow.rest(self._small_chunks * _REST_SECONDS_PER_CHUNK)
            self._small_chunks = 0

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            # This stops the parser, and uvicorn then answers 400 and closes the connection.
            raise ValueError("Too many requests are pipelined.")
        self._header_bytes = 0
        self._stop("sending")
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if len(body) < _SMALL_CHUNK_BYTES:
            self._small_chunks += 1
        if self.cycle:
            # uvicorn copies each chunk into a bytearray and out again. Added to empty bytes, it is passed on
            # as it is. Only one that finds another waiting needs the bytearray.
            if not self.cycle.body:
                self.cycle.body = cast(bytearray, b"")
            elif not isinstance(self.cycle.body, bytearray):
                self.cycle.body = bytearray(self.cycle.body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if "sending" in self._timers:  # a refused body has ended, so the connection is merely idle
            self._stop("sending")
            self._expect_sending(self.timeout_keep_alive)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading(math.inf)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop("reading")

    def send_400_response(self, msg: str) -> None:
        reply = ApiError(400, msg, code="invalid_http", headers={"Connection": "close"}).response()
        lines = [b"HTTP/1.1 400 Bad Request", *(b": ".join(header) for header in reply.raw_headers)]
        self.transport.write(b"\r\n".join([*lines, b"", reply.body]))
        self.transport.close()

    def _expect_reading(self, unsent_before: float) -> None:
        """A long reply on a slow link may take any time, as long as it moves."""
        unsent = self.transport.get_write_buffer_size()
        if unsent < unsent_before:
            self._timers["reading"] = self.loop.call_later(self._stall_timeout, self._expect_reading, unsent)
        else:
            self.transport.abort()

    def _expect_sending(self, seconds: float) -> None:
        if "sending" not in self._timers:
            self._timers["sending"] = self.loop.call_later(seconds, self.transport.abort)

    def _stop(self, activity: str) -> None:
        if timer := self._timers.pop(activity, None):
            timer.cancel()
