"""Fetch one file over HTTP, with progress, carrying on from wherever an earlier attempt stopped.

huggingface_hub throws a partial file away when its process ends, and NGC needs a client anyway.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import httpx2
from huggingface_hub import constants, get_session
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from portavox_models.errors import CheckpointError

RETRY_SECONDS = (0.5, 2.0, 5.0)  # the pauses between attempts that bring nothing new
LOG_SECONDS = 10  # between lines of progress, where there is no terminal for a bar

logger = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    size: int | None = None
    sha256: str | None = None


def download(remote: Remote, target: Path, patience: float) -> None:
    """`target` appears only once it is whole. The caller holds a lock on it.

    A server that has sent nothing gets one attempt of `patience` seconds. One that has is tried again.
    """
    partial = target.with_name(target.name + ".partial")
    partial.touch()
    began, pauses = partial.stat().st_size, list(RETRY_SECONDS)
    furthest = began
    while remote.size is None or partial.stat().st_size != remote.size:
        try:
            _continue(remote, partial, patience)
            break
        except (httpx2.HTTPError, TimeoutError):
            if partial.stat().st_size > furthest:
                furthest, pauses = partial.stat().st_size, list(RETRY_SECONDS)
            if furthest == began or not pauses:
                raise
            time.sleep(pauses.pop(0))
    if not _is_intact(remote, partial):
        partial.unlink()
        raise CheckpointError(f"{remote.name} arrived damaged and was discarded. Try again.")
    partial.replace(target)


def within(seconds: float, call: Callable[[], T]) -> T:
    """A client's time-outs cover neither name resolution nor the sum over a host's many addresses."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="portavox-download", daemon=True).start()
    return future.result(seconds)


def _continue(remote: Remote, partial: Path, patience: float) -> None:
    have, session = partial.stat().st_size, get_session()
    headers = remote.headers | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    timeout = max(patience, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    request = session.build_request("GET", remote.url, headers=headers, timeout=timeout)
    with closing(
        within(patience, lambda: session.send(request, stream=True, follow_redirects=True))
    ) as reply:
        resumed = reply.headers.get("Content-Range", "").startswith(f"bytes {have}-")
        if have and not resumed and reply.status_code in (206, 416):
            partial.write_bytes(b"")  # what we hold is no prefix of the server's file
            return _continue(remote, partial, patience)
        reply.raise_for_status()
        have = have if resumed else 0
        length = reply.headers.get("Content-Length")
        total = remote.size or (have + int(length) if length else None)
        with partial.open("ab" if resumed else "wb") as file, _progress(remote.name, total) as report:
            for block in reply.iter_bytes():
                file.write(block)
                report(file.tell())
                if remote.size is not None and file.tell() > remote.size:
                    break
            file.flush()
            os.fsync(file.fileno())
    return None


def _is_intact(remote: Remote, path: Path) -> bool:
    if remote.size not in (None, path.stat().st_size):
        return False
    with path.open("rb") as file:
        return remote.sha256 is None or hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256


@contextmanager
def _progress(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and a log line now and then anywhere else."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = *Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn()
        with Progress(*columns, console=console, redirect_stdout=False) as bar:
            task = bar.add_task(name, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    due = 0.0

    def log(done: int) -> None:
        nonlocal due
        if time.monotonic() >= due or done == total:
            due = time.monotonic() + LOG_SECONDS
            logger.info(
                "Downloading %s: %.1f of %s MB", name, done / 1e6, f"{total / 1e6:.1f}" if total else "?"
            )

    yield log
