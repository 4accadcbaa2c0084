"""Downloads one file from NGC or ModelScope, and gives up soon if the host does not answer.

huggingface-hub's `http_get` would wait for its whole timeout six times, and a client's request may be
waiting for the file.
"""

import os
import time
from typing import IO

from huggingface_hub import constants, get_session
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

CONNECT_SECONDS = 5
STALL_SECONDS = 15  # the longest wait for the next byte, unless HF_HUB_DOWNLOAD_TIMEOUT is set
MAX_FAILURES = 3  # attempts in a row that bring no new byte
RETRY_PAUSE_SECONDS = 1
RETRY_STATUSES = (408, 429, 502, 503, 504)


def download(url: str, file: IO[bytes]) -> None:
    """Write the file at `url` into the empty `file`. A download that breaks off is resumed."""
    has_own_timeout = "HF_HUB_DOWNLOAD_TIMEOUT" in os.environ
    stall_seconds = constants.HF_HUB_DOWNLOAD_TIMEOUT if has_own_timeout else STALL_SECONDS
    most_bytes = 0
    failures = 0
    progress_at = time.monotonic()
    while True:
        try:
            return _download_rest(url, file, stall_seconds)
        except OSError:  # a disk error, which a retry would not cure
            raise
        except Exception as error:  # huggingface-hub's versions use different HTTP clients
            if file.tell() > most_bytes:
                most_bytes = file.tell()
                failures = 0
                progress_at = time.monotonic()
            failures += 1
            reply = getattr(error, "response", None)
            is_refused = reply is not None and reply.status_code not in RETRY_STATUSES
            if is_refused or failures == MAX_FAILURES or time.monotonic() - progress_at >= stall_seconds:
                raise
        time.sleep(RETRY_PAUSE_SECONDS)


def _download_rest(url: str, file: IO[bytes], stall_seconds: float) -> None:
    """Append the bytes that `file` still lacks."""
    headers = {"Accept-Encoding": "identity"}
    if file.tell():
        headers["Range"] = f"bytes={file.tell()}-"
    timeout = (CONNECT_SECONDS, stall_seconds, stall_seconds, stall_seconds)
    with get_session().stream("GET", url, headers=headers, timeout=timeout) as reply:
        reply.raise_for_status()
        if reply.status_code != 206:  # the server ignored the range, and sends the whole file
            file.seek(0)
            file.truncate()
        length = int(reply.headers.get("Content-Length", 0))
        total = file.tell() + length if length else None
        bar = tqdm(total=total, initial=file.tell(), unit="B", unit_scale=True, disable=None)  # type: ignore[no-untyped-call]
        with bar:
            for block in reply.iter_bytes():
                bar.update(file.write(block))
