"""Tests which kernels a CPU gets, and the fallback when the native ones are absent or incorrect."""

import pytest

from portavox_models import DeviceError, Recognizer
from portavox_models.accelerator import detection
from portavox_models.accelerator.native import Library
from portavox_models.kernels import fusion
from portavox_models.kernels.cpu import native
from portavox_models.kernels.cpu.native import build
from portavox_models.nn import conformer
from portavox_models.runtime.selftest import native_trial
from support import NEMO, clips
from support.parity import reference

pytestmark = pytest.mark.skipif(not native.choose()[0], reason="the native kernels are not built here")

TDT = "fastconformer_tdt"
PRECISION_WITHOUT_NATIVE = "bf16" if detection.cpu().native_bf16 else "fp32"
AVX2 = {"avx2": True, "fma3": True, "avx512_vnni": False}
AVX512 = AVX2 | dict.fromkeys(["avx512_f", "avx512_bw", "avx512_vl", "avx512_dq"], True)
ZEN_4 = AVX512 | {"avx512_vnni": True, "avx512_bf16": True}


@pytest.fixture(autouse=True)
def measured_family(monkeypatch, tmp_path):
    """Treat the tiny model as Parakeet, and the processor as one without AMX."""
    monkeypatch.setenv("PORTAVOX_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv(native.VARIABLE, native.choose()[0].name)
    config = load("fp32").runner.model.encoder.config
    monkeypatch.setattr(conformer, "PARAKEET_600M", (config.layers, config.dim, config.subsampling_factor))


def load(precision="auto", name=TDT):
    return Recognizer.load(NEMO / f"{name}.nemo", device="cpu", precision=precision)


def outcome(recognizer):
    report = recognizer.report
    return report.precision, report.kernels[0].running, [fallback.operation for fallback in report.fallbacks]


def test_auto_is_int8_for_a_measured_family_only():
    best = native.choose()[0].name
    first, again = load(), load()
    assert outcome(first) == outcome(again) == ("int8", best, [])
    assert again.report.checks_cached
    assert again.runner.model.encoder.fused and again.runner.model.head.fused
    assert outcome(load("fp32")) == ("fp32", best, [])
    assert outcome(load(name="conformer_rnnt"))[0] == PRECISION_WITHOUT_NATIVE


def test_a_clip_gets_the_same_tokens_and_scores_in_any_batch():
    recognizer, audio = load(), [clip["audio"] for clip in clips()]
    assert recognizer.transcribe(audio) == [recognizer.transcribe([clip])[0] for clip in audio]


def test_jasper_gives_its_text_with_its_convolutions_in_int8():
    recognizer = Recognizer.load(NEMO / "jasper.nemo", device="cpu", precision="int8", convolution="spectral")
    (check,) = (check for check in recognizer.report.checks if check.operation == "spectral_convolution")
    assert (check.precision, check.passed, recognizer.report.fallbacks) == ("int8", True, [])
    found = recognizer.transcribe([clip["audio"] for clip in clips()])
    assert [each.text for each in found] == [each.text for each in reference("jasper")[0]]


def test_without_a_compiler_nothing_is_built_and_all_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    assert build.build_all(tmp_path) == []
    assert "Going on without" in capsys.readouterr().out
    monkeypatch.setattr(build, "library_path", lambda name: tmp_path / name)
    assert outcome(load()) == (PRECISION_WITHOUT_NATIVE, "plain", [])
    recognizer = load("fp32")
    assert "not built" in recognizer.report.kernels[0].reason
    assert recognizer.transcribe([clips()[0]["audio"]])[0].text == reference(TDT)[0][0].text


@pytest.mark.parametrize(("function", "output"), [("relative_attention", 3), ("int8_product", 2)])
def test_one_incorrect_kernel_disables_all_native_kernels(monkeypatch, function, output):
    call = Library.__call__

    def wrong(library, name, *arguments):
        call(library, name, *arguments)
        if name == function:
            arguments[output].mul_(1.2)

    monkeypatch.setattr(Library, "__call__", wrong)
    for recognizer in load(), load():
        precision, running, fallbacks = outcome(recognizer)
        assert (precision, running, fallbacks[0]) == (PRECISION_WITHOUT_NATIVE, "plain", "native_kernels")


@pytest.mark.parametrize(
    ("function", "output"),
    [
        ("conformer_layers", lambda arguments: arguments[4]),
        ("greedy_search", lambda arguments: arguments[1].fields["logprobs"]),
    ],
)
def test_a_fused_kernel_that_is_slightly_wrong_gives_way_to_its_parts(monkeypatch, function, output):
    call = Library.__call__

    def wrong(library, name, *arguments):
        call(library, name, *arguments)
        if name == function:
            output(arguments).mul_(1.001)

    monkeypatch.setattr(Library, "__call__", wrong)
    for recognizer in load(), load():
        assert outcome(recognizer) == ("int8", native.choose()[0].name, ["fused_kernels"])
        assert not fusion.is_fused(recognizer.runner.model)


@pytest.mark.parametrize(
    ("features", "best"),
    [
        (ZEN_4, "avx512_bf16"),
        (AVX512 | {"avx512_vnni": True}, "avx512_vnni"),
        (AVX2 | {"avx_vnni": True}, "avx_vnni"),
        (AVX512, "avx512"),
        (dict.fromkeys(["avx2", "fma", "avx512f", "avx512bw", "avx512vl", "avx512dq"], True), "avx512"),
        (AVX2, "avx2"),
        ({"avx": True}, None),
        ({"dotprod": True, "i8mm": True, "bf16": True}, "i8mm_bf16"),
        ({"dotprod": True, "i8mm": False, "bf16": False}, "dotprod"),
        ({"dotprod": False, "bf16": True}, None),
    ],
)
def test_the_best_instruction_set_is_chosen(monkeypatch, features, best):
    monkeypatch.setattr(detection, "cpu_features", lambda: features)
    assert next(iter(native.supported_instruction_sets()), None) == best


@pytest.mark.parametrize(("native_ms", "wins"), [(0.9, True), (0.97, False)])
def test_kernels_of_unknown_speed_run_only_if_they_win_a_trial(monkeypatch, native_ms, wins):
    library, choice = native.choose()
    untried = Library(build.library_path(library.name), needs_trial=True)
    monkeypatch.setattr(native, "choose", lambda: (untried, choice))
    monkeypatch.setattr(native_trial, "_milliseconds", lambda _, where: native_ms if where.native else 1)
    first, again = load(), load()
    expected = ("int8", library.name, []) if wins else (PRECISION_WITHOUT_NATIVE, "plain", [])
    assert outcome(first) == outcome(again) == expected
    assert again.report.checks_cached
    (reported,) = again.report.kernels
    assert reported.fast_ms / reported.plain_ms == pytest.approx(native_ms)


def test_with_amx_the_products_stay_with_onednn(monkeypatch):
    has = detection.cpu_has
    monkeypatch.setattr(detection, "cpu_has", lambda feature: feature == "amx_int8" or has(feature))
    monkeypatch.delenv(native.VARIABLE)
    report = load().report
    assert (report.precision, "oneDNN" in report.kernels[0].reason) == (PRECISION_WITHOUT_NATIVE, True)


def test_the_variable_turns_them_off_or_is_refused(monkeypatch):
    monkeypatch.setenv(native.VARIABLE, "0")
    assert outcome(load()) == (PRECISION_WITHOUT_NATIVE, "plain", [])
    monkeypatch.setenv(native.VARIABLE, "sse")
    with pytest.raises(DeviceError, match=r"here it can be 0, .*avx2"):
        load()
