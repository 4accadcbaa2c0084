"""Who gets in. This runs before routing, and so before any of the body is read."""

import hashlib
import hmac
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from portavox.api.errors import ApiError, as_api_error
from portavox.api.exchange import exchange_of
from portavox.api.service import Service
from portavox.engine import State
from portavox.settings import Settings
from portavox_models.errors import PortavoxError

KEY_SUBPROTOCOL = "openai-insecure-api-key."  # browsers cannot set a header on a WebSocket
_PROBES = {"/healthz", "/readyz", "/metrics"}


class Keys:
    def __init__(self, settings: Settings) -> None:
        keys = [key.get_secret_value() for key in settings.api_key] + _read_key_file(settings)
        # Digests are all of one length, so a comparison does not even reveal how long a key is.
        self._digests = [hashlib.sha256(key.encode(errors="surrogateescape")).digest() for key in keys]

    def __bool__(self) -> bool:
        return bool(self._digests)

    def check(self, scope: Scope) -> None:
        offered = [hashlib.sha256(key.encode("latin-1", "replace")).digest() for key in _offered_keys(scope)]
        if sum(hmac.compare_digest(theirs, ours) for theirs in offered for ours in self._digests):
            return
        problem = "The API key is wrong." if offered else "An API key is needed."
        message = f"{problem} Send it in the header 'Authorization: Bearer KEY'."
        raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})


def _read_key_file(settings: Settings) -> list[str]:
    if (path := settings.api_key_file) is None:
        return []
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise PortavoxError(f"--api-key-file: cannot read {path}: {reason}") from error
    if not (keys := [line for line in lines if line and not line.startswith("#")]):
        raise PortavoxError(f"--api-key-file: {path} holds no key")
    return keys


def _offered_keys(scope: Scope) -> list[str]:
    scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
    keys = [key.strip(" ")] if scheme.lower() == "bearer" else []
    named = [name for name in scope.get("subprotocols", ()) if name.startswith(KEY_SUBPROTOCOL)]
    if named:  # percent-encoded, since a subprotocol cannot hold the `=` or `/` of a base64 key
        keys.append(unquote(named[0].removeprefix(KEY_SUBPROTOCOL), "latin-1"))
    return keys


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
            failure, exchange = as_api_error(error), exchange_of(scope)
            exchange.error_code = failure.code
            if exchange.status is None:  # otherwise uvicorn breaks the connection, which tells the client
                await failure.response()(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        if self._keys and scope["path"].startswith("/v1"):
            self._keys.check(scope)
        if self._service.engine.state is State.LOADING and scope["path"] not in _PROBES:
            self._service.engine.check_ready()
