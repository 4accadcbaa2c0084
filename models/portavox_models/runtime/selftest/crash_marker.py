"""Remembers crashes, so that an aborting compiler or a faulty kernel does not crash every start."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from portavox_models.errors import DeviceLostError

_lock = threading.Lock()
_set_markers: set[BinaryIO] = set()  # of the blocks that are running, and have never crashed
_is_exiting = threading.Event()


def announce_exit() -> None:
    """Say that this process is about to exit on purpose, so that a trial in progress is not blamed for it.

    Trials run on the device's thread, which gets no KeyboardInterrupt and is not waited for.
    """
    with _lock:
        _is_exiting.set()
        for marker in _set_markers:
            marker.truncate(0)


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
            with _lock:
                if not crashed and not _is_exiting.is_set():
                    marker.truncate(1)
                    _set_markers.add(marker)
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
            with _lock:
                _set_markers.discard(marker)
                marker.truncate(1 if died else 0)
