"""LiveKit Agents, Pipecat and Deepgram's SDK talk with `starter`, from the environment that make builds."""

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


def talk(script, *arguments):
    """Run a script in the frameworks' environment, and return the JSON that it prints."""
    command = [PYTHON, Path(__file__).with_name(script), *arguments]
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment(**OFFLINE), timeout=PATIENCE
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert "error" not in result.stderr.lower(), result.stderr[-4000:]
    return json.loads(result.stdout)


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
    texts = talk("talk.py", framework, server.url, model, " ".join(KEYWORDS), *recordings)
    for text, said, keyword in zip(texts, SAID.values(), KEYWORDS, strict=True):
        assert keyword in text.split() and jiwer.wer(said, text) <= 0.2, texts


@pytest.mark.parametrize("client", ["sdk", "livekit", "pipecat"])
def test_deepgrams_clients_get_interim_results_and_word_times(server, recordings, client):
    results = talk("talk_deepgram.py", client, server.url, " ".join(KEYWORDS), *recordings)
    finals = [result for result in results if result["is_final"]]
    text = " ".join(final["text"] for final in finals)
    assert set(KEYWORDS) <= set(text.split()) and jiwer.wer(" ".join(SAID.values()), text) <= 0.2, text
    assert any(result["text"] and not result["is_final"] for result in results)
    assert all(len(result["times"]) == len(result["text"].split()) for result in results)
    # Times count from the start of the call, which begins with a second of silence.
    starts = [start for final in finals for start, _ in final["times"]]
    spoken_seconds = sum(soundfile.info(path).duration for path in recordings)
    assert starts == sorted(starts) and 1 < starts[0] < 2.5 and starts[-1] > spoken_seconds
