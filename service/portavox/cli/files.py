"""Which files `portavox transcribe` reads."""

import mimetypes
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from portavox.audio import AudioError, Recording

STANDARD_INPUT = Path("-")
# Systems differ in which of these they know.
_AUDIO_SUFFIXES = (".amr", ".caf", ".flac", ".m4a", ".mkv", ".ogg", ".opus", ".sph", ".webm", ".wma")
_NOT_RECORDINGS = (".m3u", ".m3u8", ".pls", ".cue", ".ts")


@dataclass(frozen=True)
class Input:
    path: Path
    name: Path  # within the folder that it was found in
    output: Path | None = None  # None for standard output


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
