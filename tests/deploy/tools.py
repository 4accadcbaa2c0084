"""Running the programs that scripts/deploy-tools.sh installs. Whatever is started here stays on loopback."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from support import ROOT
from support.server import wait_until

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/portavox"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_TOOLS = Path(os.environ.get("DEPLOY_TOOLS") or _CACHE / "portavox-deploy-tools")
_PATH = f"{_TOOLS}/conda/bin:{_TOOLS}/python/bin:{os.environ['PATH']}:/usr/sbin"


def locate(program):
    return shutil.which(program, path=_PATH) or pytest.fail(f"no {program}: run scripts/deploy-tools.sh")


def run(program, *arguments, check=True, env=None, **options):
    """Run a tool without the caller's environment, so that it cannot reach their cluster or Docker engine."""
    with tempfile.TemporaryDirectory() as home:
        variables = {"PATH": _PATH, "HOME": home} | (env or {})
        command = [locate(program), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=300, **options)
    assert not check or done.returncode == 0, f"{program} failed:\n{done.stdout}{done.stderr}"
    return done


@contextmanager
def running(program, *arguments, ready, env=(), **client):
    """Start a daemon, and yield once the URL `ready` answers 200."""
    with tempfile.TemporaryFile("a+") as log:
        command = [locate(program), *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=dict(env))

        def answers():
            if process.poll() is not None:
                log.seek(0)
                pytest.fail(f"{program} exited:\n{log.read()[-4000:]}")
            try:
                return httpx.get(ready, trust_env=False, **client).status_code == 200
            except httpx.TransportError:
                return False

        try:
            wait_until(answers, program, timeout=120)
            yield process
        finally:
            process.kill()
            process.wait()


def free_port():
    """Return a free port below the ephemeral range, so that no connection takes it in the meantime."""
    while True:
        port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


_ports = iter(range(10_000 + os.getpid() % 100 * 200, 32_768))


def helm_template(values, *arguments, release="portavox", check=True):
    return run(
        "helm", "template", release, CHART, *arguments, "--values", "-", input=json.dumps(values), check=check
    )


def render(values, *arguments, **options):
    """Render the chart, and return its objects by kind and name."""
    objects = filter(None, yaml.safe_load_all(helm_template(values, *arguments, **options).stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}
