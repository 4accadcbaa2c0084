"""Reads manifests, which list recordings and their texts: NeMo's JSON Lines, or CSV or TSV.

The load test imports this package where only the standard library is installed.
"""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

from portavox.evaluation.manifests.records import ManifestError, Record, read_records

__all__ = ["Manifest", "ManifestError", "Problem", "Row", "read_manifest"]

_UNDECODABLE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Row:
    """A usable row: a recording, or a part of one, and its reference text."""

    line: int
    audio: Path
    text: str
    offset: float = 0.0  # seconds
    duration: float | None = None  # seconds; None, meaning to the end, unless the row also has an offset
    language: str | None = None
    speaker: str | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a line of a manifest cannot be used."""

    line: int
    reason: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Manifest:
    rows: list[Row]
    problems: list[Problem]


def read_manifest(path: Path, *, need_text: bool = True) -> Manifest:
    """Return a manifest's usable rows, and a problem for each of the others."""
    manifest = Manifest([], [])
    for line, record in read_records(path, need_text):
        try:
            if isinstance(record, str):
                raise ValueError(record)
            manifest.rows.append(_row(line, record, path.parent, need_text))
        except ValueError as error:
            manifest.problems.append(Problem(line, str(error)))
    if not manifest.rows and not manifest.problems:
        raise ManifestError(f"{path} has no rows.")
    return manifest


def _row(line: int, record: Record, folder: Path, need_text: bool) -> Row:
    """Check a record's fields and return its row. Raise ValueError with the reason if it is unusable."""
    audio, text = record.get("audio"), record.get("text", None if need_text else "")
    if not isinstance(audio, str) or not audio.strip():
        raise ValueError("no audio path (audio_filepath)")
    if not isinstance(text, str):
        raise ValueError("no text" if text is None else f"the text must be a string, not {text!r}")
    if _UNDECODABLE.search(audio + text):
        raise ValueError("not valid UTF-8")
    offset = _seconds(record, "offset")
    duration = None if offset is None else _seconds(record, "duration")
    language = str(record.get("language") or "").strip() or None
    speaker = None if record.get("speaker") is None else str(record["speaker"]).strip() or None
    path = _locate(audio.strip(), folder)
    return Row(line, path, " ".join(text.split()), offset or 0.0, duration or None, language, speaker)


def _seconds(record: Record, field: str) -> float | None:
    """Return a field as seconds, or None if it is empty. A decimal comma is accepted."""
    value = record.get(field)
    if value is None or not str(value).strip():
        return None
    try:
        seconds = float(str(value).replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"the {field} must be a number of seconds, not {value!r}")
    return seconds


def _locate(name: str, folder: Path) -> Path:
    """Find an audio file beside the manifest, in Common Voice's `clips`, or in the working directory."""
    spellings = [os.path.expanduser(spelling) for spelling in (name, name.replace("\\", "/"))]  # noqa: PTH111
    for base in (folder, folder / "clips", Path()):
        for spelling in spellings:
            if os.path.isfile(base / spelling):  # noqa: PTH113 (Path.is_file raises for an impossible name)
                return base / spelling
    raise ValueError(f"no such audio file: {folder / name}")
