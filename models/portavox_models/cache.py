"""The cache folder, and atomic writes for the files that several processes share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

_OPEN_FILES = Path("/proc/self/fd")


def cache_folder() -> Path:
    """Return the folder for files that can be rebuilt. It may not exist yet."""
    if folder := os.environ.get("PORTAVOX_CACHE_DIR"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "portavox"


@contextmanager
def write_atomically(target: Path) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `target` once it is complete. Missing folders are created.

    On Linux the file has no name while it is written, so even a killed process leaves nothing behind.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".portavox-{uuid4().hex}")
    unnamed = _open_unnamed(target.parent)
    try:
        with unnamed or temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # otherwise a power cut could leave `target` truncated
            if unnamed:
                # Python follows the link in /proc only when it is given some `src_dir_fd`.
                os.link(_OPEN_FILES / str(file.fileno()), temporary, src_dir_fd=file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> IO[bytes] | None:
    """Open a file that has no name yet, or return None where that is not supported (macOS, NFS)."""
    if not (hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir()):
        return None
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None
