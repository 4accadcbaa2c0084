"""Which files `portavox transcribe` reads, and which it writes."""

import mimetypes
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO
from uuid import uuid4

from portavox.audio import AudioError, Recording
from portavox_models.errors import PortavoxError

STANDARD_INPUT = Path("-")
# Systems differ in which of these they know.
_AUDIO_SUFFIXES = (".amr", ".caf", ".flac", ".m4a", ".mkv", ".ogg", ".opus", ".sph", ".webm", ".wma")
_NOT_RECORDINGS = (".m3u", ".m3u8", ".pls", ".cue", ".ts")


@dataclass(frozen=True)
class Input:
    path: Path
    name: Path  # within the folder that it was found in
    output: Path | None = None  # None for standard output

    @cached_property
    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:  # reported when it is opened
            return 0

    def open(self) -> IO[bytes]:
        """The decoders need to seek, so a pipe is first copied to a temporary file."""
        file = sys.stdin.buffer if self.path == STANDARD_INPUT else self.path.open("rb")
        if file.seekable():
            return file
        with file, ExitStack() as on_failure:
            copy = on_failure.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            on_failure.pop_all()
        return copy


def find_inputs(paths: Sequence[Path]) -> list[Input]:
    """Each file once, in the order given, with folders searched to any depth."""
    inputs: dict[Path, Input] = {}
    for path in paths:
        if path == STANDARD_INPUT:
            inputs[path] = Input(path, Path("stdin"))
        elif os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where access is denied)
            for found in _search(path):
                inputs.setdefault(found.path, found)
        else:
            inputs[path] = Input(path, Path(path.name))
    return list(inputs.values())


def _search(folder: Path) -> Iterator[Input]:
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in sorted(Path(parent, name) for name in names if not name.startswith(".")):
            if _is_named_as_audio(path) or _holds_audio(path):
                yield Input(path, path.relative_to(folder))
    for error in unreadable:  # opening it fails again, and is reported like any other bad input
        yield Input(Path(error.filename), Path(Path(error.filename).name))


def _is_named_as_audio(path: Path) -> bool:
    """Such a file is reported if it is not audio. Others, like a folder's notes, are passed over."""
    suffix, kind = path.suffix.lower(), mimetypes.guess_type(path.name)[0] or ""
    return suffix in _AUDIO_SUFFIXES or (
        kind.startswith(("audio/", "video/")) and suffix not in _NOT_RECORDINGS
    )


def _holds_audio(path: Path) -> bool:
    try:
        if not path.is_file():  # reading a pipe would wait for ever
            return False
        with path.open("rb") as file, closing(Recording(file).blocks()) as blocks:
            next(blocks, None)
    except AudioError as error:
        return error.code not in ("empty_file", "unsupported_audio", "no_audio_track", "corrupt_audio")
    except OSError:
        return False
    return True


def name_outputs(inputs: Sequence[Input], suffix: str, folder: Path | None) -> list[Input]:
    """talk.wav gives talk.txt, or talk.wav.txt where talk.mp3 would give the same."""
    if folder is None and any(item.path == STANDARD_INPUT for item in inputs):
        raise PortavoxError("Nothing can be written beside standard input: use --output-dir.")
    bases = [folder / item.name if folder else item.path for item in inputs]
    short = [base.parent / f"{base.stem}.{suffix}" for base in bases]
    sources = [item.path for item in inputs]
    taken = Counter(map(os.path.realpath, [*short, *sources]))
    owners = {os.path.realpath(path): str(path) for path in sources}
    named = []
    for item, base, output in zip(inputs, bases, short, strict=True):
        if taken[os.path.realpath(output)] > 1:
            output = base.parent / f"{base.name}.{suffix}"
        if other := owners.get(os.path.realpath(output)):
            raise PortavoxError(f"{output} is the name for both {other} and the text of {item.path}.")
        owners[os.path.realpath(output)] = f"the text of {item.path}"
        named.append(replace(item, output=output))
    return named


def write_whole(path: Path, text: str) -> None:
    """A run that is interrupted leaves no half-written file, which the next run would keep."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".portavox-{uuid4().hex}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
