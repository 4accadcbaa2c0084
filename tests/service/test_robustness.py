"""Generated requests and a short soak, against real servers."""

import subprocess
import sys

from support import ROOT
from support.server import environment

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_500_and_no_undocumented_reply(server, tmp_path):
    def answered():
        routes = ("/v1/audio/transcriptions", "/v1/audio/scores")
        return [server.metric("portavox_requests_total", route=route, status="200") for route in routes]

    before = answered()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--checks", CHECKS, "--max-examples", "40", "--seed", "1", "--phases", "coverage,fuzzing"]
    command += ["--suppress-health-check", "all", "--request-timeout", "120", "--generation-database", "none"]
    variables = environment(SCHEMATHESIS_HOOKS="support.schemathesis_hooks", PYTHONPATH=ROOT / "tests")
    done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(new > old for new, old in zip(answered(), before, strict=True))
    assert server.metric("portavox_requests_total", status="500") == 0


def test_a_short_soak_leaves_resources_flat():
    command = [sys.executable, ROOT / "benchmarks/soak.py", "--requests", "512"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
