"""Tests that `make test-arm` runs on an emulated Arm processor, beside the native kernels' own."""

import os
from functools import partial
from pathlib import Path

import pytest
import torch

from arm.results import int8_products
from portavox_models import Recognizer
from portavox_models.kernels.cpu import native
from portavox_models.kernels.cpu.native import build
from support import NEMO, clips
from support.parity import reference

INSTRUCTION_SET = os.environ["PORTAVOX_TEST_INSTRUCTION_SET"]
MODEL = "fastconformer_tdt"


@pytest.fixture(autouse=True)
def cross_compiled(monkeypatch, tmp_path):
    folder = Path(os.environ["PORTAVOX_TEST_NATIVE"])
    monkeypatch.setattr(build, "library_path", partial(build.library_path, folder=folder))
    monkeypatch.setenv("PORTAVOX_CACHE_DIR", str(tmp_path))


def transcribe(precision):
    """Return the start-up report of a tiny model, after checking its text for a clip against NeMo's."""
    recognizer = Recognizer.load(NEMO / f"{MODEL}.nemo", device="cpu", precision=precision)
    assert recognizer.transcribe([clips()[0]["audio"]])[0].text == reference(MODEL)[0][0].text
    assert recognizer.report.fallbacks == []
    return recognizer.report


def test_the_processor_gets_its_best_instruction_set():
    assert native.choose()[0].name == INSTRUCTION_SET


def test_int8_products_have_the_same_bits_as_on_the_host():
    expected = torch.load(os.environ["PORTAVOX_TEST_HOST_RESULTS"])
    torch.testing.assert_close(int8_products(native.choose()[0]), expected, rtol=0, atol=0)


def test_a_model_gives_its_text_with_the_native_kernels_in_int8(monkeypatch):
    monkeypatch.setenv(native.VARIABLE, INSTRUCTION_SET)
    report = transcribe("int8")
    assert (report.precision, report.kernels[0].running) == ("int8", INSTRUCTION_SET)
    assert report.kernels[0].fast_ms is None


def test_by_default_a_trial_chooses_the_kernels():
    (choice,) = transcribe("auto").kernels
    assert choice.plain_ms > 0 and choice.fast_ms > 0
    assert choice.running in ("plain", INSTRUCTION_SET)
