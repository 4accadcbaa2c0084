"""The folder beside the output in which a run keeps its work, so that an interrupted run can resume."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from portavox.evaluation.manifests import Row
from portavox_models.errors import PortavoxError

FORMAT = 1  # of everything in the folder
SUFFIX = ".partial"
_KEY_FILE = "portavox-adapt.key"  # it also marks the folder as ours
_LOCK_FILE = "portavox-adapt.lock"


def key_of(rows: Iterable[Row], *options: object) -> str:
    """Hash what a run's work depends on: the rows, their audio's sizes and times, and the options."""
    digest = hashlib.sha256(ascii((FORMAT, options)).encode())
    for row in rows:
        audio = row.audio.resolve()  # the same from any working directory
        status = audio.stat()
        digest.update(ascii((replace(row, audio=audio), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Workspace:
    """A folder that holds a run's work, and the key that the work belongs to."""

    folder: Path

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def key(self) -> str | None:
        """Return the key of the work that is here, or None if there is no work."""
        return (self.folder / _KEY_FILE).read_text() if self.work.is_dir() else None

    def start_afresh(self, key: str) -> None:
        """Replace any earlier work with an empty folder. It will hold audio, so it is private."""
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir(mode=0o700)
        (self.folder / _KEY_FILE).write_text(key)

    def delete(self) -> None:
        """Delete what runs wrote. The folder stays if somebody else has put a file into it."""
        shutil.rmtree(self.work)
        for name in (_KEY_FILE, _LOCK_FILE):
            (self.folder / name).unlink()
        with suppress(OSError):
            self.folder.rmdir()


@contextmanager
def locked_workspace(output: Path) -> Iterator[Workspace]:
    """Yield the workspace for an output folder, which no other run can use until the block ends."""
    resolved = output.resolve()
    folder = resolved.with_name(resolved.name + SUFFIX)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / _KEY_FILE).exists():
        raise PortavoxError(f"{folder} is needed for the work, and holds other files. Move it away.")
    (folder / _KEY_FILE).touch()
    try:
        lock = FileLock(folder / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise PortavoxError(f"Another run is adapting a model into {output}.") from None
    with lock:
        yield Workspace(folder)
