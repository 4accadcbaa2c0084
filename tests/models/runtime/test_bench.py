"""Tests what `portavox bench` reports, but not the speeds that it measures."""

import json
import sys
from dataclasses import replace

import pytest
import torch

import support
from portavox.cli import main
from portavox_models import Recognizer
from portavox_models.accelerator import detection
from portavox_models.accelerator.placement import Placement
from portavox_models.errors import DeviceError
from portavox_models.kernels.cpu.onednn_kernels import OneDnnInt8Linear
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import optimise
from portavox_models.runtime import bench
from portavox_models.runtime.selftest import plan


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(bench, "MIN_TIMED_RUNS", 1)
    monkeypatch.setattr(bench, "MIN_TIMED_SECONDS", 0)
    monkeypatch.setattr(bench, "CPU_PEAK_SIZE", 64)

    def command(model, *flags):
        arguments = ["--model", str(support.NEMO / f"{model}.nemo"), "--device", "cpu", "--clip-seconds", "1"]
        monkeypatch.setattr(sys, "argv", ["portavox", "bench", *arguments, *flags])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command


def test_by_default_it_compares_two_precisions_and_both_convolutions_at_batch_8(run):
    status, out, _ = run("jasper", "--json")
    rows = json.loads(out)["results"]
    assert status == 0
    assert [(row["precision"], row["convolution"], row["batch_size"]) for row in rows] == [
        (precision, convolution, 8)
        for precision in ("fp32", "bf16")
        for convolution in ("direct", "spectral")
    ]
    work = [row["gflops"] / row["rtfx"] for row in rows]
    assert work[0] == pytest.approx(work[2])
    assert work[1] < work[0] / 2
    for row in rows:
        assert row["share_of_peak"] == pytest.approx(row["gflops"] / row["peak_gflops"])
        assert row["memory_bytes"] > 10**8


def test_the_table_has_a_row_for_each_batch_size(run):
    _, out, _ = run("fastconformer_tdt", "--precision", "int8", "--batch-size", "1", "--batch-size", "3")
    assert [line.split()[:3] for line in out.splitlines()[3:]] == [["int8", "-", "1"], ["int8", "-", "3"]]


def test_a_precision_that_fails_does_not_cost_the_others(run, monkeypatch):
    load = Recognizer.load

    def without_fp16(**options):
        if options["precision"] == "fp16":
            raise DeviceError("no such kernel")
        return load(**options)

    monkeypatch.setattr(Recognizer, "load", without_fp16)
    status, out, _ = run("quartznet", "--precision", "fp16", "--precision", "fp32", "--json")
    report = json.loads(out)
    assert (status, report["errors"]) == (1, {"fp16": "no such kernel"})
    assert [row["precision"] for row in report["results"]] == ["fp32"]


def test_int8_that_falls_back_is_an_error_and_not_a_row(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PORTAVOX_NATIVE", "0")
    forward = OneDnnInt8Linear.forward
    monkeypatch.setattr(OneDnnInt8Linear, "forward", lambda layer, x: -forward(layer, x))
    monkeypatch.setattr(plan, "cache_path", lambda *key: tmp_path / "checks.json")
    status, out, _ = run("fastconformer_tdt", "--precision", "int8", "--json")
    report = json.loads(out)
    assert (status, report["errors"], report["results"]) == (1, {"int8": "INT8 failed its check."}, [])


@pytest.mark.parametrize("native", [False, True])
def test_emulated_bf16_is_warned_of(monkeypatch, caplog, native):
    cpu = replace(detection.cpu(), native_bf16=native)
    monkeypatch.setattr(detection, "cpu", lambda: cpu)
    Recognizer.load(support.NEMO / "quartznet.nemo", device="cpu", precision="bf16")
    assert ("only emulates BF16" in caplog.text) != native


@pytest.mark.parametrize("flags", [("--precision", "fp8"), ("--batch-size", "0")])
def test_a_bad_flag_is_named(run, flags):
    status, _, error = run("jasper", *flags)
    assert status == 2
    assert flags[0] in error


@pytest.mark.parametrize("int8", [False, True])
def test_work_is_two_operations_for_each_weight_and_frame(int8):
    layer, work = optimise(Linear(torch.ones(5, 7)), Placement(int8=int8)), bench.FlopCounter()
    layer.register_forward_hook(work)
    layer(torch.ones(2, 3, 7))
    assert work.flops == 2 * 5 * 7 * 6
