"""Checks API keys, which come from `--api-key`, and from two files that may change while the server runs."""

import asyncio
import hashlib
import hmac
import logging
import re
import time
from collections.abc import Mapping
from itertools import pairwise
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import Scope

from portavox.server.errors import ApiError
from portavox.server.watched_file import WatchedFile
from portavox.settings import Settings
from portavox.tenants.file import Tenant, key_digest, parse_tenants
from portavox_models.errors import PortavoxError

log = logging.getLogger(__name__)

KEY_SUBPROTOCOL = "openai-insecure-api-key."  # browsers cannot set a header on a WebSocket
# Deepgram's clients use the second. In a browser they offer the scheme and the key as two subprotocols.
_SCHEMES = "bearer", "token"
RELOAD_INTERVAL_SECONDS = 1.0  # between checks for a changed file
# A key file that is being rewritten may lack a key for this long without ending that key's sessions.
_REWRITE_GRACE_SECONDS = 0.5
_TENANT_HASH_DIGITS = 16
_LIKELY_MISTAKES = {
    "a comment after its key": re.compile(r"\s(#|//)"),
    "a comma": re.compile(","),
    "quotes": re.compile(r"^[\"'“‘]|[\"'”’]$"),
}


class Keys:
    """The valid API keys. They are compared in constant time, as SHA-256 digests."""

    def __init__(self, settings: Settings) -> None:
        self._given = [key.get_secret_value() for key in settings.api_key]
        self._key_file = WatchedFile[list[str]]("--api-key-file", settings.api_key_file, _parse_key_file, [])
        self._tenants_file = WatchedFile[dict[str, Tenant]]("--tenants", settings.tenants, parse_tenants, {})
        self._has_file = bool(settings.api_key_file or settings.tenants)
        self._owners = self._find_owners()
        self._reloaded_at = time.monotonic()
        if settings.api_key_file and not self._key_file.content:
            raise PortavoxError(f"--api-key-file: {settings.api_key_file} holds no key")
        if settings.tenants and not self._owners:
            raise PortavoxError(f"--tenants: {settings.tenants} holds no key")

    def __bool__(self) -> bool:
        """Return whether requests need a key. They still do if the files are emptied."""
        return bool(self._given) or self._has_file

    def check(self, scope: Scope) -> str:
        """Return the id of the request's key, which is its SHA-256 in hex, or raise a 401."""
        offered = [hashlib.sha256(key.encode("latin-1", "replace")).digest() for key in _offered_keys(scope)]
        match = self._match(offered)
        # Reload on every miss, so that a new key works at once, and at intervals, so that a revoked key stops
        # working.
        if (not match or time.monotonic() > self._reloaded_at + RELOAD_INTERVAL_SECONDS) and self._reload():
            match = self._match(offered)
        if match:
            return match.hex()
        problem = "The API key is wrong." if offered else "An API key is needed."
        message = f"{problem} Send it in the header 'Authorization: Bearer KEY'."
        raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})

    def tenant_of(self, key_id: str) -> str:
        """Return the name of the tenant that owns a key that `check` has just accepted."""
        return self._owners[bytes.fromhex(key_id)]

    def tenants(self) -> Mapping[str, Tenant]:
        """Return the tenants that the tenants file lists now."""
        if time.monotonic() > self._reloaded_at + RELOAD_INTERVAL_SECONDS:
            self._reload()
        return self._tenants_file.content

    async def wait_until_revoked(self, key_id: str) -> None:
        """Wait until a key has been removed from its file, which may be never."""
        if not self._has_file:
            await asyncio.Future()
        while True:
            await asyncio.sleep(RELOAD_INTERVAL_SECONDS)
            if not self._is_valid(key_id):
                await asyncio.sleep(_REWRITE_GRACE_SECONDS)
                if not self._is_valid(key_id):
                    return

    def _is_valid(self, key_id: str) -> bool:
        self._reload()
        return bytes.fromhex(key_id) in self._owners

    def _reload(self) -> bool:
        """Read the files again if they have changed, and return whether either had."""
        self._reloaded_at = time.monotonic()
        has_new_keys, has_new_tenants = self._key_file.reload(), self._tenants_file.reload()
        if has_new_keys:
            _log_reload("key", keys=len(self._key_file.content))
        if has_new_tenants:
            _log_reload("tenants", tenants=len(self._tenants_file.content))
        if has_new_keys or has_new_tenants:
            self._owners = self._find_owners()
        return has_new_keys or has_new_tenants

    def _find_owners(self) -> dict[bytes, str]:
        """Return each key's tenant, by the key's digest. A key that no tenant lists is a tenant of its own.

        Digests have one length, so comparing them reveals no key's length.
        """
        digests = map(key_digest, self._given + self._key_file.content)
        owners = {digest: f"key-{digest.hex()[:_TENANT_HASH_DIGITS]}" for digest in digests}
        for name, tenant in self._tenants_file.content.items():
            owners |= dict.fromkeys(tenant.digests, name)
        return owners

    def _match(self, offered: list[bytes]) -> bytes | None:
        matches = [ours for theirs in offered for ours in self._owners if hmac.compare_digest(theirs, ours)]
        return matches[0] if matches else None


def _log_reload(kind: str, **count: int) -> None:
    level = logging.INFO if all(count.values()) else logging.WARNING
    log.log(level, "Read the %s file again", kind, extra={"fields": count})


def _offered_keys(scope: Scope) -> list[str]:
    """Return the keys in a request's Authorization header and WebSocket subprotocols."""
    scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
    keys = [key.strip(" ")] if scheme.lower() in _SCHEMES else []
    subprotocols = scope.get("subprotocols", ())
    named = [name.removeprefix(KEY_SUBPROTOCOL) for name in subprotocols if name.startswith(KEY_SUBPROTOCOL)]
    named += [key for scheme, key in pairwise(subprotocols) if scheme in _SCHEMES]
    if named:  # percent-encoded, since a subprotocol cannot hold the `=` or `/` of a base64 key
        keys.append(unquote(named[0], "latin-1"))
    return keys


def _parse_key_file(text: str) -> list[str]:
    """Return the keys of `--api-key-file`, which has one on each line, with `#` before a comment."""
    lines = [line.strip() for line in text.splitlines()]
    keys = {number: line for number, line in enumerate(lines, 1) if line and not line.startswith("#")}
    for number, key in keys.items():
        if mistakes := [mistake for mistake, pattern in _LIKELY_MISTAKES.items() if pattern.search(key)]:
            message = "--api-key-file: line %d has %s, but all of the line is taken as one key"
            log.warning(message, number, " and ".join(mistakes))
    return list(keys.values())
