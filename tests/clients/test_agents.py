"""LiveKit Agents and Pipecat hold a conversation with `starter`, from the environment that make builds."""

import json
import os
import subprocess
from pathlib import Path

import jiwer
import pytest
import soundfile

from support import ROOT, read_audio
from support.live import RATE
from support.server import PATIENCE, environment, serve

PYTHON = ROOT / os.environ.get("PORTAVOX_CLIENTS_ENV", ".peers/clients") / "bin/python"
# The model writes no capitals, so these words can get theirs only from a keyword.
SAID = {
    "1320-122617-0038": "will the Hurons hear his groans",
    "5142-33396-0030": "the Thralls were bringing in a great pot of meat",
    "1089-134686-0030": "Beware of making that mistake",
}
KEYWORDS = ["Hurons", "Thralls", "Beware"]
OFFLINE = {"OTEL_SDK_DISABLED": "true", "ORT_DISABLE_TELEMETRY": 1, "HF_HUB_OFFLINE": 1, "no_proxy": "*"}


@pytest.fixture(scope="module")
def recordings(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("said")
    for name in SAID:
        soundfile.write(folder / f"{name}.wav", read_audio(shared / f"speech/test/{name}.flac"), RATE)
    return [folder / f"{name}.wav" for name in SAID]


@pytest.fixture(scope="module")
def server(recordings):
    with serve("--api-key", "key", model="starter") as running:
        yield running


@pytest.mark.parametrize(
    ("framework", "model"),
    [
        ("livekit", "gpt-live-transcribe"),  # the client commits each turn, and omits `turn_detection`
        ("livekit", "gpt-transcribe"),  # the server finds the turns
        ("pipecat", "gpt-live-transcribe"),
        ("pipecat", "gpt-transcribe"),
    ],
)
def test_each_turn_has_one_text_with_its_keyword(server, recordings, framework, model):
    command = [PYTHON, Path(__file__).with_name("talk.py"), framework, server.url, model, " ".join(KEYWORDS)]
    result = subprocess.run(
        [*command, *recordings], capture_output=True, text=True, env=environment(**OFFLINE), timeout=PATIENCE
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert "error" not in result.stderr.lower(), result.stderr[-4000:]
    texts = json.loads(result.stdout)
    for text, said, keyword in zip(texts, SAID.values(), KEYWORDS, strict=True):
        assert keyword in text.split() and jiwer.wer(said, text) <= 0.2, texts
