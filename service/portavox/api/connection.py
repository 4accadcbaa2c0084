"""Limits that only the HTTP connection can enforce, because no route is running when they are passed."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 2**10


class Connection(HttpToolsProtocol):
    """Cuts off a client that stalls before its headers end, sends a refused body for ever, or stops reading.

    uvicorn times only the silence between one reply and the next request's first byte.
    """

    def __init__(self, *args: Any, stall_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stall_timeout = stall_timeout
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._head_bytes: int | None = None  # None outside a request's head

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start("sending")

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop("sending")
        self._stop("reading")
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._start("sending")
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop("sending")
        super().on_headers_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start("reading")

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop("reading")

    def _start(self, activity: str) -> None:
        if activity not in self._timers:
            self._timers[activity] = self.loop.call_later(self._stall_timeout, self.transport.abort)

    def _stop(self, activity: str) -> None:
        if timer := self._timers.pop(activity, None):
            timer.cancel()
