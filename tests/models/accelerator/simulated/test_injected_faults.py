"""Injects faults into a GPU's kernels and runtime. Each must end in correct text or a clear error."""

import contextlib
import gc
import importlib.util
import json
import os
import re
import shutil
import weakref
from dataclasses import replace

import pytest
import torch

from portavox_models import CheckpointError, Recognizer, checkpoints
from portavox_models.accelerator import detection, faults, runtime
from portavox_models.errors import DeviceError, DeviceLostError, OutOfMemoryError
from portavox_models.kernels.registry import Kernel
from portavox_models.results import SAMPLE_RATE
from portavox_models.runtime.selftest import plan, startup
from portavox_models.starter import sample
from portavox_models.tasks import Transcribe
from support import NEMO, ROOT, clips, simulated_device
from support.archives import edited, members, state_of
from support.device_faults import between_kernels, dead, missing, noisy, not_finite, out_of_memory
from support.parity import assert_parity, load, reference
from support.simulated_device import GPU, Graph, watch

TDT = "fastconformer_tdt"
AUDIO = [clip["audio"] for clip in clips()]


@pytest.fixture
def real_sized(tmp_path):
    """Return a checkpoint whose position scores share an offset of about 100, as the real Parakeet's do."""
    weights = {name: each for name, each in state_of(members(TDT)).items() if "linear_pos" in name}
    for weight in weights.values():
        weight[:, -1] += 100
    return edited(tmp_path, TDT, weights=weights)


def fallbacks(recognizer):
    return {fallback.operation: fallback.instead for fallback in recognizer.report.fallbacks}


@pytest.mark.parametrize(
    ("family", "fault", "operations", "reason"),
    [
        (TDT, missing("native_layer_norm"), ["normalization"], "invalid device function"),
        ("jasper", noisy("convolution", 35), ["convolution"], "where 44 dB is the floor"),
        ("quartznet", noisy("_convolution", 35), ["depthwise_convolution"], "dB"),
        (TDT, not_finite("bmm"), ["attention"], "not finite"),
        (TDT, noisy("index_select", 20), ["prediction"], "dB"),
    ],
)
def test_faulty_kernel_runs_in_fp32(caplog, family, fault, operations, reason):
    with watch(fault):
        recognizer = load(family, convolution="direct")
        assert_parity(recognizer, family)
    assert recognizer.report.precision == "bf16"
    assert fallbacks(recognizer) == dict.fromkeys(operations, "FP32")
    assert reason in recognizer.report.fallbacks[0].reason
    assert sum(reason in message for message in caplog.messages) == 1


def test_faulty_products_run_in_fp32():
    with watch(noisy("addmm", 30)):
        recognizer = load(TDT)
        assert_parity(recognizer, TDT)
    assert fallbacks(recognizer)["linear"] == "FP32"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_position_scores_of_real_size_need_no_fallback(real_sized, device):
    recognizer = Recognizer.load(real_sized, device=device, precision="bf16")
    assert fallbacks(recognizer) == {}
    assert [each.text for each in recognizer.transcribe(AUDIO)] == [each.text for each in reference(TDT)[0]]


def test_broken_attention_is_caught_under_scores_of_real_size(real_sized):
    with watch(noisy("bmm", 25)):
        assert fallbacks(Recognizer.load(real_sized)) == {"attention": "FP32"}


def test_noise_above_the_floor_passes():
    with watch(noisy("convolution", 50)):
        assert fallbacks(load("jasper", convolution="direct")) == {}


def test_only_the_spectral_layers_that_are_noisy_become_direct():
    widths = set()

    def narrowest_only(args):
        widths.add(len(args[0]))
        return len(args[0]) == min(widths)

    with watch(noisy("bmm", 35, narrowest_only)):
        checked, cached = (load("jasper", convolution="spectral") for _ in range(2))
    assert cached.report.checks_cached
    for recognizer in (checked, cached):
        with watch() as seen:
            assert_parity(recognizer, "jasper")
        assert (
            {shapes[0][0] for name, *shapes in seen.shapes if name == "bmm"}
            == widths - {min(widths)}
            != set()
        )
        assert re.fullmatch(
            r"direct convolution in \d+ of \d+ layers", fallbacks(recognizer)["spectral_convolution"]
        )


