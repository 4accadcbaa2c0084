"""Who gets in. This runs before routing, and so before any of the body is read."""

import asyncio
import hashlib
import hmac
import ipaddress
import time
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from portavox.engine import State
from portavox.server.errors import ApiError, as_api_error
from portavox.server.exchange import exchange_of
from portavox.server.key_file import KeyFile
from portavox.server.service import Service
from portavox.settings import Settings

KEY_SUBPROTOCOL = "openai-insecure-api-key."  # browsers cannot set a header on a WebSocket
_PROBES = {"/healthz", "/readyz", "/metrics"}
_RELOAD_INTERVAL = 1.0  # seconds between looks at the key file
_REWRITE_SECONDS = 0.5  # for which a key may be missing from a file that is being written again


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._given = [key.get_secret_value() for key in settings.api_key]
        self._file = KeyFile(settings.api_key_file) if settings.api_key_file else None
        self._digests = self._digested()
        self._looked_at = time.monotonic()

    def __bool__(self) -> bool:
        """Whether a key is needed. It stays so if the file is emptied."""
        return bool(self._given or self._file)

    def check(self, scope: Scope) -> str:
        """A name for the request's key."""
        offered = [hashlib.sha256(key.encode("latin-1", "replace")).digest() for key in _offered_keys(scope)]
        match = self._match(offered)
        # A new key opens at once, and a revoked one for a moment more.
        if (not match or time.monotonic() > self._looked_at + _RELOAD_INTERVAL) and self._reload():
            match = self._match(offered)
        if match:
            return match.hex()
        problem = "The API key is wrong." if offered else "An API key is needed."
        message = f"{problem} Send it in the header 'Authorization: Bearer KEY'."
        raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})

    async def wait_until_revoked(self, name: str) -> None:
        """Return once the key that `check` gave this name has left the key file. That may be never."""
        if not self._file:
            await asyncio.Future()
        while True:
            await asyncio.sleep(_RELOAD_INTERVAL)
            if not self._is_valid(name):
                await asyncio.sleep(_REWRITE_SECONDS)
                if not self._is_valid(name):
                    return

    def _is_valid(self, name: str) -> bool:
        self._reload()
        return bytes.fromhex(name) in self._digests

    def _reload(self) -> bool:
        """Read the key file again if it has changed, and return whether it had."""
        self._looked_at = time.monotonic()
        if not (self._file and self._file.reload()):
            return False
        self._digests = self._digested()
        return True

    def _digested(self) -> list[bytes]:
        """Digests are all of one length, so a comparison does not even reveal how long a key is."""
        keys = self._given + (self._file.keys if self._file else [])
        return [hashlib.sha256(key.encode(errors="surrogateescape")).digest() for key in keys]

    def _match(self, offered: list[bytes]) -> bytes | None:
        matches = [ours for theirs in offered for ours in self._digests if hmac.compare_digest(theirs, ours)]
        return matches[0] if matches else None


@lru_cache(1 << 12)
def client_at(host: str) -> str:
    """A name for an address. One IPv6 machine may use any of its /64."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def is_in_networks(host: str, networks: Iterable[str]) -> bool:
    """Return whether a peer's address is in one of these networks."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:  # a peer that has already left has none
        return False
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address  # as an IPv4 client appears on `--host ::`
    return any(address in ipaddress.ip_network(network) for network in networks)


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
            exchange_of(scope).client = self._keys.check(scope)
        elif peer := scope.get("client"):  # or whom a trusted proxy names
            exchange_of(scope).client = client_at(peer[0])
        if self._service.engine.state is State.LOADING and scope["path"] not in _PROBES:
            self._service.engine.check_ready()
