"""`evaluate` and `score` measure the text that `transcribe` gives."""

import json

import pytest

from portavox import Transcriber
from portavox.cli.evaluate import evaluate
from portavox.cli.score import score
from portavox.settings import PipelineSettings, ScoreSettings

SKIPPED = "speech/earnings/086.ogg"  # without repair, the model writes only "Yeah."
ACCENTED = "speech/accented/010500147.ogg"  # without a language, it writes Cyrillic


def write_manifest(path, shared, **fields):
    texts = {
        SKIPPED: "uh emea contributed billings of eighty six million up sixty",
        ACCENTED: "jack lives in tony now",
    }
    rows = [{"audio": str(shared / name), "text": text, **fields} for name, text in texts.items()]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def transcripts(shared, parakeet_id):
    with Transcriber(parakeet_id, max_batch_size=1) as transcriber:
        repaired = transcriber.transcribe(shared / SKIPPED, language="en").text
        english = transcriber.transcribe(shared / ACCENTED, language="en").text
    assert "million" in repaired
    assert english.isascii()
    return [repaired, english]


def heard_in(json_lines):
    rows = sorted(map(json.loads, json_lines.splitlines()), key=lambda row: row["line"])
    return [row["heard"] for row in rows]


def test_evaluate_obeys_the_language_of_a_row(parakeet_id, shared, transcripts, tmp_path):
    manifest = write_manifest(tmp_path / "in.jsonl", shared, language="en")
    evaluate(PipelineSettings(model=parakeet_id, max_batch_size=1), manifest, rows=tmp_path / "rows")
    assert heard_in((tmp_path / "rows").read_text()) == transcripts


def test_score_reports_the_repaired_transcript(parakeet_id, shared, transcripts, tmp_path, capsys):
    manifest = write_manifest(tmp_path / "in.jsonl", shared)
    score(ScoreSettings(model=parakeet_id, max_batch_size=1), manifest, "ignore", language=["en"])
    output = capsys.readouterr().out
    assert heard_in(output) == transcripts
    assert all(json.loads(line)["loss"] is not None for line in output.splitlines())


def test_the_route_reports_the_repaired_transcript(parakeet_server, shared):
    files, data = {"file": (shared / SKIPPED).read_bytes()}, {"text": "billings", "style": "ignore"}
    heard = parakeet_server.client.post("/v1/audio/scores", files=files, data=data).json()["heard"]
    assert heard == parakeet_server.transcribe(shared / SKIPPED).json()["text"]
    assert "million" in heard
