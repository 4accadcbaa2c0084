"""The file of `--api-key-file`, which may change while the server runs."""

import logging
import re
from pathlib import Path

from portavox_models.errors import PortavoxError

log = logging.getLogger(__name__)

_SLIPS = {
    "a comment after its key": re.compile(r"\s(#|//)"),
    "a comma": re.compile(","),
    "quotes": re.compile(r"^[\"'“‘]|[\"'”’]$"),
}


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
