"""Weights in pickle protocol 4 or 5, respelled in the only one that PyTorch's safe reader takes.

Nothing is unpickled here, so that reader still decides what may be loaded.
"""

import io
import pickle
import pickletools
import shutil
import zipfile
from itertools import islice
from typing import IO

_PICKLES_OF_OLD_FORMAT = 5
_MAX_OPERATIONS = 500_000  # a tensor takes about 30


def in_default_protocol(file: IO[bytes]) -> IO[bytes]:
    """The file itself, or a copy of it in memory."""
    copy = io.BytesIO()
    if zipfile.is_zipfile(file):
        old = zipfile.ZipFile(file)
        indexes = [name for name in old.namelist() if name.endswith("/data.pkl")]
        if any(_is_newer(old.open(name)) for name in indexes):
            with zipfile.ZipFile(copy, "w") as new:
                for name in old.namelist():
                    data = old.read(name)
                    new.writestr(name, _respelled(io.BytesIO(data)) if name in indexes else data)
    elif _is_newer(file):
        copy.writelines(_respelled(file) for _ in range(_PICKLES_OF_OLD_FORMAT))
        shutil.copyfileobj(file, copy)
    chosen = copy if copy.tell() else file
    chosen.seek(0)
    return chosen


def _is_newer(file: IO[bytes]) -> bool:
    file.seek(0)
    head = file.read(2)
    file.seek(0)
    return head in (pickle.PROTO + b"\4", pickle.PROTO + b"\5")


def _respelled(file: IO[bytes]) -> bytes:
    """A short string is repeated, not remembered, since it may turn out to be half of a global's name."""
    steps: list[str | bytes] = []
    memo: list[str | bytes] = []  # how to push each remembered object again
    for operation, argument, start in islice(pickletools.genops(file), _MAX_OPERATIONS):
        match operation.name:
            case "PROTO" | "FRAME":
                pass
            case "SHORT_BINUNICODE":
                steps.append(str(argument))
            case "STACK_GLOBAL":
                steps[-2:] = [pickle.GLOBAL + f"{steps[-2]!s}\n{steps[-1]!s}\n".encode()]
            case "MEMOIZE" if isinstance(steps[-1], str):
                memo.append(steps[-1])
            case "MEMOIZE":
                steps.append(pickle.LONG_BINPUT + len(memo).to_bytes(4, "little"))
                memo.append(pickle.LONG_BINGET + len(memo).to_bytes(4, "little"))
            case "BINGET" | "LONG_BINGET":
                steps.append(memo[int(argument or 0)])
            case _:
                end = file.tell()
                steps.append(file.read(end - file.seek(start or 0)))
    return b"".join(step if isinstance(step, bytes) else _string(step.encode()) for step in steps)


def _string(data: bytes) -> bytes:
    return pickle.BINUNICODE + len(data).to_bytes(4, "little") + data
