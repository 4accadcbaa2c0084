"""`portavox serve`."""

import shlex
from importlib.resources import files
from typing import TYPE_CHECKING

from portavox import logs
from portavox.cli import exit_now
from portavox.settings import Settings

if TYPE_CHECKING:
    from portavox.server import Server


def serve(settings: Settings) -> None:
    """Serve a model over HTTP."""
    from portavox.server import Server

    logs.configure(settings.log_level, settings.log_format)
    server = Server(settings)
    server.run(on_ready=lambda: print(_welcome(server), flush=True))
    exit_now(0)


def _welcome(server: "Server") -> str:
    recognizer = server.service.engine.recognizer
    backend = recognizer.backend
    sample = files("portavox_models") / "starter" / "sample.wav"
    curl = f"curl {shlex.quote(f'{server.url}/v1/audio/transcriptions')} -F {shlex.quote(f'file=@{sample}')}"
    if server.keys:
        curl += ' -H "Authorization: Bearer $PORTAVOX_API_KEY"'
    running = f"{recognizer.name} on {backend.name} in {backend.precision.upper()}"
    return f"\nPortavox is serving {running} at {server.url}\nTry it:\n\n  {curl}\n"
