"""Passes one request or session between its client and a worker."""

import asyncio
from contextlib import closing, suppress

from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

from portavox.engine import UnavailableError
from portavox.server.errors import ApiError
from portavox.server.multi_device.channel import DONE, READY_FOR_BODY, Channel
from portavox.server.multi_device.supervisor import Supervisor
from portavox.server.realtime.route import encode_error_event

_REFUSAL_STATUSES = (429, 503)
_SERVICE_RESTART = 1012  # a WebSocket's close code
# A request's load is BASE_LOAD (10 s of WAV) plus the bytes that it has uploaded. It is capped, because even
# a long recording has only about one batch in the queue at a time.
BASE_LOAD = 320_000
_MAX_LOAD = 4_000_000


class WorkerLostError(UnavailableError):
    """A worker died while it had a request. The router keeps no audio, so the client must send it again."""

    def __init__(self) -> None:
        super().__init__("The process that had this request has died. Try again.", "worker_lost")


class Relay:
    """Relays one request. Its body is read only once a worker accepts it: until then, another can."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.reply: Message | None = None  # the reply's first message, once that has been sent
        self._scope = scope
        self._receive = receive
        self._send = send
        self._forwarding: asyncio.Task[None] | None = None
        self._has_ended = False
        self._load = BASE_LOAD

    async def offer(self, worker: Supervisor, may_refuse: bool = False) -> bool:
        """Offer the request to a worker, and return whether it answered. If not, another worker can be tried.

        With `may_refuse`, a 429 or 503 that comes before the body is read does not count as an answer.
        """
        worker.load += self._load
        try:
            with closing(await worker.connect()) as channel:
                await channel.send(self._scope)
                while (message := await channel.receive())["type"] != DONE:
                    if message["type"] == READY_FOR_BODY:
                        self._forwarding = asyncio.create_task(self._forward_to_worker(channel, worker))
                    elif may_refuse and not self._forwarding and message.get("status") in _REFUSAL_STATUSES:
                        return False
                    else:
                        await self._send_to_client(message)
        except (EOFError, OSError) as error:
            if not (self._forwarding or self.reply):
                return False
            if not self._has_ended:
                raise WorkerLostError from error
        finally:
            worker.load -= self._load
            if self._forwarding:
                self._forwarding.cancel()
        return True

    async def abort(self, error: ApiError) -> None:
        """End a started session or event stream with an error event. uvicorn cuts any other reply short."""
        assert self.reply
        if self.reply["type"] == "websocket.accept":
            await self._send_to_client({"type": "websocket.send", "text": encode_error_event(error)})
            await self._send_to_client(
                {"type": "websocket.close", "code": _SERVICE_RESTART, "reason": error.code}
            )
        elif dict(self.reply["headers"]).get(b"content-type", b"").startswith(b"text/event-stream"):
            await self._send_to_client(
                {"type": "http.response.body", "body": b"data: %b\n\n" % to_json(error.body)}
            )

    async def _forward_to_worker(self, channel: Channel, worker: Supervisor) -> None:
        with suppress(ConnectionError):
            while True:
                message = await self._receive()
                added = min(len(message.get("body", b"")), _MAX_LOAD - self._load)
                self._load += added
                worker.load += added
                await channel.send(message)
                if message["type"].endswith(".disconnect"):
                    return

    async def _send_to_client(self, message: Message) -> None:
        self.reply = self.reply or message
        kind = message["type"]
        self._has_ended = kind == "websocket.close" or (
            kind.endswith(".body") and not message.get("more_body")
        )
        # If the client has left, `_forward_to_worker` tells the worker so.
        with suppress(OSError, RuntimeError):
            await self._send(message)
