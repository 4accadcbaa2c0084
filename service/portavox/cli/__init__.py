"""The `portavox` command. Each subcommand is the function of its name in the module of its name.

`--help` imports all of them, so they import torch and other slow libraries inside the function.
"""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from portavox.cli.console import INTERRUPTED, note
from portavox.cli.options import Command, with_setting_flags
from portavox_models.errors import PortavoxError
from portavox_models.runtime.selftest.crash_marker import announce_exit

COMMANDS = (
    "serve",
    "transcribe",
    "align",
    "evaluate",
    "score",
    "ensemble",
    "adapt",
    "doctor",
    "bench",
    "loadtest",
)
# The load test parses its own flags, since it also runs as a script without typer.
_CONTEXT_SETTINGS = {
    "loadtest": {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
}


def main() -> None:
    """Run the command in `sys.argv`, and show an expected error as one line on stderr."""
    logging.basicConfig(format="%(message)s")
    # PyTorch's own Triton kernels could compile during a request, and have no fallback. It reads this
    # variable when it is imported.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    atexit.register(gc.freeze)  # exit sooner: the garbage collector then skips PyTorch's many objects
    try:
        build_app(sys.argv[1:])(prog_name="portavox")
    except (PortavoxError, OSError) as error:  # an OSError may mean that stdout's disk is full
        name = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        note(f"portavox: {name}{getattr(error, 'strerror', None) or error}")
        exit_now(1)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            exit_now(INTERRUPTED)
        raise


def exit_now(status: int) -> NoReturn:
    """Exit without waiting for the device's thread, which may be in a download or a hung driver."""
    announce_exit()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def build_app(arguments: list[str]) -> typer.Typer:
    """Build the typer app. If `arguments` name a subcommand, only that one is imported, to start sooner."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_portavox)
    names = arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS
    for name in names:
        command = with_setting_flags(getattr(import_module(f"{__name__}.{name}"), name))
        app.command(name, cls=Command, context_settings=_CONTEXT_SETTINGS.get(name))(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"portavox {version('portavox')}")
        raise typer.Exit


def _portavox(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Speech to text on AMD, NVIDIA, Intel or a CPU.

    Every flag is also a variable: --max-upload-mb is PORTAVOX_MAX_UPLOAD_MB.
    """
