"""The file of `--api-key-file`, which may change while the server runs."""

import asyncio
import hashlib
import hmac
import logging
import re
import time
from pathlib import Path
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import Scope

from portavox.server.errors import ApiError
from portavox.settings import Settings
from portavox_models.errors import PortavoxError

log = logging.getLogger(__name__)

KEY_SUBPROTOCOL = "openai-insecure-api-key."  # browsers cannot set a header on a WebSocket
_RELOAD_INTERVAL = 1.0  # seconds between looks at the key file
_REWRITE_SECONDS = 0.5  # for which a key may be missing from a file that is being written again
_SLIPS = {
    "a comment after its key": re.compile(r"\s(#|//)"),
    "a comma": re.compile(","),
    "quotes": re.compile(r"^[\"'“‘]|[\"'”’]$"),
}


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


def _offered_keys(scope: Scope) -> list[str]:
    scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
    keys = [key.strip(" ")] if scheme.lower() == "bearer" else []
    named = [name for name in scope.get("subprotocols", ()) if name.startswith(KEY_SUBPROTOCOL)]
    if named:  # percent-encoded, since a subprotocol cannot hold the `=` or `/` of a base64 key
        keys.append(unquote(named[0].removeprefix(KEY_SUBPROTOCOL), "latin-1"))
    return keys


class KeyFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._stat()
        self.keys = self._read()
        if not self.keys:
            raise PortavoxError(f"--api-key-file: {path} holds no key")

    def reload(self) -> bool:
        """Whether it has been read anew. An emptied file revokes its keys, and a lost one does not."""
        if (version := self._stat()) == self._version:
            return False
        self._version = version
        try:
            self.keys = self._read()
        except PortavoxError as error:
            log.error("%s. The keys stay as they were", error)
            return False
        level = logging.INFO if self.keys else logging.WARNING
        log.log(level, "Read the key file again", extra={"fields": {"keys": len(self.keys)}})
        return True

    def _stat(self) -> tuple[int, ...] | None:
        """It follows links, which is how Kubernetes swaps a Secret."""
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def _read(self) -> list[str]:
        try:
            lines = [line.strip() for line in self._path.read_text("utf-8-sig").splitlines()]
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise PortavoxError(f"--api-key-file: cannot read {self._path}: {reason}") from error
        keys = {number: line for number, line in enumerate(lines, 1) if line and not line.startswith("#")}
        for number, key in keys.items():
            if slips := [slip for slip, pattern in _SLIPS.items() if pattern.search(key)]:
                message = "--api-key-file: line %d has %s, but all of the line is taken as one key"
                log.warning(message, number, " and ".join(slips))
        return list(keys.values())
