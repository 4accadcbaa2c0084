"""One request or session, passed between its client and a worker."""

import asyncio
from contextlib import closing, suppress

from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

from portavox.engine import UnavailableError
from portavox.server.errors import ApiError
from portavox.server.multi_device.channel import DONE, WANTED, Channel
from portavox.server.multi_device.supervisor import Supervisor
from portavox.server.realtime.route import error_event

_REFUSALS = (429, 503)
_SERVICE_RESTART = 1012  # a WebSocket's close code
# A request weighs as much as 10 s of WAV, plus the bytes that have arrived. A long recording has only about
# a batch in the queue at a time, so there is a limit.
WEIGHT, _HEAVIEST = 320_000, 4_000_000


class WorkerLostError(UnavailableError):
    """The front keeps no audio, so only the client can send it again."""

    def __init__(self) -> None:
        super().__init__("The process that had this request has died. Try again.", "worker_lost")


class Relay:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.reply: Message | None = None  # how it started, once it has
        self._scope, self._receive, self._send = scope, receive, send
        self._feeding: asyncio.Task[None] | None = None
        self._has_ended = False
        self._weight = WEIGHT

    async def offer(self, worker: Supervisor, may_refuse: bool = False) -> bool:
        """Whether the worker has answered. If not, the request is untouched, and another can have it."""
        worker.load += self._weight
        try:
            with closing(await worker.connect()) as channel:
                await channel.send(self._scope)
                while (message := await channel.receive())["type"] != DONE:
                    if message["type"] == WANTED:
                        self._feeding = asyncio.create_task(self._feed(channel, worker))
                    elif may_refuse and not self._feeding and message.get("status") in _REFUSALS:
                        return False
                    else:
                        await self._pass_on(message)
        except (EOFError, OSError) as error:
            if not (self._feeding or self.reply):
                return False
            if not self._has_ended:
                raise WorkerLostError from error
        finally:
            worker.load -= self._weight
            if self._feeding:
                self._feeding.cancel()
        return True

    async def break_off(self, error: ApiError) -> None:
        """End a reply that has started. One that has no way to tell is cut short by uvicorn."""
        assert self.reply
        if self.reply["type"] == "websocket.accept":
            await self._pass_on({"type": "websocket.send", "text": error_event(error)})
            await self._pass_on({"type": "websocket.close", "code": _SERVICE_RESTART, "reason": error.code})
        elif dict(self.reply["headers"]).get(b"content-type", b"").startswith(b"text/event-stream"):
            await self._pass_on({"type": "http.response.body", "body": b"data: %b\n\n" % to_json(error.body)})

    async def _feed(self, channel: Channel, worker: Supervisor) -> None:
        with suppress(ConnectionError):
            while True:
                message = await self._receive()
                added = min(len(message.get("body", b"")), _HEAVIEST - self._weight)
                self._weight += added
                worker.load += added
                await channel.send(message)
                if message["type"].endswith(".disconnect"):
                    return

    async def _pass_on(self, message: Message) -> None:
        self.reply = self.reply or message
        kind = message["type"]
        self._has_ended = kind == "websocket.close" or (
            kind.endswith(".body") and not message.get("more_body")
        )
        with suppress(OSError, RuntimeError):  # a session's client has left, as `_feed` tells the worker
            await self._send(message)