@pytest.mark.parametrize(
    ("snr_db", "precision", "expected"), [(30, "int8", {}), (15, "bf16", {"int8": "BF16"})]
)
def test_int8_has_a_floor_of_its_own(snr_db, precision, expected):
    with watch(noisy("mul", snr_db, lambda args: args[0].dtype == torch.int8, [torch.float32])):
        recognizer = load("jasper", precision="int8")
    assert (recognizer.report.precision, fallbacks(recognizer)) == (precision, expected)


def test_damaged_weights_are_not_blamed_on_the_device(tmp_path):
    damaged = edited(tmp_path, TDT, weights={"joint.pred.bias": torch.full((40,), torch.nan)})
    with pytest.raises(CheckpointError, match="damaged"):
        Recognizer.load(damaged)


BETWEEN_KERNELS = between_kernels()


def test_gross_fault_makes_auto_fall_back_to_fp32():
    with watch(BETWEEN_KERNELS):
        recognizer = load(TDT)
        assert_parity(recognizer, TDT)
    assert (recognizer.report.precision, fallbacks(recognizer)) == ("fp32", {"precision": "FP32"})


def test_gross_fault_stops_a_named_precision_unless_forced():
    with watch(BETWEEN_KERNELS):
        report = load(TDT, precision="bf16", force_precision=True).report
        with pytest.raises(DeviceError, match=r"encoder check in BF16 gave .* dB.*--force-precision"):
            load(TDT, precision="bf16")
    assert report.precision == "bf16"
    assert "encoder check" in report.warnings[0]


def test_kernel_that_is_wrong_in_fp32_too_stops_auto():
    fault = noisy("convolution", 35, dtypes=(torch.bfloat16, torch.float32))
    with watch(fault), pytest.raises(DeviceError, match=r"convolution check in FP32.*--device cpu"):
        load("jasper", convolution="direct")


def test_plan_is_cached_by_device_and_runtime(monkeypatch, caplog):
    with watch(missing("native_layer_norm")):
        first, second = load(TDT), load(TDT)
        assert_parity(second, TDT)
    assert second.report == replace(first.report, checks_cached=True) != first.report
    assert sum("Fallback for normalization" in message for message in caplog.messages) == 2
    assert not load("fastconformer_rnnt").report.checks_cached
    monkeypatch.setattr(detection, "gpus", lambda: [replace(GPU, runtime="upgraded")])
    assert fallbacks(load(TDT)) == {}


@pytest.mark.parametrize(
    "damage", [lambda text: text[:50], lambda text: json.dumps(json.loads(text) | {"format": 0})]
)
def test_stale_plan_is_rebuilt(tmp_path, damage):
    load("jasper")
    (path,) = tmp_path.glob("checks/*")
    path.write_text(damage(path.read_text()))
    assert [load("jasper").report.checks_cached for _ in range(2)] == [False, True]


def test_plan_goes_stale_when_a_kernel_changes(tmp_path):
    copy = shutil.copytree(ROOT / "models", tmp_path / "models")
    spec = importlib.util.spec_from_file_location("copied", copy / "portavox_models/runtime/selftest/plan.py")
    spec.loader.exec_module(copied := importlib.util.module_from_spec(spec))
    assert copied.cache_path("key").name == plan.cache_path("key").name
    with (copy / "portavox_models/kernels/cpu/onednn_kernels.py").open("a") as source:
        source.write("BY_HEAD_FRAMES = range(0)\n")
    assert copied.cache_path("key").name != plan.cache_path("key").name


def test_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "checks").touch()
    assert [load("jasper").report.checks_cached for _ in range(2)] == [False, False]


def test_no_reference_outlives_the_checks():
    references = weakref.WeakSet()

    def build():
        model = checkpoints.find(NEMO / f"{TDT}.nemo").build("auto")
        references.update(module for module in model.modules() if isinstance(module, Kernel))
        assert references
        return model

    with watch(BETWEEN_KERNELS):
        started = startup.start(build, "tiny", sample.waveform())
    gc.collect()
    assert (len(references), started[2].precision) == (0, "fp32")


def refuse_capture(name, args, result):
    if simulated_device.current.recording is not None:
        raise torch.AcceleratorError("HIP error: operation not permitted when stream is capturing")
    return result


