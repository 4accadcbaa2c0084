"""Temporary storage for what a client sends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

_MAX_IN_MEMORY_BYTES = 2**20  # enough for 30 s of 16 kHz WAV


@contextmanager
def spool(folder: Path | None) -> Iterator[BinaryIO]:
    """Yield a temporary file that stays in memory while it is small. On disk it has no name, so it cannot
    leak.
    """
    file = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES, prefix="portavox-", dir=str(folder) if folder else None)  # noqa: SIM115
    try:
        yield cast(BinaryIO, file)
    finally:
        with suppress(OSError):  # on a full disk, the flush in `close` fails again
            file.close()
