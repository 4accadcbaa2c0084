"""Every command's flags, with their choices and defaults, and the variables that stand for them."""

import re
import socket

from support.server import TINY
from surface.facts.common import CLIP, MODEL_FLAGS, portavox

COMMANDS = ("serve", "transcribe", "align", "evaluate", "score", "ensemble", "doctor", "bench", "loadtest")
NONSENSE = ","  # not a number, a choice, a file or a list
READ_AT_LOAD = ("MODEL", "DEVICE", "SPEAKER_MODEL", "ENSEMBLE")
OWN_VARIABLES = {
    "transcribe": ("FORMAT", "BESIDE", "OVERWRITE", "CHANNELS", "TRACK", "MAX_LINE_LENGTH", "MAX_LINE_COUNT"),
    "align": ("FORMAT", "TRACK", "MAX_LINE_LENGTH", "MAX_LINE_COUNT"),
    "evaluate": ("JSON", "NORMALIZE", "TRACK"),
    "score": ("STYLE", "TRACK"),
    "ensemble": ("JSON",),
    "doctor": ("JSON",),
}
ARGUMENT_COUNTS = {"align": 2, "doctor": 0}  # the others take one


def facts():
    for command in ("", *COMMANDS):
        yield from flags(command)
    yield from server_variables()
    yield from model_variables()
    yield from command_variables()


def help_lines(command):
    """Return each flag in a command's help, with the rest of its line."""
    usage = re.sub(r"\x1b\[[\d;]*m", "", portavox(*command.split(), "--help").stdout)
    return re.findall(r"^[│ ]+(--[a-z0-9-]+)(.*)", usage, re.MULTILINE)


def flags(command):
    for flag, rest in help_lines(command):
        yield f"portavox {command} takes {flag}"
        yield from (f"portavox {command} takes {no}" for no in re.findall(r" (--no-[\w-]+)", rest))
        for choices in re.findall(r"\w+(?:\|\w+)+", rest):
            yield from (f"portavox {command} takes {flag} {choice}" for choice in choices.split("|"))
        for default in re.findall(r"[Dd]efault: ([\w.]*\w)[.\])]", rest):
            yield f"portavox {command} {flag} defaults to {default}"


def server_variables():
    """Find the variables that change what `serve` complains of. Its port is taken, so it never starts."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = {"PORTAVOX_PORT": str(taken.getsockname()[1])}
        usual = portavox("serve", **port)
        for flag, _ in help_lines("serve"):
            name = flag.removeprefix("--").replace("-", "_").upper()
            if name in (*READ_AT_LOAD, "HELP"):
                continue
            value = "127.1" if name == "HOST" else NONSENSE  # 127.0.0.1, spelled another way
            outcome = portavox("serve", **port | {f"PORTAVOX_{name}": value})
            if outcome.status == 1 and outcome.stderr != usual.stderr:
                yield f"the settings read PORTAVOX_{name}"


def model_variables():
    """Find the variables whose wrong value is named by the command that loads the model."""
    usable = {"PORTAVOX_MODEL": str(TINY), "PORTAVOX_DEVICE": "cpu", "PORTAVOX_PRECISION": "fp32"}
    for name in READ_AT_LOAD:
        variables = usable | {f"PORTAVOX_{name}": "./absent"}
        outcome = portavox("transcribe", CLIP["path"], "--speakers", 1, **variables)
        if outcome.status == 1 and "absent" in outcome.stderr:
            yield f"the settings read PORTAVOX_{name}"


def command_variables():
    """Find the variables whose nonsense makes a command line malformed."""
    for command, names in OWN_VARIABLES.items():
        arguments = [CLIP["path"]] * ARGUMENT_COUNTS.get(command, 1)
        for name in names:
            outcome = portavox(command, *arguments, *MODEL_FLAGS, **{f"PORTAVOX_{name}": "?"})
            if outcome.status == 2 and "Invalid value" in outcome.stderr:
                yield f"portavox {command} reads PORTAVOX_{name}"
