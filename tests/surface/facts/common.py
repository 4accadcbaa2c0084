"""The inputs that every subject uses, and the ways to turn what the product gives into facts."""

import io
import json
import os
import re
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import soundfile

from support import NEMO, clips
from support.live import RATE
from support.server import TINY

CLIP = clips()[0]
LONG_CLIP = clips()[5]  # long enough to be a known speaker's reference
EXTRA_MODEL = NEMO / "jasper.nemo"
MODEL_FLAGS = ("--model", TINY, "--device", "cpu", "--precision", "fp32")
KEY = "secret"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
JSON_TYPES = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "object",
    type(None): "null",
}


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def portavox(*arguments, **variables):
    """Run the installed command in this process, so that torch is imported only once."""
    [command] = entry_points(group="console_scripts", name="portavox")
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        patch.dict(os.environ, variables, COLUMNS="1000"),
        patch("sys.argv", ["portavox", *map(str, arguments)]),
        patch("os._exit", sys.exit),
    ):
        status = 0
        with redirect_stdout(stdout), redirect_stderr(stderr):
            try:
                command.load()()
            except SystemExit as stop:
                status = stop.code
        stdout.seek(0)
        stderr.seek(0)
        return Outcome(status, stdout.read(), stderr.read())


def wav(samples, rate=RATE, channels=1, subtype="PCM_16"):
    """Return the bytes of a WAV file that has these samples on every channel."""
    file = io.BytesIO()
    soundfile.write(file, np.stack([samples] * channels, axis=1), rate, subtype, format="WAV")
    return file.getvalue()


def fields(where, value):
    """Yield the path and type of everything in a JSON value."""
    yield f"{where} is {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from fields(f"{where}.{name}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{where}[]", inner)


def reply(where, response):
    """Yield an HTTP response's status, content type, headers and JSON fields."""
    kind = response.headers["content-type"].partition(";")[0]
    yield f"{where} gives {response.status_code} {kind}"
    yield from (f"{where} has {name}" for name in response.headers if re.match("x-|server-timing", name))
    if kind == "application/json":
        yield from fields(f"{where}: reply", response.json())
    elif kind == "text/event-stream":
        for event in map(json.loads, re.findall(r"^data: (.*)", response.text, re.MULTILINE)):
            yield from fields(f"{where}: {event['type']}", event)
