"""What the commands show: results on stdout, notes and progress on stderr."""

import json
import re
import sys
from typing import TYPE_CHECKING, TextIO

from portavox_models.errors import InputError, OutOfMemoryError

if TYPE_CHECKING:
    from rich.progress import Progress

INTERRUPTED = 130  # the shell's status for Ctrl-C
FILE_ERRORS = InputError, OutOfMemoryError, OSError  # that end one recording, and not the run
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def shown(text: object, stream: TextIO) -> str:
    """A terminal would obey the control characters in a file's name."""
    return _CONTROLS.sub(lambda mark: ascii(mark[0])[1:-1], str(text)) if stream.isatty() else str(text)


def json_line(value: object, ensure_ascii: bool = False) -> str:
    """A file's name may not be UTF-8. Its odd bytes become JSON escapes."""
    return json.dumps(value, ensure_ascii=ensure_ascii).encode(errors="backslashreplace").decode() + "\n"


def note(line: str) -> None:
    print(shown(line, sys.stderr), file=sys.stderr)  # while a bar shows, rich puts this above it


def progress_bar() -> "Progress":
    """It is disabled where stderr is no terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
