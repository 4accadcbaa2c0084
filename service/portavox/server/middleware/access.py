"""Who gets in. This runs before routing, and so before any of the body is read."""

from starlette.types import ASGIApp, Receive, Scope, Send

from portavox.engine import State
from portavox.server.addresses import client_at
from portavox.server.api_keys import Keys
from portavox.server.errors import as_api_error
from portavox.server.middleware.request_context import context_of
from portavox.server.service import Service

_PROBES = {"/healthz", "/readyz", "/metrics"}


class AccessMiddleware:
    """Guards HTTP and WebSocket alike, and turns whatever is raised behind it into an error reply."""

    def __init__(self, app: ASGIApp, service: Service, keys: Keys) -> None:
        self._app = app
        self._service = service
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope)
            await self._app(scope, receive, send)
        except Exception as error:
            failure, context = as_api_error(error), context_of(scope)
            context.error_code = failure.code
            if context.status is None:  # otherwise uvicorn breaks the connection, which tells the client
                await failure.response()(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        if self._keys and scope["path"].startswith("/v1"):
            context_of(scope).client = self._keys.check(scope)
        elif peer := scope.get("client"):  # or whom a trusted proxy names
            context_of(scope).client = client_at(peer[0])
        if self._service.engine.state is State.LOADING and scope["path"] not in _PROBES:
            self._service.engine.check_ready()
