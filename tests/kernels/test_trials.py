"""The choice of kernels at start-up, among twins that really are right, wrong, slow or broken."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import pytest
import torch

from portavox.cli import doctor
from portavox.formats.devices import Backend
from portavox_models.accelerator import detection, triton
from portavox_models.accelerator.triton import why_not
from portavox_models.errors import DeviceLostError
from portavox_models.kernels import fused, spectral
from portavox_models.selftest import trials, verdict
from portavox_models.selftest.crashes import witness
from support import clips
from support.parity import assert_parity, load, reference
from support.trials import CARD, running, stand_in

TDT = "fastconformer_tdt"
ALL_TRITON = dict.fromkeys(fused.OPERATIONS.values(), "triton")


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    return stand_in(monkeypatch, tmp_path)


@pytest.fixture
def twins(monkeypatch, clock):
    """For each operation a twin that is right and twice as fast, until its `fault` or `time` is set."""

    def install(operation):
        state = SimpleNamespace(fault=lambda out: out, time=0.5, calls=0)

        class Fused(fused.Twin):
            def __call__(self, *args):
                state.calls += 1
                clock.spend(state.time)
                return state.fault(self.plain.forward(*args))

        monkeypatch.setitem(sys.modules, f"{fused.__name__}.{operation}", SimpleNamespace(Fused=Fused))
        return state

    return {operation: install(operation) for operation in ALL_TRITON}


def raising(error):
    def fault(out):
        raise error

    return fault


def fallbacks(recognizer):
    return {fallback.operation: fallback.reason for fallback in recognizer.backend.fallbacks}


def test_the_right_and_faster_run_the_slower_raise_no_alert_and_both_are_cached(twins, caplog):
    twins["residual_norm"].time, twins["gated_convolution"].time = 2, 0.99
    expected = ALL_TRITON | {"residual_norm": "plain", "gated_convolution": "plain"}
    first, second = load(TDT), load(TDT)
    assert second.backend == replace(first.backend, checks_cached=True) != first.backend
    for recognizer in first, second:
        for twin in twins.values():
            twin.calls = 0
        assert_parity(recognizer, TDT)
        assert running(recognizer) == expected
        assert {name: "triton" if twin.calls else "plain" for name, twin in twins.items()} == expected
    assert (fallbacks(first), caplog.messages) == ({}, [])

    shown = Backend.of("tiny", first.backend).model_dump()
    slow = {choice["operation"]: choice for choice in shown["kernels"]}["residual_norm"]
    assert (slow["running"], slow["plain_ms"], slow["fast_ms"]) == ("plain", 1000, 2000)
    facts = {"portavox": "", "system": "", "sample_text": "", "problems": []}
    assert "| residual_norm      | plain   | 1000.000 ms | 2000.000 ms |" in "".join(
        doctor._sections(shown | facts)
    )


@pytest.mark.parametrize(
    ("operation", "fault", "reason", "cached"),
    [
        ("relative_attention", lambda out: out * 1.02, "where 44 dB is the floor", True),
        ("gated_convolution", lambda out: out / 0, "not finite", True),
        ("residual_norm", lambda out: (out[0], out[1].roll(1, 0)), "dB", True),
        ("best_label", lambda out: (out[0] + (torch.arange(5) == 4), *out[1:]), "dB", True),
        ("best_label", lambda out: out[:2], "ValueError", False),
        ("relative_attention", raising(AssertionError("libcuda.so cannot found!")), "libcuda", False),
    ],
)
def test_a_faulty_twin_leaves_the_plain_kernel_in_the_same_precision(twins, operation, fault, reason, cached):
    twins[operation].fault = fault
    first, second = (load(TDT, precision="bf16") for _ in range(2))
    assert second.backend.checks_cached == cached
    for recognizer in first, second:
        assert (recognizer.backend.precision, list(fallbacks(recognizer))) == ("bf16", [operation])
        assert reason in fallbacks(recognizer)[operation]
        assert running(recognizer) == ALL_TRITON | {operation: "plain"}
    assert_parity(second, TDT)


def test_a_triton_that_breaks_after_the_choice_was_cached(twins, monkeypatch):
    load(TDT)
    monkeypatch.setitem(sys.modules, f"{fused.__name__}.relative_attention", None)
    twins["residual_norm"].fault = raising(RuntimeError("Failed to find C compiler."))
    recognizer = load(TDT)
    assert (recognizer.backend.checks_cached, running(recognizer)) == (True, ALL_TRITON)
    assert_parity(recognizer, TDT)
    assert running(recognizer) == ALL_TRITON | {"relative_attention": "plain", "residual_norm": "plain"}
    assert len(recognizer.backend.fallbacks) == 2
    assert "C compiler" in fallbacks(recognizer)["residual_norm"]


def test_a_lack_of_memory_is_not_the_twins_fault(twins):
    twins["residual_norm"].fault = raising(torch.OutOfMemoryError("out of memory"))
    recognizer = load(TDT)
    assert (running(recognizer)["residual_norm"], fallbacks(recognizer)) == ("plain", {})


def test_a_twin_that_is_wrong_only_in_the_encoder_goes_before_the_precision(twins):
    twins["relative_attention"].fault = lambda out: out if out.shape[2] > 100 else out * torch.nan
    recognizer = load(TDT, precision="bf16")
    assert (recognizer.backend.precision, set(running(recognizer).values())) == ("bf16", {"plain"})
    assert "encoder check" in fallbacks(recognizer)["relative_attention"]
    assert_parity(recognizer, TDT)


def test_a_twin_that_kills_the_device_does_so_once(twins, monkeypatch):
    twins["gated_convolution"].fault = raising(torch.AcceleratorError("an illegal memory access"))
    with monkeypatch.context() as dead, pytest.raises(DeviceLostError, match="gated_convolution"):
        dead.setattr(trials, "why_dead", lambda device: "an illegal memory access")
        load(TDT)
    twins["gated_convolution"].fault = lambda out: out
    assert "earlier start died" in fallbacks(load(TDT))["gated_convolution"]
    verdict.forget_all()
    assert running(load(TDT)) == ALL_TRITON


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_process_leaves_a_note_and_an_interrupted_one_does_not(tmp_path):
    note = tmp_path / "note"
    with pytest.raises(KeyboardInterrupt), witness(note):
        raise KeyboardInterrupt
    with witness(note) as crashed:
        assert not crashed
    if not (child := os.fork()):
        with witness(note):
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    for _ in range(2):
        with witness(note) as crashed:
            assert crashed


def test_a_replica_in_the_same_trial_is_not_taken_for_a_crash(tmp_path):
    started = Event()

    def replica():
        started.set()
        with witness(tmp_path / "note") as crashed:
            return crashed

    with ThreadPoolExecutor() as pool, witness(tmp_path / "note"):
        other = pool.submit(replica)
        started.wait()
        with pytest.raises(TimeoutError):
            other.result(0.1)
    assert other.result() is False


def test_without_triton_nothing_is_tried_and_no_choice_with_it_is_reused(twins, monkeypatch):
    load(TDT)
    monkeypatch.setattr(triton, "why_not", why_not)
    monkeypatch.setenv("PORTAVOX_TRITON", "0")
    recognizer = load(TDT)
    found = {(choice.running, choice.reason) for choice in recognizer.backend.kernels}
    assert (found, fallbacks(recognizer)) == ({("plain", "PORTAVOX_TRITON is 0.")}, {})


@pytest.mark.parametrize(
    ("device", "native_bf16", "installed", "reason"),
    [
        ("cuda", True, True, None),
        ("cuda", True, False, "Triton is not installed."),
        ("cuda", False, True, "The Triton kernels are not made for none."),
        ("xpu", True, True, "The Triton kernels are not made for none."),
    ],
)
def test_where_triton_is_tried(monkeypatch, device, native_bf16, installed, reason):
    monkeypatch.setattr(triton, "find_spec", lambda name: installed)
    assert why_not(replace(CARD, torch_device=torch.device(device), native_bf16=native_bf16)) == reason


def test_the_released_format_of_the_cache_is_rebuilt(twins, tmp_path):
    load(TDT)
    (path,) = tmp_path.glob("checks/*.json")
    released = {"precision": "fp32", "int8": False, "in_fp32": [], "checks": [], "fallbacks": []}
    path.write_text(json.dumps(released | {"format": 2, "direct_layers": []}))
    recognizer = load(TDT)
    assert (recognizer.backend.checks_cached, running(recognizer)) == (False, ALL_TRITON)


@pytest.mark.parametrize(
    ("time", "gain", "memory", "reason"),
    [
        (0.5, 1, 1 << 30, "is faster"),
        (2, 1, 1 << 30, "no faster"),
        (0.5, 1.02, 1 << 30, "44 dB is the floor"),
        (0.5, None, 1 << 30, "TypeError"),
        (0.5, 1, 1 << 10, "too much memory"),
    ],
)
def test_spectral_convolution_must_be_right_and_faster(monkeypatch, clock, time, gain, memory, reason):
    expected = reference("jasper")[0][0].text
    forward, calls = spectral.SpectralConv.forward, []

    def twin(*args):
        calls.append(clock.spend(time))
        return forward(*args) * gain

    monkeypatch.setattr(spectral, "MIN_CHANNELS", 1)
    monkeypatch.setattr(spectral, "MIN_WIDTH", 25)
    monkeypatch.setattr(spectral.SpectralConv, "forward", twin)
    monkeypatch.setattr(detection, "gpus", lambda: [replace(CARD, memory_bytes=memory)])
    wins = reason == "is faster"
    for recognizer in load("jasper"), load("jasper"):
        calls.clear()
        assert recognizer.transcribe([clips()[0]["audio"]])[0].text == expected
        assert (bool(calls), fallbacks(recognizer)) == (wins, {})
        assert set(running(recognizer).values()) == {"spectral" if wins else "direct"}
        assert all(reason in choice.reason for choice in recognizer.backend.kernels)
    assert recognizer.backend.checks_cached == (gain is not None)
