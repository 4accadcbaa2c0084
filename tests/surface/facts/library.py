"""The Python interface: `Transcriber`, `Recognizer`, their results and errors, and the losses."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence

import portavox
import portavox_models
from portavox_models import losses
from support.live import RATE
from support.server import TINY
from surface.facts.common import CLIP, EXTRA_MODEL, LONG_CLIP

RESULTS = ("Candidate", "Token", "Transcript", "Word")
ERRORS = ("PortavoxError", "CheckpointError", "DeviceError", "InputError")
EXPORTS = {
    portavox: ("Transcriber", "Transcription", "Alignment"),
    portavox_models: ("Recognizer", *RESULTS, *ERRORS),
    losses: ("rnnt_loss", "tdt_loss", "multiblank_loss"),
}
ON_THE_CPU = {"device": "cpu", "precision": "fp32"}


def facts():
    yield from exports()
    yield from recognizer()
    with portavox.Transcriber(TINY, extra_model=[EXTRA_MODEL], max_batch_size=4, **ON_THE_CPU) as transcriber:
        yield from methods(transcriber)
        yield from inputs(transcriber)
        yield from transcription(transcriber)
        yield from alignment(transcriber)
        yield from errors(transcriber)


def signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    yield f"{name} requires ({', '.join(each.name for each in parameters if each.default is each.empty)})"
    for position, each in enumerate(parameters):
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}{default}"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} in place {position}"


def attributes(name, result, names):
    """Yield the types of a result's documented attributes, and whether it is frozen."""
    if dataclasses.is_dataclass(result) and result.__dataclass_params__.frozen:
        yield f"{name} is a frozen dataclass"
    for attribute in names.split():
        value = getattr(result, attribute)
        kind = next(kind for kind in (str, bool, int, float, Sequence, type(None)) if isinstance(value, kind))
        yield f"{name}.{attribute} is a {kind.__name__}"


def exports():
    for module, names in EXPORTS.items():
        yield from (f"{module.__name__} has {name}" for name in names if hasattr(module, name))
    for name in EXPORTS[losses]:
        yield from signature(name, getattr(losses, name))
    for name in RESULTS:
        yield from signature(name, getattr(portavox_models, name))
    for name in ERRORS:
        for base in (portavox_models.PortavoxError, ValueError):
            if name != base.__name__ and issubclass(getattr(portavox_models, name), base):
                yield f"{name} is a {base.__name__}"


def recognizer():
    loaded = portavox_models.Recognizer.load(TINY, **ON_THE_CPU)
    for name in ("load", "transcribe", "score", "normalize"):
        yield from signature(f"Recognizer.{name}", getattr(loaded, name))
    for name in ("name", "languages", "loss_type"):
        yield f"Recognizer.{name} is a {type(getattr(loaded, name)).__name__}"
    transcripts = loaded.transcribe([CLIP["audio"]])
    candidates = loaded.score(CLIP["audio"], [CLIP["written"]], style="ignore")
    for name, results in (("transcribe", transcripts), ("score", candidates)):
        yield f"Recognizer.{name} gives a {type(results).__name__} of {type(results[0]).__name__}"
    [transcript] = transcripts
    yield f"Transcript.tokens holds {type(transcript.tokens[0]).__name__}"
    yield from attributes("Transcript", transcript, "text words tokens")
    yield from attributes("Word", transcript.words[0], "word start end confidence tokens speaker model")
    yield from attributes("Token", transcript.tokens[0], "id text start end logprob")
    yield from attributes(
        "Candidate", candidates[0], "text normalized_text loss loss_per_token posterior words"
    )


def methods(transcriber):
    yield from (fact for fact in signature("Transcriber", portavox.Transcriber) if "settings" not in fact)
    for name in ("transcribe", "transcribe_many", "align", "close"):
        yield from signature(f"Transcriber.{name}", getattr(transcriber, name))
    yield f"Transcriber.model is {transcriber.model}"
    yield f"Transcriber.precision is {transcriber.precision}"
    results = transcriber.transcribe_many([CLIP["path"]])
    if isinstance(results, Iterator):
        yield from (f"Transcriber.transcribe_many yields {type(each).__name__}" for each in results)


def inputs(transcriber):
    with CLIP["path"].open("rb") as file:
        forms = {"a path": CLIP["path"], "a str": str(CLIP["path"]), "bytes": file.read(), "a file": file}
        for name, audio in forms.items():
            yield f"Transcriber.transcribe of {name} gives {transcriber.transcribe(audio).text}"
    for name, array in {"floats": CLIP["audio"], "int16": (CLIP["audio"] * 32767).astype("int16")}.items():
        yield f"Transcriber.transcribe of {name} gives {transcriber.transcribe(array, sample_rate=RATE).text}"


def transcription(transcriber):
    result = transcriber.transcribe(CLIP["path"], language="en", keywords=["北京"])
    yield f"Transcriber.transcribe gives a {type(result).__name__}"
    yield from attributes("Transcription", result, "text words segments warnings language duration")
    yield f"Transcription.words holds {type(result.words[0]).__name__}"
    segment_attributes = "text start end words channel language speaker model"
    yield from attributes("a segment", result.segments[0], segment_attributes)
    yield from attributes("a warning", result.warnings[0], "code message start end")
    for name in ("srt", "vtt"):
        yield from signature(f"Transcription.{name}", getattr(result, name))

    result = transcriber.transcribe(LONG_CLIP["path"], speakers="auto", channels="separate", model="ensemble")
    yield from attributes("a labelled segment", result.segments[0], segment_attributes)
    yield from attributes("a labelled word", result.words[0], "speaker model")


def alignment(transcriber):
    result = transcriber.align(LONG_CLIP["path"], "Anna's rabbit sleeps")
    yield f"Transcriber.align gives a {type(result).__name__}"
    yield from attributes("Alignment", result, "words unscripted duration warnings")
    yield from attributes("an aligned word", result.words[0], "word start end confidence found")
    yield from attributes("an unscripted span", result.unscripted[0], "start end text")
    for name in ("srt", "vtt"):
        yield from signature(f"Alignment.{name}", getattr(result, name))


def errors(transcriber):
    failures = {
        "an absent path": (OSError, lambda: transcriber.transcribe(TINY.with_name("absent.wav"))),
        "an empty file": (portavox_models.InputError, lambda: transcriber.transcribe(b"")),
        "an unknown model": (
            portavox_models.InputError,
            lambda: transcriber.transcribe(CLIP["path"], model="absent"),
        ),
        "an absent checkpoint": (
            portavox_models.CheckpointError,
            lambda: portavox.Transcriber(TINY.with_name("absent.nemo"), **ON_THE_CPU),
        ),
        "an absent device": (
            portavox_models.DeviceError,
            lambda: portavox.Transcriber(TINY, device="xpu:99"),
        ),
    }
    for cause, (error, call) in failures.items():
        try:
            call()
        except error:
            yield f"Transcriber raises {error.__name__} for {cause}"
