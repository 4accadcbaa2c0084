"""Parses a manifest's bytes into each line's fields. The content decides the format, not the file's name."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from portavox.text import decoded
from portavox_models.errors import InputError

# Each field's column names, the preferred one first. Case, spaces and punctuation do not count.
_COLUMN_NAMES = {
    "audio": ("audio_filepath", "audio_path", "audio_file", "audio", "wav_filename", "wav", "file_path",
              "path", "file_name", "file"),
    "text": ("text", "transcript", "transcription", "sentence"),
    "language": ("language", "lang", "locale"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "offset": ("offset",),
    "duration": ("duration",),
}  # fmt: skip
_DELIMITERS = "\t,;|"
_MAX_TITLE_LINES = 20  # a table's header is looked for within this many lines

Record = Mapping[str, object]


class ManifestError(InputError):
    """The file as a whole cannot be used."""


def read_records(path: Path, need_text: bool) -> Iterator[tuple[int, Record | str]]:
    """Yield each line's number, with its fields or with a message that says what is wrong with it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ManifestError(f"Cannot read {path}: {error.strerror}.") from error
    text = decoded(data)
    if "\0" in text:
        raise ManifestError(f"{path} is not a text file. Save it as JSON Lines, CSV or TSV in UTF-8.")
    lines = re.split(r"\r*\n|\r", text)
    is_json = any(
        re.match(r'\s*\{\s*"', line) for line in lines[:_MAX_TITLE_LINES] + lines[-_MAX_TITLE_LINES:]
    )
    return _json_records(lines) if is_json else _table_records(path, lines, need_text)


def _json_records(lines: list[str]) -> Iterator[tuple[int, Record | str]]:
    for number, line in enumerate(lines, 1):
        if not (line := line.strip().lstrip("\ufeff")):  # concatenated files have a byte order mark each
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            yield number, f"not valid JSON ({getattr(error, 'msg', error)}); each line must be one object"
        else:
            if isinstance(record, dict):
                values = list(record.values())
                yield number, {field: values[index] for field, index in _columns(list(record)).items()}
            else:
                yield number, "not a JSON object"


def _table_records(path: Path, lines: list[str], need_text: bool) -> Iterator[tuple[int, Record | str]]:
    start, delimiter, header = _find_header(path, lines, need_text)
    columns = _columns(header)
    width = max(index for index, name in enumerate(header) if name.strip()) + 1
    last_needed = max(index for field, index in columns.items() if field not in ("language", "speaker"))
    while start < len(lines):
        number = start + 1
        try:
            cells, taken = _next_cells(lines, start, delimiter, width)
        except csv.Error as error:
            yield number, f"cannot be split into columns ({error})"
            cells, taken = [], 1
        start += taken
        if cells == header or not "".join(cells).strip():
            continue
        if "".join(cells[len(header) :]).strip() or len(cells) <= last_needed:
            hint = f"; put quotes around a text that holds {delimiter!r}" if len(cells) > width else ""
            yield number, f"has {len(cells)} columns where the header has {width}{hint}"
        else:
            yield number, {field: cells[index] for field, index in columns.items() if index < len(cells)}


def _find_header(path: Path, lines: list[str], need_text: bool) -> tuple[int, str, list[str]]:
    """Return the header's line number, the table's delimiter, and the names of its columns."""
    needed = ["audio", "text"] if need_text else ["audio"]
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise ManifestError(f"{path} has no rows.")
    for number, line in filled[:_MAX_TITLE_LINES]:
        splits = {mark: next(_reader([line[: csv.field_size_limit()]], mark)) for mark in _DELIMITERS}
        delimiter = max(splits, key=lambda mark: (len(_columns(splits[mark])), len(splits[mark])))
        if set(needed) <= set(_columns(splits[delimiter])):
            return number, delimiter, splits[delimiter]
    wanted = " and ".join(f"the {field} ({', '.join(_COLUMN_NAMES[field])})" for field in needed)
    raise ManifestError(f"{path} is neither JSON Lines nor a table whose header names {wanted}.")


def _reader(lines: Iterator[str] | list[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _next_cells(lines: list[str], start: int, delimiter: str, width: int) -> tuple[list[str], int]:
    """Return the cells of the row at `start`, and how many lines it spans.

    A quoted cell may span lines, but it stops at a line that names an audio file, so that a stray quotation
    mark cannot swallow the rows below it.
    """
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for index in range(start, len(lines)):
            if taken and _starts_row(lines[index], delimiter):
                return
            taken.append(lines[index])
            yield lines[index].rstrip(" ") + "\n"

    try:
        cells = next(_reader(feed(), delimiter, strict=True))
    except csv.Error:
        # Tables such as Common Voice's quote nothing, so a quotation mark there is a part of the text.
        bare = lines[start].split(delimiter)
        if len(bare) == width:
            return bare, 1
        return next(_reader([lines[start]], delimiter)), 1
    return cells, len(taken)


def _starts_row(line: str, delimiter: str) -> bool:
    """Return whether a line has a cell that looks like the name of an audio file."""
    audio = r'\.(wav|flac|mp3|ogg|opus|m4a|mp4|webm|sph|aiff?|aac)"?\s*$'
    before_closing_quote = line.partition('"' + delimiter)[0] if line.count('"') % 2 else line
    return any(re.search(audio, cell, re.IGNORECASE) for cell in before_closing_quote.split(delimiter))


def _columns(names: list[str]) -> dict[str, int]:
    """Return the column index of each known field among these column names."""
    keys = [_normalized_name(name) for name in names]
    found = {
        field: [keys.index(key) for key in map(_normalized_name, known) if key in keys]
        for field, known in _COLUMN_NAMES.items()
    }
    return {field: indices[0] for field, indices in found.items() if indices}


def _normalized_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
