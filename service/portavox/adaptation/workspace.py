"""The folder beside the output in which a run keeps its work, so that an interrupted run can resume."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from portavox.evaluation.manifests import Row
from portavox_models.errors import PortavoxError

FORMAT = 1  # of everything in the folder
SUFFIX = ".partial"
_KEY_FILE, _LOCK_FILE = "key", "lock"


def key_of(rows: Iterable[Row], *options: object) -> str:
    """Hash what a run's work depends on: the rows, their audio's sizes and times, and the options."""
    digest = hashlib.sha256(repr((FORMAT, options)).encode())
    for row in rows:
        status = row.audio.stat()
        digest.update(ascii((row, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


@contextmanager
def workspace(output: Path, key: str) -> Iterator[tuple[Path, bool]]:
    """Yield the folder, and whether it holds earlier work for this key. Work for another key is deleted.

    The folder is deleted when the block ends, and kept if it raises.
    """
    folder = output.with_name(output.name + SUFFIX)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / _KEY_FILE).exists():
        raise PortavoxError(f"{folder} is needed for the work, and holds other files. Move it away.")
    (folder / _KEY_FILE).touch()
    try:
        lock = FileLock(folder / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise PortavoxError(f"Another run is adapting a model into {output}.") from None
    with lock:
        work = folder / "work"
        is_resumed = (folder / _KEY_FILE).read_text() == key and work.is_dir()
        if not is_resumed:
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            (folder / _KEY_FILE).write_text(key)
        yield work, is_resumed
        shutil.rmtree(folder)
