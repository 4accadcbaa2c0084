"""Finds the recordings that `portavox transcribe` reads."""

import mimetypes
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from portavox.audio import AudioError, Recording

STANDARD_INPUT = Path("-")
# Audio formats that `mimetypes` does not know on every system.
_AUDIO_SUFFIXES = (".amr", ".caf", ".flac", ".m4a", ".mkv", ".ogg", ".opus", ".sph", ".webm", ".wma")
# Playlists and TypeScript, which `mimetypes` takes for audio or video.
_NOT_RECORDINGS = (".m3u", ".m3u8", ".pls", ".cue", ".ts")


@dataclass(frozen=True)
class Input:
    """A recording to transcribe, and where its result goes."""

    path: Path
    name: Path  # its path relative to the folder that was searched, or else its file name
    output: Path | None = None  # None for standard output


def find_inputs(paths: Sequence[Path]) -> list[Input]:
    """Return each file once, in the order given. Folders are searched to any depth."""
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
    """Yield a folder's recordings in sorted order, without hidden files and folders."""
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in sorted(Path(parent, name) for name in names if not name.startswith(".")):
            if _is_named_as_audio(path) or _holds_audio(path):
                yield Input(path, path.relative_to(folder))
    for error in unreadable:  # as an input, an unreadable folder is reported like any other bad file
        yield Input(Path(error.filename), Path(Path(error.filename).name))


def _is_named_as_audio(path: Path) -> bool:
    """Return whether the suffix means audio or video.

    Such a file is an input even if it cannot be decoded, so that the failure is reported.
    """
    suffix, kind = path.suffix.lower(), mimetypes.guess_type(path.name)[0] or ""
    return suffix in _AUDIO_SUFFIXES or (
        kind.startswith(("audio/", "video/")) and suffix not in _NOT_RECORDINGS
    )


def _holds_audio(path: Path) -> bool:
    """Return whether the start of a file decodes as audio, whatever its name."""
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
