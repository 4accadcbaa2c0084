"""Runs a live session on a WebSocket, whatever its protocol, and closes it with the reason why it ended."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from pydantic_core import to_json
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from portavox.server.api_keys import Keys
from portavox.server.errors import ApiError, as_api_error
from portavox.server.middleware.request_context import context_of
from portavox.server.service import service_of
from portavox.tenants.meter import LimitError

Message = dict[str, Any]

# WebSocket close codes: "normal closure", "service restart", "policy violation" and "internal error".
_CLOSE_CODES = {"session_idle": 1000, "draining": 1012}
_CLIENT_ERROR_CLOSE_CODE = 1008
_SERVER_ERROR_CLOSE_CODE = 1011


class Dialogue(Protocol):
    """One protocol's side of a session. An exception from any method ends the session with that error."""

    async def run(self) -> None:
        """Transcribe and send results, until cancelled."""

    async def receive(self, message: Mapping[str, Any]) -> bool:
        """Act on one ASGI message or fragment. Return False if the client has asked to end the session."""

    async def finish(self) -> None:
        """Send the results of all the audio that has arrived."""


class LiveSocket:
    """The WebSocket of one live session, which carries JSON to the client."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._service = service_of(socket)
        self._context = context_of(socket.scope)
        self._has_left = asyncio.Event()

    def check_origin(self) -> None:
        """Refuse a page of another origin, unless --cors-origin allows it.

        CORS does not cover WebSockets, so any site could otherwise use a server on its visitor's machine.
        """
        headers = self._socket.headers
        origin = headers.get("origin")
        if origin is None or origin.partition("://")[2].lower() == headers.get("host", "?").lower():
            return
        if not {origin, "*"} & {entry.rstrip("/") for entry in self._service.settings.cors_origin}:
            message = "Pages of this origin may not open a session. Allow it with --cors-origin."
            raise ApiError(403, message, code="origin_not_allowed")

    async def accept(self, subprotocol: str) -> None:
        """Complete the handshake, with this subprotocol if the client has offered it."""
        # A browser that offers subprotocols hangs up unless we choose one, even if that is only its key.
        offered = self._socket.scope["subprotocols"]
        await self._socket.accept(subprotocol if subprotocol in offered else next(iter(offered), None))

    async def send(self, message: Message) -> None:
        """Send a message, or note that the client has left."""
        if self._socket.application_state is WebSocketState.CONNECTED:
            # Sending raises RuntimeError if uvicorn has closed the connection over a bad frame.
            with suppress(WebSocketDisconnect, RuntimeError):
                await self._socket.send_text(to_json(message).decode())
                return
        self._has_left.set()

    async def close(self, reason: ApiError | None = None) -> None:
        """Close the connection: normally, or with the code for an error."""
        code, name = 1000, None
        if reason:
            name = self._context.error_code = reason.code
            usual = _CLIENT_ERROR_CLOSE_CODE if reason.status < 500 else _SERVER_ERROR_CLOSE_CODE
            code = _CLOSE_CODES.get(name or "", usual)
        with suppress(WebSocketDisconnect, RuntimeError):  # the client may have left by now
            await self._socket.close(code, name)

    async def converse(self, dialogue: Dialogue) -> ApiError | None:
        """Run the session, and return why the server ended it, or None if the client did."""
        draining = asyncio.create_task(self._service.draining.wait())
        receiving = asyncio.create_task(self._receive_messages(dialogue, draining))
        transcribing = asyncio.create_task(dialogue.run())
        # A failed send shows at once that the client has left. Its disconnect may be queued behind minutes of
        # audio.
        leaving = asyncio.create_task(self._has_left.wait())
        revoked = asyncio.create_task(self._wait_for_revocation())
        try:
            done, _ = await asyncio.wait(
                [receiving, transcribing, leaving, revoked], return_when=asyncio.FIRST_COMPLETED
            )
            return next((task.result() for task in (receiving, transcribing, revoked) if task in done), None)
        except Exception as error:
            return as_api_error(error)
        finally:
            for task in (draining, receiving, transcribing, leaving, revoked):
                task.cancel()

    async def _wait_for_revocation(self) -> ApiError:
        keys: Keys = self._socket.app.state.keys
        await keys.wait_until_revoked(self._context.key_id)
        return ApiError(401, "The session's API key has been revoked.", code="invalid_api_key")

    async def _receive_messages(self, dialogue: Dialogue, draining: asyncio.Task[Any]) -> ApiError | None:
        """Pass on messages until the client is done, is idle or has used its quota, or the server drains.

        Returns as `converse` does.
        """
        idle_timeout = self._service.settings.idle_timeout
        reason: ApiError | None = ApiError(
            503, "The server is shutting down. Open a new session.", code="draining"
        )
        while not draining.done():
            receiving = asyncio.create_task(self._socket.receive())
            try:
                await asyncio.wait(
                    [receiving, draining], timeout=idle_timeout, return_when=asyncio.FIRST_COMPLETED
                )
            finally:
                nothing_arrived = receiving.cancel()
            if not nothing_arrived:
                if (message := receiving.result())["type"] == "websocket.disconnect":
                    return None
                if not await dialogue.receive(message):
                    reason = None
                    break
                try:
                    self._service.meter.check_quota(self._context.tenant)
                except LimitError as error:
                    reason = as_api_error(error)
                    break
            elif not draining.done():
                reason = ApiError(
                    408, f"The session had no event for {idle_timeout:g} s.", code="session_idle"
                )
                break
        await dialogue.finish()
        return reason
