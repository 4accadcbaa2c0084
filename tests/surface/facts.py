"""Print the public surface, one fact a line, as found by using it. A release records them:

PYTHONPATH=tests python tests/surface/facts.py > tests/surface/released.txt
"""

import dataclasses
import inspect
import io
import json
import os
import re
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

import portavox_models
from portavox import cli
from portavox.settings import Settings
from portavox_models import losses
from support import clips, live
from support.server import TINY, serve

CLIP = clips()[0]
MODEL = ("--model", TINY, "--device", "cpu", "--precision", "fp32")
COMMANDS = ("serve", "transcribe", "evaluate", "score", "doctor", "bench", "loadtest")
TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "list", dict: "object"}
TYPES[type(None)] = "null"


def fields(where, value):
    """The path and type of everything in a JSON value."""
    yield f"{where} is {TYPES[type(value)]}"
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from fields(f"{where}.{name}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{where}[]", inner)


def signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    yield f"{name} requires ({', '.join(each.name for each in parameters if each.default is each.empty)})"
    for place, each in enumerate(parameters):
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}{default}"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} in place {place}"


def python():
    for module in (portavox_models, losses):
        for name in module.__all__:
            thing = getattr(module, name)
            yield f"{module.__name__} has {name}"
            if inspect.isfunction(thing) or dataclasses.is_dataclass(thing):
                yield from signature(name, thing)
            if dataclasses.is_dataclass(thing) and thing.__dataclass_params__.frozen:
                yield f"{name} is a frozen dataclass"
            if name.endswith("Error"):
                yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-3])
    recognizer = portavox_models.Recognizer.load(TINY, device="cpu", precision="fp32")
    for name in ("load", "transcribe", "score", "normalize"):
        yield from signature(f"Recognizer.{name}", getattr(recognizer, name))
    for name in ("name", "languages", "loss_type"):
        yield f"Recognizer.{name} is a {type(getattr(recognizer, name)).__name__}"
    transcripts = recognizer.transcribe([CLIP["audio"]])
    candidates = recognizer.score(CLIP["audio"], [CLIP["written"]])
    for name, results in (("transcribe", transcripts), ("score", candidates)):
        yield f"Recognizer.{name} gives a {type(results).__name__} of {type(results[0]).__name__}"
    yield f"Transcript.tokens holds {type(transcripts[0].tokens[0]).__name__}"


def portavox(*arguments, **variables):
    """A command's exit status and output. It runs here, so that torch is imported once."""
    with tempfile.TemporaryFile("w+") as output, patch.dict(os.environ, variables, COLUMNS="1000"):
        status = 0
        with patch("sys.argv", ["portavox", *map(str, arguments)]), redirect_stdout(output):
            try:
                cli.main()
            except SystemExit as stop:
                status = stop.code
        output.seek(0)
        return status, output.read()


def flags():
    for command in ("", *COMMANDS):
        usage = re.sub(r"\x1b\[[\d;]*m", "", portavox(*command.split(), "--help")[1])
        for flag, rest in re.findall(r"^[│ ]+(--[a-z0-9-]+)(.*)", usage, re.MULTILINE):
            yield f"portavox {command} takes {flag}"
            yield from (f"portavox {command} takes {no}" for no in re.findall(r" (--no-[\w-]+)", rest))
            for choices in re.findall(r"\w+(?:\|\w+)+", rest):
                yield from (f"portavox {command} takes {flag} {choice}" for choice in choices.split("|"))
            for default in re.findall(r"[Dd]efault: ([\w.]*\w)[.\])]", rest):
                yield f"portavox {command} {flag} defaults to {default}"


def variables():
    """A variable is read if nonsense in it is refused, or changes the settings."""
    for name in Settings.model_fields:
        variable, plain, changed = f"PORTAVOX_{name.upper()}", Settings(), None
        with patch.dict(os.environ, {variable: "?"}), suppress(ValidationError):
            changed = Settings()
        if changed != plain:
            yield f"the settings read {variable}"
    own = {"transcribe": ("FORMAT", "BESIDE", "OVERWRITE", "CHANNELS"), "doctor": ("JSON",)}
    for command, names in own.items():
        for variable in (f"PORTAVOX_{name}" for name in names):
            with redirect_stderr(io.StringIO()):
                if portavox(command, *MODEL, **{variable: "?"})[0] == 2:
                    yield f"portavox {command} reads {variable}"


