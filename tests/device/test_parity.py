"""Every model family gives the CPU's FP32 results on this device, with no fallback."""

import pytest
import torch

from support.parity import FAMILIES, assert_parity, load


@pytest.fixture(params=["fp32", "16 bits"])
def precision(request, device):
    if request.param == "fp32":
        return "fp32"
    if device.backend == "cpu" and not device.native_bf16:
        pytest.skip("this CPU has no 16-bit arithmetic")
    return "bf16" if device.native_bf16 else "fp16"


@pytest.mark.parametrize("family", FAMILIES)
def test_family(device, family, precision):
    recognizer = load(family, device=device.label, precision=precision)
    assert_parity(recognizer, family)
    assert recognizer.report.fallbacks == []


@pytest.mark.parametrize("convolution", ["direct", "spectral"])
def test_convolution(device, convolution, precision):
    recognizer = load("jasper", device=device.label, precision=precision, convolution=convolution)
    assert_parity(recognizer, "jasper")
    assert recognizer.report.fallbacks == []


def test_warmed_up_and_eager_decoding(device):
    for graphs in (True, False):
        recognizer = load("fastconformer_tdt", device=device.label, precision="fp32", graphs=graphs)
        recognizer.runner.warm_up(8, 64)
        assert_parity(recognizer, "fastconformer_tdt")
        assert recognizer.report.fallbacks == []


def test_fp32_is_not_tf32(device):
    load("jasper", device=device.label, precision="fp32")
    signal, weight = torch.randn(8, 256, 512), torch.randn(256, 256, 11)
    found = torch.conv1d(signal.to(device.torch_device), weight.to(device.torch_device)).cpu()
    expected = torch.conv1d(signal, weight)
    assert (found - expected).norm() < 5e-5 * expected.norm()  # TF32 is off by about 4e-4
