"""Temporary storage for what a client sends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

_IN_MEMORY = 2**20  # bytes; 30 s of 16 kHz WAV never touch the disk


@contextmanager
def spool(folder: Path | None) -> Iterator[BinaryIO]:
    """An upload's bytes: in memory while they are few, then in a file with no name, which cannot leak."""
    file = SpooledTemporaryFile(_IN_MEMORY, prefix="portavox-", dir=str(folder) if folder else None)  # noqa: SIM115
    try:
        yield cast(BinaryIO, file)
    finally:
        with suppress(OSError):  # closing tries again to write what a full disk refused
            file.close()
