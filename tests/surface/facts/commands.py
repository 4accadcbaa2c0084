"""What the commands print, and their exit statuses."""

import json

from surface.facts.common import CLIP, EXTRA_MODEL, KEY, LONG_CLIP, MODEL_FLAGS, fields, portavox

PART_OF_LONG_CLIP = "Anna's rabbit sleeps"


def facts(server, folder):
    yield from reports(server, folder)
    yield from rows(folder)
    yield from exit_statuses(folder)


def write_manifest(path, clip, **columns):
    path.write_text(json.dumps({"audio_filepath": str(clip["path"]), "text": clip["written"]} | columns))
    return path


def report(where, *arguments):
    return fields(f"{where}: report", json.loads(portavox(*arguments).stdout))


def reports(server, folder):
    manifest = write_manifest(folder / "manifest.jsonl", CLIP)
    script = folder / "script.txt"
    script.write_text(PART_OF_LONG_CLIP)
    selector = folder / "fitted.json"
    load = ("--requests", 1, "--clients", 1, "--api-key", KEY)
    for command, *arguments in (
        ("transcribe", CLIP["path"], "--format", "json", *MODEL_FLAGS),
        ("align", LONG_CLIP["path"], script, *MODEL_FLAGS),
        ("evaluate", manifest, "--json", *MODEL_FLAGS),
        ("score", manifest, *MODEL_FLAGS),
        ("ensemble", manifest, "--json", "--output", selector, "--extra-model", EXTRA_MODEL, *MODEL_FLAGS),
        ("doctor", "--json", *MODEL_FLAGS),
        ("bench", "--json", "--batch-size", 1, "--clip-seconds", 1, *MODEL_FLAGS),
        ("loadtest", server.url, "--audio", manifest, *load, "--json"),
    ):
        yield from report(f"portavox {command}", command, *arguments)
    yield from report("portavox doctor, failing", "doctor", "--json", "--device", "xpu:99")
    yield from fields("portavox ensemble: file", json.loads(selector.read_text()))
    yield f"portavox ensemble writes version {json.loads(selector.read_text())['version']}"


def rows(folder):
    columns = {"text": PART_OF_LONG_CLIP, "language": "en", "offset": 0.01, "duration": 3}
    manifest = write_manifest(folder / "part.jsonl", LONG_CLIP, **columns)
    yield from report("portavox score, ignoring style", "score", manifest, "--style", "ignore", *MODEL_FLAGS)
    portavox("evaluate", manifest, "--rows", folder / "rows.jsonl", *MODEL_FLAGS)
    yield from fields("portavox evaluate: row", json.loads((folder / "rows.jsonl").read_text()))


def exit_statuses(folder):
    for cause, arguments in {
        "an absent file": [folder / "absent.wav"],
        "a wrong setting": [CLIP["path"], "--max-batch-size", 0],
        "an unknown flag": ["--absent"],
    }.items():
        status = portavox("transcribe", *arguments, *MODEL_FLAGS).status
        yield f"portavox transcribe exits with {status} for {cause}"
