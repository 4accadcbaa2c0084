"""Settings, and what happens before a model is loaded."""

import re
import socket
import ssl
import subprocess
import sys

import pytest
import trustme

from portavox.server.process import Server
from portavox.settings import Settings, flag_of, misspelt_variables
from portavox.telemetry.metrics import Metrics
from support import ROOT
from support.server import environment, serve


def run(*arguments, **variables):
    """Run the command with torch made unimportable, so that it cannot get past its checks."""
    code = "import sys; sys.modules['torch'] = None; from portavox.cli import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=300)


def refusal(*flags, **variables):
    done = run("serve", *flags, **{"PORTAVOX_PORT": 0} | variables)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("flags", "variables", "named"),
    [
        (["--max-batch-size", "0"], {}, "--max-batch-size"),
        (["--precision", "fp8"], {}, "--precision"),
        ([], {"PORTAVOX_MAX_UPLOAD_MB": "nan"}, "PORTAVOX_MAX_UPLOAD_MB"),
        (["--api-key", ""], {}, "--api-key"),
        (["--tls-cert", __file__], {}, "--tls-key"),
        (["--tls-cert", __file__, "--tls-key", __file__], {}, "--tls-cert"),
        (["--wyoming-allow", "192.168.1.0/33"], {}, "--wyoming-allow"),
        (["--spool-dir", __file__], {}, "--spool-dir"),
    ],
)
def test_a_wrong_setting_is_one_line_that_names_it(flags, variables, named):
    assert named in refusal(*flags, **variables)


def test_a_key_file_with_no_key_does_not_open_the_server(tmp_path):
    (tmp_path / "keys").write_text("# none yet\n")
    assert "holds no key" in refusal("--api-key-file", tmp_path / "keys")


def test_a_busy_port_is_one_line_that_names_it():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"--port {port}: Address already in use" in refusal("--port", port)


def test_help_lists_every_command_without_torch():
    listed = run("--help").stdout
    for command in ("serve", "transcribe", "evaluate", "score", "doctor", "bench", "loadtest"):
        assert re.search(rf"^\W+{command}  ", listed, re.MULTILINE)


def test_a_command_s_own_flag_is_a_variable_too():
    done = run("transcribe", __file__, PORTAVOX_FORMAT="braille")
    assert done.returncode == 2 and "braille" in done.stderr


def test_variables_as_containers_set_them(monkeypatch):
    monkeypatch.setenv("PORTAVOX_PORT", "tcp://10.0.0.7:80")
    monkeypatch.setenv("PORTAVOX_MAX_BATCH_SIZE", "")
    monkeypatch.setenv("PORTAVOX_MAX_UPLOAD_MB", "5")
    monkeypatch.setenv("PORTAVOX_API_KEY", "first, second")
    settings = Settings()
    assert (settings.port, settings.max_batch_size, settings.max_upload_mb) == (8000, 32, 5)
    assert [key.get_secret_value() for key in settings.api_key] == ["first", "second"]
    assert "first" not in repr(settings)
    assert Settings(max_upload_mb=7).max_upload_mb == 7


def test_a_misspelt_variable_is_noticed(monkeypatch):
    for name in ("API_KEYS", "MAX_UPLOAD_MB", "CACHE_DIR", "SERVICE_HOST", "PORT_8000_TCP"):
        monkeypatch.setenv(f"PORTAVOX_{name}", "1")
    assert misspelt_variables() == {"PORTAVOX_API_KEYS": "PORTAVOX_API_KEY"}


@pytest.mark.parametrize(
    ("host", "keys", "warns"), [("0.0.0.0", [], True), ("0.0.0.0", ["key"], False), ("127.0.0.1", [], False)]
)
def test_a_wide_address_without_a_key_warns(monkeypatch, caplog, host, keys, warns):
    class Unopened:
        def getsockname(self):
            return host, 8000

    monkeypatch.setattr("portavox.server.port.bind_socket", lambda *_: Unopened())
    Server(Settings(host=host, api_key=keys))
    assert ("no --api-key" in caplog.text) == warns


def test_tls_and_sigterm_while_loading(tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    flags = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    with serve(*flags, ready=False, verify=trust) as server:
        assert server.url.startswith("https://")
        assert server.client.get("/healthz").status_code == 200
        server.client.close()
        server.process.terminate()
        assert server.process.wait(300) == 0


def test_every_setting_and_metric_is_documented():
    tables = " ".join(re.findall(r"^\|.*", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE))
    documented = set(re.findall(r"`(--[\w-]+)", tables))
    switches = [name for name, field in Settings.model_fields.items() if field.annotation is bool]
    off_flags = {flag_of(f"no_{name}") for name in switches}
    assert documented - off_flags == {flag_of(name) for name in Settings.model_fields}
    reference = (ROOT / "docs/reference/metrics.md").read_text()
    names = [metric.name for metric in Metrics().collect() if metric.name.startswith("portavox")]
    assert [name for name in names if name not in reference] == []
