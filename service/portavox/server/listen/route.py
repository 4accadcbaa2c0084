"""Accepts a session of Deepgram's live protocol, or refuses its options."""

import asyncio
from contextlib import closing

from fastapi import APIRouter
from starlette.websockets import WebSocket

from portavox.engine import Ticket
from portavox.pipeline import vad
from portavox.server.errors import ApiError, as_api_error
from portavox.server.listen.listener import Listener
from portavox.server.listen.messages import error_message
from portavox.server.listen.options import ListenOptions
from portavox.server.middleware.request_context import context_of
from portavox.server.service import service_of
from portavox.server.sockets.lifecycle import LiveSocket

router = APIRouter()

_SUBPROTOCOL = "token"


@router.websocket("/v1/listen")
async def listen(websocket: WebSocket) -> None:
    service, context, socket = service_of(websocket), context_of(websocket.scope), LiveSocket(websocket)
    socket.check_origin()
    with service.admit_session(context.client, context.tenant) as context.ticket:
        try:
            listener = await _create_listener(websocket, socket, context.ticket)
        except Exception as error:
            if "origin" not in websocket.headers:
                raise
            # A browser hides a refused handshake's reply from its page, so the reason is sent as a message.
            await socket.accept(_SUBPROTOCOL)
            reason: ApiError | None = as_api_error(error)
        else:
            with closing(listener):
                await socket.accept(_SUBPROTOCOL)
                reason = await socket.converse(listener)
        if reason:
            await socket.send(error_message(reason))
        await socket.close(reason)


async def _create_listener(websocket: WebSocket, socket: LiveSocket, ticket: Ticket) -> Listener:
    service = service_of(websocket)
    options = ListenOptions.parse(websocket.query_params)
    resolved = await options.resolve(ticket, service)
    await asyncio.to_thread(vad.load_network)
    listener = Listener(context_of(websocket.scope), ticket, resolved, service, options, socket.send)
    await listener.start()
    return listener
