"""Several models in one `Transcriber`: the ensemble, and unloading a model."""

import gc
import weakref

import numpy as np
import pytest

from portavox import Transcriber
from portavox.engine.ensemble import Selector
from portavox_models import InputError, PortavoxError, Recognizer
from portavox_models.starter import sample
from support import NEMO, clips

TDT, JASPER = NEMO / "fastconformer_tdt.nemo", NEMO / "jasper.nemo"
PLAIN = {"device": "cpu", "precision": "fp32"}
UNKNOWN = np.array_split(sample.waveform(), 3)  # each tiny model makes other nonsense of these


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


def test_each_chunk_of_a_long_recording_has_its_own_winner(monkeypatch):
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
