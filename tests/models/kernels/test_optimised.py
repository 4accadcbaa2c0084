"""Compares each optimised kernel with PyTorch's own operation, both with oneDNN and without it."""

import pytest
import torch
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.attention import Attention, RelativeAttention
from portavox_models.kernels.convolution import Conv1d, WideConv
from portavox_models.kernels.cpu import onednn
from portavox_models.kernels.cpu.onednn_kernels import OneDnnInt8Linear
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.quantization import WeightOnlyInt8Linear
from portavox_models.kernels.registry import optimise
from portavox_models.kernels.spectral import SpectralConv
from portavox_models.runtime.selftest.checks import snr_db

FLOOR_DB = {"fp32": 110, "bf16": 45, "fp16": 60}
ACTIVATIONS = {None: lambda x: x, "relu": F.relu, "gelu": F.gelu, "silu": F.silu}
CAPABILITY_PROBES = (onednn.can_pack, onednn.can_convolve, onednn.max_int8_weight)


@pytest.fixture(autouse=True, params=["private operators", "public operators"])
def operators(request, monkeypatch):
    """Run each test twice: normally, and as under a PyTorch that has dropped its private operators."""
    torch.manual_seed(0)
    if request.param == "public operators":
        monkeypatch.setattr(torch.ops, "mkldnn", object())
        monkeypatch.setattr(torch.ops, "onednn", object())
    for probe in CAPABILITY_PROBES:
        probe.cache_clear()
    yield
    for probe in CAPABILITY_PROBES:
        probe.cache_clear()


def noise(*shape, scale=1.0):
    """Return random values that are exact in BF16, so that only the arithmetic is compared."""
    return (torch.randn(shape) * scale).bfloat16().float()


@pytest.mark.parametrize("precision", FLOOR_DB)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear(precision, activation):
    weight, bias, x = noise(50, 70, scale=0.1), noise(50), noise(3, 70, 11).mT
    placement = Placement(precision=precision)
    found = optimise(Linear(weight, bias, activation), placement)(x)
    assert found.dtype == placement.dtype
    assert snr_db(found, ACTIVATIONS[activation](F.linear(x, weight, bias))) > FLOOR_DB[precision]


@pytest.mark.parametrize("precision", FLOOR_DB)
@pytest.mark.parametrize("activation", [None, "silu"])
def test_int8_is_as_good_for_a_quiet_frame_as_for_a_loud_one(precision, activation):
    weight, x = noise(96, 128, scale=0.1), noise(4, 128) * torch.tensor([[2**-7], [1], [2**7], [0]])
    before = x.clone()
    layer = optimise(Linear(weight, None, activation), Placement(precision=precision, int8=True))
    assert isinstance(layer, OneDnnInt8Linear | WeightOnlyInt8Linear)
    found, expected = layer(x), ACTIVATIONS[activation](x @ weight.T)
    assert min(snr_db(found[row], expected[row]) for row in range(3)) > 33
    assert not found[3].any()
    assert torch.equal(x, before)


def test_int8_does_not_saturate_when_every_term_is_at_its_largest():
    weight = x = torch.tensor([[1.0], [-1.0]]).expand(2, 512)
    found = optimise(Linear(weight), Placement(int8=True))(x)
    torch.testing.assert_close(found, x @ weight.T, rtol=0.01, atol=0)


def test_int8_leaves_out_sensitive_layers_and_those_that_failed_their_check():
    weight, x = noise(8, 16), noise(4, 16)
    sensitive = optimise(Linear(weight, sensitive=True), Placement(int8=True))
    failed = optimise(Linear(weight), Placement(precision="bf16", int8=True, in_fp32=frozenset({"linear"})))
    assert min(snr_db(layer(x), x @ weight.T) for layer in (sensitive, failed)) > FLOOR_DB["fp32"]


