"""Accepts a Realtime session, and passes its events between the socket and the conversation."""

import asyncio
import traceback
import uuid
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter
from starlette.websockets import WebSocket

from portavox.engine import Ticket
from portavox.pipeline import vad
from portavox.server.errors import ApiError, as_api_error
from portavox.server.middleware.request_context import context_of
from portavox.server.model_names import particular_model
from portavox.server.realtime import protocol
from portavox.server.realtime.conversation import Conversation
from portavox.server.realtime.inbox import Inbox
from portavox.server.realtime.protocol import Message
from portavox.server.service import Service, service_of
from portavox.server.sockets.lifecycle import LiveSocket
from portavox_models.errors import InputError

router = APIRouter()

# Base64 adds a third. The rest lets an event that is a little too large get an error, not a closed
# connection.
MAX_MESSAGE_BYTES = protocol.MAX_APPEND_BYTES * 3 // 2


@router.websocket("/v1/realtime")
async def realtime(websocket: WebSocket) -> None:
    service, context, socket = service_of(websocket), context_of(websocket.scope), LiveSocket(websocket)
    socket.check_origin()
    with service.admit_session(context.client, context.tenant) as context.ticket:
        models = service.engine.models
        model = particular_model(models, websocket.query_params.get("model", ""))
        await models.assign(context.ticket, model or models.default.name)
        await asyncio.to_thread(vad.load_network)
        await socket.accept("realtime")
        await _RealtimeDialogue(socket, context.ticket, service, model).converse()


class _RealtimeDialogue:
    """Parses the client's messages for a conversation, and answers those that are refused with an error."""

    def __init__(self, socket: LiveSocket, ticket: Ticket, service: Service, model: str | None) -> None:
        self._socket = socket
        self._conversation = Conversation(ticket, service, self._send, model)
        self._inbox = Inbox(service.settings, ticket.client)

    async def converse(self) -> None:
        await self._conversation.describe("session.created")
        try:
            reason = await self._socket.converse(self)
        finally:
            self._inbox.reset()
        if reason:
            await self._send(_error_event(reason))
            await self._socket.close(reason)

    async def run(self) -> None:
        await self._conversation.session.run()

    async def receive(self, message: Mapping[str, Any]) -> bool:
        """Handle one message. If it is refused, send an error event and keep the session open."""
        refusal = None
        try:
            if (event := await self._inbox.take(message)) is None:
                return True
            await self._conversation.handle(event)
        except (InputError, ApiError) as error:
            refusal = _error_event(as_api_error(error), self._inbox.event_id)
            # The traceback's frames hold the whole message in a reference cycle. Free it now.
            traceback.clear_frames(error.__traceback__)
        self._inbox.reset()
        if refusal:
            await self._send(refusal)
        return True

    async def finish(self) -> None:
        await self._conversation.flush()
        await self._conversation.session.finish()

    async def _send(self, event: Message) -> None:
        await self._socket.send({"event_id": f"event_{uuid.uuid4().hex[:24]}"} | event)


def _error_event(error: ApiError, event_id: str | None = None) -> Message:
    return {"type": "error", "error": error.body["error"] | {"event_id": event_id}}
