"""Both ways of running the load test, against a real server."""

import json
import socket
import subprocess
import sys

import pytest
import soundfile

from portavox.loadtest.command import main
from support import ROOT, clips
from support.packages import link_packages
from support.server import environment, serve

KEY = "load-test-key"


@pytest.fixture(scope="module")
def server():
    with serve("--api-key", KEY, "--max-sessions", 2) as server:
        yield server


def write_manifest(folder, texts):
    rows = [
        {"audio_filepath": str(clip["path"]), "text": text} for clip, text in zip(clips(), texts, strict=True)
    ]
    (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "manifest.jsonl")


def test_the_command_reports_the_audio_and_texts_of_a_manifest(server, tmp_path):
    manifest = write_manifest(tmp_path, [clip["text"] for clip in clips()])
    options = ["--audio", manifest, "--clients", "4", "--requests", "12", "--max-wer", "0", "--json"]
    command = [sys.executable, "-m", "portavox", "loadtest", f"{server.url}/v1/", *options]
    done = subprocess.run(command, env=environment(PORTAVOX_API_KEY=KEY), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (level,) = json.loads(done.stdout)["levels"]
    sent = 2 * sum(len(clip["audio"]) for clip in clips()) / 16_000
    assert (level["requests"], level["errors"], level["wer"]) == (12, {}, 0)
    assert level["rtfx"] == pytest.approx(sent / level["seconds"], rel=1e-3)


def test_the_script_needs_only_httpx_and_matplotlib(server, tmp_path):
    link_packages(["httpx", "matplotlib"], tmp_path)
    options = [
        "--api-key",
        KEY,
        "--rate",
        "20",
        "--requests",
        "3",
        "--json",
        "report.json",
        "--chart",
        "chart.png",
    ]
    command = [sys.executable, "-S", ROOT / "deploy/loadtest.py", server.url, *options]
    subprocess.run(command, env=environment(PYTHONPATH=tmp_path), cwd=tmp_path, check=True)
    sample = soundfile.info(ROOT / "models/portavox_models/starter/sample.wav")
    (level,) = json.loads((tmp_path / "report.json").read_text())["levels"]
    assert level["audio_seconds"] == pytest.approx(3 * sample.duration, abs=0.01)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_wrong_texts_fail_the_test(server, tmp_path, capsys):
    manifest = write_manifest(tmp_path, [clip["text"] for clip in reversed(clips())])
    assert (
        main([server.url, "--api-key", KEY, "--audio", manifest, "--requests", "6", "--max-wer", "0.1"]) == 1
    )
    assert "missed: --max-wer 0.1" in capsys.readouterr().out


def test_bad_audio_is_counted_as_400(server, tmp_path, capsys):
    (tmp_path / "bad.wav").write_text("not audio")
    assert main([server.url, "--api-key", KEY, "--audio", str(tmp_path), "--requests", "2"]) == 1
    assert "errors: 2 x 400" in capsys.readouterr().out


def test_the_servers_own_list_of_keys_works_for_the_test_too(server, monkeypatch):
    monkeypatch.setenv("PORTAVOX_API_KEY", f"{KEY}, another")
    assert main([server.url, "--requests", "1"]) == 0


def test_a_wrong_key_stops_the_test(server, capsys):
    assert main([server.url, "--api-key", "wrong"]) == 2
    assert "pass the right --api-key" in capsys.readouterr().err


def test_a_closed_port_stops_the_test(capsys):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert main([f"127.0.0.1:{reserved.getsockname()[1]}"]) == 2
    assert "no Portavox at" in capsys.readouterr().err


def test_live_streams_are_timed_and_scored_and_a_refused_one_is_an_error(server, tmp_path, capsys):
    clip = clips()[4]
    (tmp_path / "one.jsonl").write_text(
        json.dumps({"audio_filepath": str(clip["path"]), "text": clip["text"]})
    )
    seconds = len(clip["audio"]) / 16_000
    options = ["--live", "--clients", "3", "--duration", str(seconds), "--audio", str(tmp_path / "one.jsonl")]
    assert main([server.url, "--api-key", KEY, "--json", *options]) == 1
    report = json.loads(capsys.readouterr().out)
    [level] = report["levels"]
    assert (report["unit"], level["errors"], level["wer"]) == ("streams", {"429": 1}, 0)
    assert level["audio_seconds"] == pytest.approx(2 * seconds)
    assert level["p50"] <= level["p99"] and level["final_p95"] > 0
