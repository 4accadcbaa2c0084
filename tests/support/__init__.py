"""Paths and clips that tests share."""

import csv
import json
import os
from pathlib import Path

import soundfile

ROOT = Path(__file__).resolve().parents[2]
NEMO = ROOT / "tests/fixtures/nemo"


def shared_folder():
    return Path(os.environ.get("PORTAVOX_TEST_DATA", ROOT.parent / "shared"))


def read_audio(path):
    return soundfile.read(path, dtype="float32")[0]


def clips():
    """Return the six clips that the tiny models were trained on: `path`, `audio`, `text` and `written`."""
    with (NEMO / "clips/transcripts.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    paths = [NEMO / "clips" / row["file"] for row in rows]
    return [{**row, "path": path, "audio": read_audio(path)} for row, path in zip(rows, paths, strict=True)]


def short_clips(shared):
    """Return the texts and the waveforms of some LibriSpeech clips under 7 s."""
    rows = [json.loads(line) for line in (shared / "speech/test.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["duration"] < 7][::9]
    waveforms = [read_audio(shared / "speech" / row["audio_filepath"]) for row in rows]
    return [row["text"] for row in rows], waveforms