def reports(server, folder):
    manifest = folder / "manifest.jsonl"
    manifest.write_text(json.dumps({"audio_filepath": str(CLIP["path"]), "text": CLIP["written"]}))
    for command, *arguments in (
        ("transcribe", CLIP["path"], "--format", "json", *MODEL),
        ("evaluate", manifest, "--json", *MODEL),
        ("score", manifest, *MODEL),
        ("doctor", "--json", *MODEL),
        ("bench", "--json", "--batch-size", 1, "--clip-seconds", 1, *MODEL),
        ("loadtest", server.url, "--audio", manifest, "--requests", 1, "--clients", 1, "--json"),
    ):
        yield from fields(f"portavox {command}: report", json.loads(portavox(command, *arguments)[1]))
    absent = portavox("doctor", "--json", "--device", "xpu:99")[1]
    yield from fields("portavox doctor, failing: report", json.loads(absent))
    if (folder / "cache").is_dir():
        yield "the cache is in PORTAVOX_CACHE_DIR"


def routes(server):
    document = server.client.get("/openapi.json").json()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"{method.upper()} {path} is described"
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield f"{path} requires {sorted(body['schema']['required'])}"
                for name, field in body["schema"]["properties"].items():
                    yield f"{path} takes {name}"
                    choices = field.get("items", field).get("enum", ())
                    yield from (f"{path} takes {name}={choice}" for choice in choices)
    for path in ("/", "/docs", "/healthz", "/readyz", "/metrics", "/v1/models", "/v1/backends", "/absent"):
        yield from reply(f"GET {path}", server.client.get(path))


def reply(where, response):
    kind = response.headers["content-type"].partition(";")[0]
    yield f"{where} gives {response.status_code} {kind}"
    yield from (f"{where} has {name}" for name in response.headers if re.match("x-|server-timing", name))
    if kind == "application/json":
        yield from fields(f"{where}: reply", response.json())
    elif kind == "text/event-stream":
        for event in map(json.loads, re.findall(r"^data: (.*)", response.text, re.MULTILINE)):
            yield from fields(f"{where}: {event['type']}", event)


def uploads(server):
    stereo = io.BytesIO()
    soundfile.write(stereo, np.stack([CLIP["audio"]] * 2, axis=1), live.RATE, format="WAV")
    logprobs = {"include[]": "logprobs"}
    verbose = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    for name in ("json", "text", "srt", "vtt", "verbose_json"):
        yield from reply(name, server.transcribe(CLIP["path"], response_format=name))
    yield from reply("words", server.transcribe(CLIP["path"], **verbose | logprobs))
    yield from reply("stream", server.transcribe(CLIP["path"], stream="true", **logprobs))
    yield from reply("call", server.transcribe(stereo.getvalue(), channels="separate", **verbose))
    yield from reply("call stream", server.transcribe(stereo.getvalue(), channels="separate", stream="true"))
    yield from reply("cut short", server.transcribe(stereo.getvalue()[:-20_000]))
    yield from reply("empty", server.transcribe(b""))
    files = {"file": CLIP["path"].read_bytes()}
    yield from reply("scores", server.client.post("/v1/audio/scores", files=files, data={"text": "hello"}))
    yield from fields("log: request", next(line for line in server.records() if "compute_ms" in line))


def events(server):
    with live.session(server, detect=True) as client:
        client.send("session.update", session={"include": ["item.input_audio_transcription.logprobs"]})
        client.append(np.concatenate([CLIP["audio"], live.silence(1.5)]))
        client.until(live.COMPLETED)
        client.send("input_audio_buffer.clear")
        client.send("transcription_session.update", session={"input_audio_format": "g711_ulaw"})
        client.send("nonsense", event_id="mine")
        client.until("error")
    for event in client.events:
        yield from fields(f"realtime: {event['type']}", event)


def metrics(server):
    for family in text_string_to_metric_families(server.client.get("/metrics").text):
        for sample in family.samples:
            if sample.name.startswith("portavox_"):
                yield f"metric {sample.name} is a {family.type}"
                yield from (f"metric {sample.name} has the label {label}" for label in sample.labels)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PORTAVOX_CACHE_DIR"] = str(folder / "cache")  # `doctor` empties it
        with serve(ready=False) as server:  # it loads meanwhile
            facts = {*python(), *flags(), *variables()}
            server.wait_ready()
            facts |= {*routes(server), *uploads(server), *events(server), *metrics(server)}
            facts |= {*reports(server, folder)}
    sys.stdout.writelines(" ".join(fact.split()) + "\n" for fact in sorted(facts))


if __name__ == "__main__":
    main()
