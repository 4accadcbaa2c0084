"""Paths and clips that tests share."""

import csv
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
    """The six clips that every tiny model knows: dicts of `path`, `audio`, `text` and `written`."""
    with (NEMO / "clips/transcripts.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    paths = [NEMO / "clips" / row["file"] for row in rows]
    return [{**row, "path": path, "audio": read_audio(path)} for row, path in zip(rows, paths, strict=True)]
