"""Remembers crashes, so that an aborting compiler or a faulty kernel does not crash every start."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from portavox_models.errors import DeviceLostError


@contextmanager
def crash_marker(path: Path) -> Iterator[bool]:
    """Yield whether a process or its device has ever died inside this block.

    The file holds one byte while the block runs, and is emptied when the block ends without a crash.
    If the file cannot be written, this yields False.
    """
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            marker = stack.enter_context(path.open("ab"))
            fcntl.flock(marker, fcntl.LOCK_EX)  # wait for any live replica that is inside the block
            crashed = marker.seek(0, os.SEEK_END) > 0
            marker.truncate(1)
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
            marker.truncate(1 if died else 0)
