"""The files that `portavox transcribe` writes, and which recording each one is the text of.

That record is kept in the cache, so that users' folders hold nothing but their own files.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from portavox.cli.console import note
from portavox.cli.files import STANDARD_INPUT, Input
from portavox_models.cache import cache_folder, write_atomically
from portavox_models.errors import PortavoxError

SAMPLES, SAMPLE_BYTES = 32, 1 << 16  # to hash all of a video would slow a run that resumes
WHOLE_RECORD = re.compile(r"\d+ [0-9a-f]{64}|[0-9a-f]{32}")  # as `_identity` writes it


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


def unwritten(inputs: Sequence[Input]) -> Iterator[Input]:
    """Those that have no text yet. One whose name was taken by another recording gets its long name."""
    taken = {item.output for item in inputs}
    for item in inputs:
        if (output := item.output) is None:
            yield item
            continue
        if (is_own := _is_text_of(output, item.path)) is False:
            output = output.with_name(item.name.name + output.suffix)
            if output in taken or (is_own := _is_text_of(output, item.path)) is False:
                raise PortavoxError(
                    f"{output} is the text of another recording than {item.path} (see --overwrite)"
                )
            note(f"{item.path}: {item.output} is the text of another recording, so its own is {output}")
        if output.is_file():
            doubt = "" if is_own else ", though it may be another recording's text"
            note(f"{item.path}: skipped, since {output} exists{doubt} (see --overwrite)")
        else:
            yield replace(item, output=output)


def _is_text_of(output: Path, recording: Path) -> bool | None:
    """None if there is no `output`, or nothing says where it came from."""
    if not output.is_file():
        return None
    try:
        recorded = _record(output).read_text(errors="replace")
        return recorded == _identity(recording) if WHOLE_RECORD.fullmatch(recorded) else None
    except OSError:
        return None


def write_whole(output: Path, text: str, recording: Path) -> None:
    """A run that is interrupted leaves no half-written file, which the next run would keep."""
    with write_atomically(output) as file:
        file.write(text.encode())
    with suppress(OSError):  # the next run then says that it cannot tell
        _record(output).parent.mkdir(parents=True, exist_ok=True)
        _record(output).write_text(_identity(recording))


def _record(output: Path) -> Path:
    return cache_folder() / "outputs-v1" / hashlib.sha256(os.fsencode(output.resolve())).hexdigest()[:32]


def _identity(recording: Path) -> str:
    """By its content, so that it survives a copy. No two pipes are the same."""
    if recording == STANDARD_INPUT or not recording.is_file():
        return uuid4().hex
    with recording.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256()
        for start in range(0, size, max(SAMPLE_BYTES, size // SAMPLES)):
            file.seek(start)
            digest.update(file.read(SAMPLE_BYTES))
        return f"{size} {digest.hexdigest()}"
