"""Formats on disk. What the release wrote must still be read, and mean the same."""

import hashlib
import json
import os
import shutil

from surface.facts.common import CLIP, EXTRA_MODEL, LONG_CLIP, MODEL_FLAGS, portavox

AUDIO_COLUMNS = (
    *("audio_filepath", "audio_path", "audio_file", "audio", "wav_filename", "wav"),
    *("file_path", "path", "file_name", "file"),
)
TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence")
LANGUAGE_COLUMNS = ("language", "lang", "locale")


def facts(folder):
    yield from outputs(folder)
    yield from ensemble_file(folder)
    yield from manifests(folder)
    for name in ("checks", "outputs-v1"):
        if (folder / "cache" / name).is_dir():
            yield "the cache is in PORTAVOX_CACHE_DIR"
            yield f"the cache has {name}"


def outputs(folder):
    """Write a text beside one recording, and then beside another of the same stem."""
    talks = folder / "talks"
    talks.mkdir()
    portavox("transcribe", shutil.copy(CLIP["path"], talks / "talk.flac"), "--beside", *MODEL_FLAGS)
    name = hashlib.sha256(os.fsencode((talks / "talk.txt").resolve())).hexdigest()[:32]
    record = folder / "cache/outputs-v1" / name
    yield f"outputs-v1 records {CLIP['file']} as {record.read_text()}"

    portavox("transcribe", shutil.copy(LONG_CLIP["path"], talks / "talk.wav"), "--beside", *MODEL_FLAGS)
    for output in talks.glob("*.txt"):
        yield f"--beside writes {output.name}: {output.read_text()}"


def ensemble_file(folder):
    """Give the extra model a bias that always wins, in a file of version 1."""
    weights = {"entropy": -10, "shortfall": -3}
    models = {"fastconformer_tdt": weights | {"bias": 0}, "jasper": weights | {"bias": 100}}
    path = folder / "ensemble.json"
    path.write_text(json.dumps({"version": 1, "models": models}))
    flags = ("--extra-model", EXTRA_MODEL, "--ensemble", path, "--format", "json", *MODEL_FLAGS)
    [segment] = json.loads(portavox("transcribe", CLIP["path"], *flags).stdout)["segments"]
    yield f"an ensemble file of version 1 chooses {segment['model']}"


def manifests(folder):
    """Evaluate one row for each name that a column may have."""
    usual = {"audio": "audio_filepath", "text": "text", "language": "language"}
    names = {"audio": AUDIO_COLUMNS, "text": TEXT_COLUMNS, "language": LANGUAGE_COLUMNS}
    values = {"audio": str(CLIP["path"]), "text": CLIP["written"], "language": "en"}
    variants = [(role, name) for role in names for name in names[role]]
    manifest = folder / "columns.jsonl"
    with manifest.open("w") as file:
        for role, name in variants:
            columns = usual | {role: name}
            print(json.dumps({columns[each]: value for each, value in values.items()}), file=file)

    portavox("evaluate", manifest, "--rows", folder / "columns.out", *MODEL_FLAGS)
    for row in map(json.loads, (folder / "columns.out").read_text().splitlines()):
        role, name = variants[row["line"] - 1]
        if row["wer"] == 0 and row.get("language") == "en":
            yield f"a manifest's {role} may be called {name}"