@pytest.mark.parametrize("failure", ["raised", "did not reproduce"])
def test_failed_capture_runs_eagerly(monkeypatch, caplog, failure):
    monkeypatch.setattr(Graph, "replay", lambda graph: None)
    with watch(refuse_capture if failure == "raised" else None):
        recognizer = load(TDT)
        assert_parity(recognizer, TDT)
        recognizer.transcribe(AUDIO[:1])  # another batch size, which would be another capture
    assert fallbacks(recognizer) == {"encoder_graph": "eager encoding", "graph": "eager decoding"}
    assert sum(failure in message for message in caplog.messages) == 2


def test_an_encoder_that_cannot_be_captured_leaves_the_search_its_graphs():
    with watch(lambda name, *rest: refuse_capture(name, *rest) if name == "_fft_r2c" else rest[1]) as seen:
        recognizer = load(TDT)
        assert_parity(recognizer, TDT)
    assert fallbacks(recognizer) == {"encoder_graph": "eager encoding"}
    assert seen.replays


@pytest.mark.parametrize(
    ("options", "has_graphs", "warning"),
    [
        ({}, False, "Graphs are off"),
        ({"force_graphs": True}, True, "Graphs are on"),
        ({"graphs": False}, False, None),
    ],
)
def test_a_runtime_with_faulty_graphs_uses_them_only_by_force(monkeypatch, options, has_graphs, warning):
    monkeypatch.setattr(detection, "gpus", lambda: [replace(GPU, graph_fault="Replay is wrong.")])
    with watch() as seen:
        recognizer = load(TDT, **options)
        assert recognizer.transcribe(AUDIO[:1])[0].text == reference(TDT)[0][0].text
    assert bool(seen.replays) == recognizer.report.graphs == has_graphs
    if warning:
        (said,) = recognizer.report.warnings
        assert said.startswith(warning) and "Replay is wrong." in said and "--force-graphs" in said
    else:
        assert not recognizer.report.warnings


def test_nondeterministic_kernels_keep_their_graphs():
    random = torch.Generator().manual_seed(0)

    def scatter(name, args, result):
        return (
            result.mul_(1 + 1e-2 * torch.randn(result.shape, generator=random)) if name == "bmm" else result
        )

    recognizer = load(TDT, precision="fp32")
    with watch(scatter):
        recognizer.transcribe(AUDIO[:1])
    assert fallbacks(recognizer) == {}


def test_a_lone_clip_gets_the_memory_that_graphs_hold():
    def no_room_for_a_pool(name, args, result):
        if simulated_device.current.recording:
            raise torch.OutOfMemoryError("HIP out of memory.")
        return result

    recognizer = load(TDT)
    with watch() as before:
        recognizer.transcribe(AUDIO[:2])
    graphs = weakref.WeakSet(before.replays)
    before.replays.clear()
    assert graphs
    with watch(no_room_for_a_pool):
        assert recognizer.transcribe(AUDIO[:1])[0].text == reference(TDT)[0][0].text
    assert (len(graphs), fallbacks(recognizer)) == (0, {})


def test_work_that_escapes_a_capture_does_not_validate_the_empty_graph(monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **_: contextlib.nullcontext())
    monkeypatch.setattr(Graph, "replay", lambda graph: None)
    recognizer = load(TDT)
    assert recognizer.transcribe(AUDIO[:1])[0].text == reference(TDT)[0][0].text
    assert fallbacks(recognizer) == {"encoder_graph": "eager encoding", "graph": "eager decoding"}


def test_a_batch_runs_with_its_own_card_current(monkeypatch):
    recognizer, cards, used = load(TDT), ["another"], set()

    @contextlib.contextmanager
    def select(module, card):
        cards.append(card)
        yield
        cards.pop()

    def note(name, args, result):
        used.add(cards[-1])
        return result

    monkeypatch.setattr(simulated_device.DeviceModule, "device", select)
    with watch(note):
        recognizer.transcribe(AUDIO[:1])
    assert used == {GPU.torch_device}


def test_no_garbage_is_collected_during_a_capture():
    recognizer, collecting = load(TDT), set()

    def note(name, args, result):
        collecting.add((simulated_device.current.recording is not None, gc.isenabled()))
        return result

    with watch(note):
        recognizer.transcribe(AUDIO[:1])
    assert collecting == {(True, False), (False, True)}


