"""Each of the kit's steps at the smallest size. Its checks must also be able to fail."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from kit import build, checks, plan, step, weights
from kit.context import SIZES, Context, Size
from portavox_models.kernels.attention import RelativeAttention
from portavox_models.kernels.registry import optimise
from portavox_models.nn.streaming_conformer import RingCache
from portavox_models.runtime import bench
from portavox_models.runtime.runner import Runner
from support import NEMO, ROOT
from support.packages import link_files, link_packages
from support.server import PATIENCE, environment

STEPS = {each.name: each for stage in (plan.DEVICE, *plan.STAGES) for each in stage.steps}
# These repeat the fixture, or another step in another precision or with another model.
REPEATS = ("weights", "parity 16-bit", "parakeet fp32", "jasper 16-bit", "streaming live")
# Between them, these import the server, the load test and the keyword code.
WITH_STUBS = ("http", "live", "graphs")


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    build.gather_data(folder / "data", NEMO / "fastconformer_tdt.nemo")
    for pattern in ("*rnnt.nemo", "*hybrid.nemo", "*streaming.nemo", "quartznet.nemo", "clip[3-6].flac"):
        for path in folder.rglob(pattern):  # to save time
            path.unlink()
    shutil.rmtree(folder / "data/transformers/wav2vec2_large_sharded")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SIZES, "small", Size((2,), 4, 1, 1, 1, 1))
        for name, value in {"MIN_TIMED_RUNS": 1, "MIN_TIMED_SECONDS": 0, "CPU_PEAK_SIZE": 64}.items():
            patch.setattr(bench, name, value)
        patch.setenv("PORTAVOX_CACHE_DIR", str(folder / "cache"))
        context = Context(folder / "data", folder, folder, "cpu", "small", "bf16")
        assert len(list(weights.write_all(context))) == 3
        yield context


@pytest.fixture
def one_model(context, tmp_path):
    shutil.copytree(context.data / "nemo/clips", tmp_path / "nemo/clips")
    shutil.copy(NEMO / "quartznet.nemo", tmp_path / "nemo")
    return replace(context, data=tmp_path)


def failures(name, context):
    found = list(step.findings(STEPS[name], context))
    assert found
    return [finding.note for finding in found if finding.status == "failed"]


@pytest.mark.parametrize("name", [name for name in STEPS if not name.startswith(REPEATS + WITH_STUBS)])
def test_step(context, name):
    assert failures(name, context) == []
    if name == "parakeet 16-bit":
        assert "aten::" in (context.out / "profile.txt").read_text()


@pytest.fixture(scope="module")
def kit_python(tmp_path_factory):
    """A Python that has only the packages that the kit carries, and those that it expects of the machine."""
    folder = tmp_path_factory.mktemp("python")
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    without_dependencies = {"portavox", "silero-vad", "tokenizers"}  # which would bring left-out packages
    link_packages({*build.PROVIDED, *build.wheel_names()} - without_dependencies, site)
    for name in without_dependencies:
        link_files(name, site)
    return str(folder / "bin/python")


def kit_environment():
    return environment(PYTHONPATH=os.pathsep.join(map(str, [ROOT, ROOT / "models", ROOT / "service"])))


@pytest.mark.parametrize("name", WITH_STUBS)
def test_step_without_the_packages_that_the_kit_leaves_out(context, kit_python, name, monkeypatch):
    monkeypatch.setattr(sys, "executable", kit_python)
    outcome, log = step.run(STEPS[name], context, kit_environment(), time.monotonic() + PATIENCE)
    assert outcome.status != "failed", (outcome.findings, log)


STUB_SCRIPT = """
import importlib.metadata, importlib.util
from kit import stubs

def found():
    return sum(importlib.util.find_spec(name) is not None for name in stubs.LEFT_OUT.values())

print(found())
stubs.install()
print(found() == len(stubs.LEFT_OUT), importlib.metadata.version("wordfreq"))
from scipy.optimize import minimize
try:
    minimize()
except ModuleNotFoundError as error:
    print(error)
stubs.uninstall()
print(found())
"""


def test_a_stub_names_what_is_missing_when_it_is_called(kit_python):
    output = subprocess.check_output([kit_python, "-c", STUB_SCRIPT], env=kit_environment(), text=True)
    message = "The device kit does not include scipy.optimize.minimize."
    assert output.splitlines() == ["0", "True 0", message, "0"]


def test_wrong_attention_fails(context, monkeypatch):
    def with_wrong_biases(layer, placement):
        return optimise(RelativeAttention(layer.distance_bias, -layer.key_bias), placement)

    monkeypatch.setattr("kit.attention.optimise", with_wrong_biases)
    assert "Below 80 dB" in failures("attention", context)[0]


def test_a_stream_that_forgets_its_convolutions_inputs_fails(context, tmp_path, monkeypatch):
    context = replace(context, work=tmp_path)
    assert failures("streaming weights", context) == []
    monkeypatch.setattr("kit.streaming.LATENCIES_MS", (560,))
    locate = RingCache.locate
    monkeypatch.setattr(
        RingCache, "locate", lambda own, slots, first: locate(own, slots, first * (own.past_frames != 8))
    )
    assert failures("streaming steps", context) == [
        "The streamed frames differ from those of the whole clip."
    ]


def test_a_fallback_fails(one_model, monkeypatch):
    monkeypatch.setattr("portavox_models.runtime.selftest.checks.KERNEL_FLOOR_DB", 70)
    monkeypatch.setenv("PORTAVOX_CACHE_DIR", str(one_model.data))
    assert "Fallback for" in failures("parity 16-bit others", one_model)[0]


def test_clips_that_are_mixed_up_after_running_out_of_memory_fail(context, monkeypatch):
    run = Runner.run
    monkeypatch.setattr(Runner, "run", lambda own, tasks: run(own, tasks)[::-1])
    assert " for " in next(checks.out_of_memory(context)).note


def test_the_budgets_leave_time_to_spare():
    assert sum(stage.seconds for stage in (plan.DEVICE, *plan.STAGES)) <= 60 * plan.MINUTES - 15
