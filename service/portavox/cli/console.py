"""Helpers for the commands' output. Results go to stdout, and notes and progress to stderr."""

import json
import sys
from typing import TYPE_CHECKING

from portavox.text import CONTROLS
from portavox_models.errors import InputError, OutOfMemoryError

if TYPE_CHECKING:
    from rich.progress import Progress

INTERRUPTED = 130  # the shell's status for Ctrl-C
FILE_ERRORS = InputError, OutOfMemoryError, OSError  # these fail one recording, and the run goes on


def printable(text: object) -> str:
    """Return text with its control characters escaped, since a terminal would obey them."""
    return CONTROLS.sub(lambda mark: ascii(mark[0])[1:-1], str(text))


def json_line(value: object) -> str:
    """Serialise a value as one line. The bytes of a file's name that are not UTF-8 become escapes."""
    return printable_json(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode())


def printable_json(serialised: str) -> str:
    """End a line of JSON, and escape the control characters that JSON allows in strings, such as U+009B."""
    return CONTROLS.sub(lambda mark: f"\\u{ord(mark[0]):04x}", serialised) + "\n"


def note(line: str) -> None:
    """Print a line to stderr, with its control characters escaped."""
    print(printable(line), file=sys.stderr)  # rich prints this above the progress bar, if there is one


def progress_bar() -> "Progress":
    """Return a progress bar on stderr, which is disabled unless stderr is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