def test_a_warm_up_that_runs_out_of_memory_still_captures_all_that_fits(monkeypatch):
    monkeypatch.setattr("portavox_models.accelerator.shapes.MAX_WARM_UP_SAMPLES", 4 * SAMPLE_RATE)

    def no_room_for_two_long_clips(name, args, result):
        if name == "_fft_r2c" and result.shape[:2] == (2, 400):
            raise torch.OutOfMemoryError("HIP out of memory.")
        return result

    recognizer = load(TDT)
    with watch(no_room_for_two_long_clips) as warm:
        recognizer.runner.warm_up(2, 8)
    with watch() as served:
        recognizer.transcribe([AUDIO[0][:SAMPLE_RATE]] * 2, keywords=["bee"])
    assert recognizer.runner.max_batch_seconds == 4
    assert set() < set(served.replays) <= set(warm.replays)


def test_an_upload_that_fails_is_tried_again_on_the_devices_thread():
    recognizer = load(TDT)
    with watch(dead()):
        prepared = recognizer.runner.prepare([Transcribe(AUDIO[0])])
    (result,) = recognizer.runner.finish(recognizer.runner.compute(prepared))
    assert result.transcript.text == reference(TDT)[0][0].text


def test_out_of_memory_halves_the_batch_and_loses_nothing():
    recognizer = load(TDT)
    whole = recognizer.runner.padded_seconds(list(map(len, AUDIO)))
    with watch(out_of_memory(above_rows=2)):
        found = recognizer.transcribe(AUDIO)
    assert [each.text for each in found] == [each.text for each in reference(TDT)[0]]
    assert recognizer.runner.max_batch_seconds <= whole / 4


def test_lone_clip_that_does_not_fit_harms_no_other():
    recognizer = load(TDT)
    with watch(out_of_memory(above_rows=0)), pytest.raises(OutOfMemoryError, match="do not fit"):
        recognizer.transcribe(AUDIO[:1])
    assert recognizer.transcribe(AUDIO[:1])[0].text == reference(TDT)[0][0].text


def test_out_of_memory_at_start_up_is_not_taken_for_a_bad_kernel(tmp_path):
    with watch(out_of_memory(above_rows=0)), pytest.raises(OutOfMemoryError, match="too little free memory"):
        load(TDT)
    assert not list(tmp_path.glob("checks/*"))


def test_device_that_dies_while_serving():
    recognizer = load(TDT)
    with watch(dead()), pytest.raises(DeviceLostError, match="illegal memory access"):
        recognizer.transcribe(AUDIO[:1])


@pytest.mark.parametrize("error", [RuntimeError, torch.AcceleratorError])
@pytest.mark.parametrize("operations", ["_convolution", ".*"])
def test_an_unknown_error_is_a_lost_device_only_if_nothing_else_runs(operations, error):
    raised = DeviceLostError if operations == ".*" else error

    def fault(name, args, result):
        if re.fullmatch(operations, name):
            raise error("miopenStatusUnknownError")
        return result

    recognizer = load(TDT)
    with watch(fault), pytest.raises(raised, match="miopenStatusUnknownError") as caught:
        recognizer.transcribe(AUDIO[:1])
    assert caught.type is raised


def test_an_error_that_a_library_left_behind_is_no_dead_device():
    errors = [torch.AcceleratorError("HIP error: invalid argument")]

    def once(name, args, result):
        if errors:
            raise errors.pop()
        return result

    with watch(once):
        assert faults.why_dead(GPU.torch_device) is None


def test_miopen_is_set_up_unless_the_user_has(monkeypatch):
    monkeypatch.setattr(os, "environ", {"MIOPEN_FIND_MODE": "NORMAL"})
    runtime.open_device("rocm", tf32=False)
    assert os.environ == {"MIOPEN_FIND_MODE": "NORMAL", "PYTORCH_MIOPEN_SUGGEST_NHWC": "1"}


def test_device_that_dies_in_a_check():
    with watch(dead(at="_convolution")), pytest.raises(DeviceLostError, match="illegal memory access"):
        load(TDT)


def test_device_that_never_computes():
    with watch(dead()):
        report = load(TDT).report
        with pytest.raises(DeviceError, match="cannot compute"):
            load(TDT, device="rocm")
    assert report.device == "cpu"
    assert "rocm:0 (Simulated GPU) cannot compute" in report.warnings[0]


def test_other_gpus_are_announced(monkeypatch, caplog):
    monkeypatch.setattr(detection, "gpus", lambda: [GPU, replace(GPU, torch_device=torch.device("sim", 1))])
    with caplog.at_level("INFO"):
        assert load("jasper").report.other_devices == ("rocm:1",)
    assert "--device rocm:1" in caplog.text
