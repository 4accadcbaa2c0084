"""A compiler that aborts, or a kernel that kills the device, must not do so again at every start."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from portavox_models.errors import DeviceLostError


@contextmanager
def witness(path: Path) -> Iterator[bool]:
    """Whether a process or its device has ever died in this block. False if no note can be kept."""
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            note = stack.enter_context(path.open("ab"))
            fcntl.flock(note, fcntl.LOCK_EX)  # a replica that shares the folder may be in the block, alive
            crashed = note.seek(0, os.SEEK_END) > 0
            note.truncate(1)
        except OSError:
            yield False
            return
        died = crashed
        try:
            yield crashed
        except DeviceLostError:
            died = True
            raise
        finally:
            note.truncate(int(died))
