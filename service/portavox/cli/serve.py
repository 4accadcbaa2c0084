"""`portavox serve`."""

import shlex

from portavox import logs
from portavox.cli import exit_now
from portavox.settings import Settings


def serve(settings: Settings) -> None:
    """Serve a model over HTTP."""
    from portavox.server import Server
    from portavox_models.starter import sample

    logs.configure(settings.log_level, settings.log_format)
    server = Server(settings)

    def welcome() -> None:
        recognizer, url = server.service.engine.recognizer, server.url
        curl = shlex.join(["curl", f"{url}/v1/audio/transcriptions", "-F", f"file=@{sample.PATH}"])
        if server.keys:
            curl += ' -H "Authorization: Bearer $PORTAVOX_API_KEY"'
        running = f"{recognizer.name} on {recognizer.backend.name} in {recognizer.backend.precision.upper()}"
        print(f"\nPortavox is serving {running} at {url}\nTry it:\n\n  {curl}\n", flush=True)

    server.run(on_ready=welcome)
    exit_now(0)
