"""The selector, its fit, and the ensemble in Python and on the command line."""

import gc
import json
import weakref

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from portavox import Transcriber
from portavox.cli import build_app
from portavox.engine.ensemble import Rating, Selector
from portavox.evaluation.ensemble_fitting import Trial, fit, held_out_errors
from portavox_models import InputError, PortavoxError, Recognizer
from portavox_models.starter import sample
from support import NEMO, clips

TDT, JASPER = NEMO / "fastconformer_tdt.nemo", NEMO / "jasper.nemo"
PLAIN = {"device": "cpu", "precision": "fp32"}
UNKNOWN = np.array_split(sample.waveform(), 3)  # each tiny model makes other nonsense of these


def rated(entropy, letters=40):
    return Rating(entropy * letters, letters, letters)


def portavox(command, path, *flags):
    models = ["--model", TDT, "--extra-model", JASPER, "--device", "cpu", "--precision", "fp32"]
    arguments = list(map(str, [command, path, *models, *flags]))
    return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False).stdout


def test_the_default_measures_each_model_against_itself_and_prefers_words_to_none():
    choose = Selector.default({"a": 0.2, "b": 0.4}).choose
    assert choose({"a": rated(0.3), "b": rated(0.45)}) == "b"
    assert choose({"a": rated(0.3), "b": rated(0.55)}) == "a"
    assert choose({"a": rated(0.3, letters=15), "b": rated(0.55)}) == "b"
    assert choose({"a": Rating(), "b": rated(0.9)}) == "b"
    assert choose({"a": Rating(), "b": Rating()}) in "ab"


def test_a_fit_finds_each_of_three_models_its_own_rows():
    chance, usual, trials = np.random.default_rng(0), {"a": 0.1, "b": 0.3, "c": 0.5}, []
    for best in chance.choice(list(usual), 90, p=[0.7, 0.2, 0.1]):
        ratings = {
            name: rated(own + 0.2 * (name != best) + chance.normal(0, 0.02)) for name, own in usual.items()
        }
        trials.append(Trial(8, {name: 5 * (name != best) for name in usual}, ratings))
    assert held_out_errors(trials, list(usual)) == 0


def test_a_few_costly_rows_outweigh_many_cheap_ones():
    alike = {"a": rated(0.3), "b": rated(0.3)}
    trials = [Trial(30, {"a": 0, "b": 1}, alike)] * 10 + [Trial(30, {"a": 20, "b": 0}, alike)] * 2
    assert fit(trials, ["a", "b"]).choose(alike) == "b"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "not a file from portavox ensemble"),
        ('{"version": 2}', "of version 2"),
        ('{"version": 1, "models": {"a": {"bias": NaN}}}', "models: a: bias: .*finite"),
        (Selector.default({"jasper": 0, "gone": 0}).model_dump_json(), "fitted for gone, which is not among"),
    ],
)
def test_a_selector_that_cannot_be_used_is_refused(tmp_path, content, complaint):
    (tmp_path / "selector.json").write_text(content)
    with pytest.raises(PortavoxError, match=complaint):
        Transcriber(TDT, extra_model=[JASPER], ensemble=tmp_path / "selector.json", **PLAIN)


def test_an_ensemble_of_one_is_refused():
    with pytest.raises(PortavoxError, match="two models or more"):
        Transcriber("ensemble", extra_model=JASPER)


def test_each_piece_of_a_long_recording_has_its_own_winner(monkeypatch):
    winners = iter(["jasper", "fastconformer_tdt"])
    monkeypatch.setattr(Selector, "choose", lambda self, ratings: next(winners))
    first, second = clips()[4:]
    audio = np.concatenate([first["audio"], np.zeros(40 * 16_000, np.float32), second["audio"]])
    with Transcriber("ensemble", extra_model=[TDT, JASPER], **PLAIN) as transcriber:
        segments = transcriber.transcribe(audio, sample_rate=16_000).segments
        for name, segment in {"jasper": segments[0], "fastconformer_tdt": segments[-1]}.items():
            alone = transcriber.transcribe(audio, sample_rate=16_000, model=name).segments
            assert segment.model == name and segment.text in [each.text for each in alone]
        assert transcriber.align(first["path"], first["text"], model="jasper").words[0].found
        with pytest.raises(InputError, match="Loaded are: ensemble, fastconformer_tdt, jasper"):
            transcriber.transcribe(first["path"], model="whisper-1")


def test_only_the_models_that_know_the_language_take_part(monkeypatch):
    load, known = Recognizer.load, {"fastconformer_tdt": ("de",), "jasper": ("en",)}

    def load_with_languages(**settings):
        model = load(**settings)
        model.languages = known[model.name]
        return model

    monkeypatch.setattr(Recognizer, "load", load_with_languages)
    with Transcriber("ensemble", extra_model=[TDT, JASPER], **PLAIN) as transcriber:
        for language in ("de", "en", None):
            [segment] = transcriber.transcribe(clips()[4]["path"], language=language).segments
            assert known[segment.model] == (segment.language,) and language in (None, segment.language)
        with pytest.raises(InputError, match="it knows de, en"):
            transcriber.transcribe(clips()[4]["path"], language="fr")


@pytest.mark.parametrize("better", [TDT, JASPER], ids=lambda path: path.stem)
def test_the_command_fits_a_selector_that_the_other_commands_use(tmp_path, better):
    manifest, selector = tmp_path / "rows.jsonl", tmp_path / "selector.json"
    with Transcriber(better, **PLAIN) as transcriber, manifest.open("w") as rows:
        for number, waveform in enumerate(UNKNOWN):
            soundfile.write(path := tmp_path / f"{number}.wav", waveform, 16_000)
            print(
                json.dumps({"audio_filepath": path.name, "text": transcriber.transcribe(path).text}),
                file=rows,
            )
    wer = json.loads(portavox("ensemble", manifest, "--output", selector, "--json"))["wer"]
    assert wer[better.stem] == 0 < max(wer.values())
    report = json.loads(portavox("evaluate", manifest, "--ensemble", selector, "--json"))
    assert (report["model"], report["wer"]) == ("ensemble", 0)
    reply = json.loads(portavox("transcribe", path, "--ensemble", selector, "--format", "json"))
    assert {segment["model"] for segment in reply["segments"]} == {better.stem}
    with pytest.raises(PortavoxError, match="would be overwritten"):
        portavox("ensemble", manifest, "--output", manifest)


def test_unloading_frees_the_weights_without_the_collector():
    model = Recognizer.load(TDT, **PLAIN)
    before = model.transcribe(UNKNOWN, keywords=["bee"])
    modules = [weakref.ref(module) for part in model.runner.model.children() for module in part.modules()]
    gc.freeze()  # as a server does
    try:
        model.unload()
        assert modules and not any(module() for module in modules)
    finally:
        gc.unfreeze()
    model.reload()
    assert model.transcribe(UNKNOWN, keywords=["bee"]) == before
