"""Times `portavox serve` under load from `portavox loadtest`."""

import json
import math
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import soundfile

from kit.context import Context, Finding, finding_from
from portavox_models.results import SAMPLE_RATE

PORTAVOX = (sys.executable, "-m", "kit.command")
HOST = "127.0.0.1"


def load_test(context: Context) -> Iterator[Finding]:
    """Start a server on the random Parakeet, put it under load, and check that it used no fallback."""
    start = time.monotonic()
    # The default limits for a small device would refuse some of the load test's requests.
    with running_server(context, "parakeet", "--max-requests 1024 --max-queue-seconds 12288") as url:
        yield finding_from("start-up", [], seconds=time.monotonic() - start)
        yield _load(context, url)
        [backend] = httpx.get(f"{url}/v1/backends").json()["data"]
        yield finding_from("fallbacks", [each["reason"] for each in backend["fallbacks"]], backend)


@contextmanager
def running_server(context: Context, model: str, extra_flags: str) -> Iterator[str]:
    """Serve one of the random models, and give the server's URL once it is ready."""
    with socket.create_server((HOST, 0)) as spare:
        port = spare.getsockname()[1]
    url = f"http://{HOST}:{port}"
    flags = f"--port {port} --device {context.device} --precision {context.half} --log-level warning"
    command = [*PORTAVOX, "serve", "--model", str(context.work / model), *flags.split(), *extra_flags.split()]
    server = subprocess.Popen(command)
    try:
        _wait_until_ready(server, url)
        yield url
    finally:
        server.kill()
        server.wait()


def _wait_until_ready(server: subprocess.Popen[bytes], url: str) -> None:
    """Wait until a server that is starting says that it is ready. Raise if it ends instead."""
    with httpx.Client() as client:
        while server.poll() is None:
            with suppress(httpx.TransportError):
                if client.get(f"{url}/readyz").is_success:
                    return
            time.sleep(0.2)
    raise RuntimeError(f"The server ended with status {server.returncode}.")


def _load(context: Context, url: str) -> Finding:
    """Run several load test processes at once, and combine their results."""
    size, audio = context.size, context.work / "clip.wav"
    soundfile.write(audio, context.clip(), SAMPLE_RATE, "PCM_16")
    flags = f"--clients {size.load_clients} --duration {size.load_seconds} --json".split()
    command = [*PORTAVOX, "loadtest", url, "--audio", str(audio), *flags]
    clients = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(size.load_processes)]
    levels = [json.loads(client.communicate()[0])["levels"][0] for client in clients]
    problems = [f"{failure}." for level in levels for failure in level["failures"].values()]
    return finding_from(
        f"{context.half}, {size.load_processes * size.load_clients} clients",
        problems,
        {"processes": levels},
        rtfx=sum(level["audio_seconds"] for level in levels) / max(level["seconds"] for level in levels),
        p95_seconds=max(level["p95"] or math.nan for level in levels),
    )