@pytest.mark.parametrize("precision", FLOOR_DB)
@pytest.mark.parametrize(("stride", "padding", "groups"), [(1, (4, 4), 1), (2, (0, 0), 1), (1, (8, 0), 16)])
def test_direct_convolution_keeps_packed_clips_apart(precision, stride, padding, groups):
    weight, bias, clip_rows = noise(16, 16 // groups, 9, scale=0.1), noise(16), (9, 40, 21)
    x = noise(sum(clip_rows), 16)
    layer = Conv1d(weight, bias, stride=stride, padding=padding, groups=groups, activation="silu")
    expected = [
        F.conv1d(F.pad(clip.T, padding), weight, bias, stride, groups=groups).T for clip in x.split(clip_rows)
    ]
    found = optimise(layer, Placement(precision=precision))(x, clip_rows)
    assert snr_db(found, F.silu(torch.cat(expected))) > FLOOR_DB[precision]


@pytest.mark.parametrize("precision", FLOOR_DB)
@pytest.mark.parametrize(("width", "dilation"), [(3, 1), (11, 1), (25, 1), (29, 2)])
def test_spectral_convolution(precision, width, dilation):
    weight, bias, clip_rows = noise(24, 40, width, scale=0.1), noise(24, scale=0.1), (1, 40, 131, 88)
    x, padding = noise(sum(clip_rows), 40).relu(), dilation * (width // 2)
    layer = WideConv(weight, bias, padding=padding, dilation=dilation, activation="relu")
    optimised = optimise(layer, Placement(precision=precision, convolution="spectral"))
    assert isinstance(optimised, SpectralConv)
    expected = [F.conv1d(clip.T, weight, bias, 1, padding, dilation).T.relu() for clip in x.split(clip_rows)]
    assert snr_db(optimised(x, clip_rows), torch.cat(expected)) > FLOOR_DB[precision]
    assert snr_db(optimised(x[None, -88:])[0], expected[-1]) > FLOOR_DB[precision]


@pytest.mark.parametrize(
    ("choice", "device", "channels", "width", "stride", "spectral"),
    [
        ("auto", "cpu", 128, 11, 1, True),
        ("auto", "cpu", 64, 11, 1, False),
        ("auto", "cpu", 128, 9, 1, False),
        ("direct", "cpu", 128, 11, 1, False),
        ("auto", "meta", 128, 11, 1, False),
        ("spectral", "meta", 8, 3, 1, True),
        ("spectral", "cpu", 128, 11, 2, False),
    ],
)
def test_the_rule_for_spectral_convolution(choice, device, channels, width, stride, spectral):
    layer = WideConv(noise(channels, channels, width), stride=stride, padding=width // 2)
    optimised = optimise(layer, Placement(torch.device(device), convolution=choice))
    assert isinstance(optimised, SpectralConv) == spectral


@pytest.mark.parametrize("frames", [1, 2, 7, 170])
@pytest.mark.parametrize("global_tokens", [range(0), range(1)])
def test_relative_attention_follows_its_definition(frames, global_tokens):
    qkv, distances, u, v = (
        noise(3, 1, 2, frames, 8),
        noise(2, 2 * frames - 1, 8),
        noise(2, 1, 8),
        noise(2, 1, 8),
    )
    query, key, value = qkv[:, 0]
    position = torch.arange(frames)
    by_pair = distances[:, frames - 1 - (position[:, None] - position)]
    scores = (query + u) @ key.mT + torch.einsum("hid,hijd->hij", query + v, by_pair)
    scores = torch.cat([scores, query @ key[:, list(global_tokens)].mT], 2)
    expected = (scores / 8**0.5).softmax(2) @ torch.cat([value, value[:, list(global_tokens)]], 1)
    found = optimise(RelativeAttention(u, v), Placement())(qkv, distances, None, global_tokens)
    assert snr_db(found[0], expected) > FLOOR_DB["fp32"]


@pytest.mark.parametrize("precision", FLOOR_DB)
@pytest.mark.parametrize("frames", [20, 170])
def test_attention_keeps_its_precision_when_scores_are_large(precision, frames):
    query, key, value = noise(3, 2, 3, frames, 16, scale=4)
    found = optimise(Attention(), Placement(precision=precision))(query, key, value)
    assert snr_db(found, (query @ key.mT / 4).softmax(3) @ value) > FLOOR_DB[precision]


def test_int8_smoothing_handles_an_outlier_input():
    magnitudes = torch.ones(128).index_fill(0, torch.tensor([5]), 64)
    weight, x = noise(96, 128) / magnitudes, noise(50, 128) * magnitudes
    smoothed, unsmoothed = (
        optimise(Linear(weight, magnitudes=each), Placement(int8=True)) for each in (magnitudes, None)
    )
    seven_bits = onednn.max_int8_weight(x.device, x.dtype) == 63  # which doubles the weights' rounding error
    assert snr_db(smoothed(x), x @ weight.T) > (35 if seven_bits else 38)
    assert isinstance(unsmoothed, OneDnnInt8Linear | WeightOnlyInt8Linear)
    if isinstance(unsmoothed, OneDnnInt8Linear):
        assert snr_db(unsmoothed(x), x @ weight.T) < 25
