"""Tests that a kernel defined outside the package is registered, chosen, validated and used."""

import pytest
import torch

from portavox_models import DeviceError, Recognizer, checkpoints
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels import registry
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.norm import LayerNorm
from portavox_models.kernels.registry import OptimisedKernel, copy_weight, implements, optimise, to_backend
from support import NEMO, clips

MODEL = NEMO / "fastconformer_tdt.nemo"


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PORTAVOX_CACHE_DIR", str(tmp_path))


@pytest.fixture
def register_toy():
    """Return a function that registers a hand-written FP32 LayerNorm, whose output is scaled by `gain`."""
    registered = []

    def register(gain=1.0):
        @implements(LayerNorm, backend="toy")
        class ToyLayerNorm(OptimisedKernel[LayerNorm]):
            calls = 0

            @classmethod
            def supports(cls, reference, placement):
                return placement.dtype == torch.float32

            def __init__(self, reference, placement):
                super().__init__(reference, placement)
                self.weight = copy_weight(reference.weight, placement.device, self.dtype)
                self.bias = copy_weight(reference.bias, placement.device, self.dtype)
                self.eps = reference.eps

            def forward(self, x):
                ToyLayerNorm.calls += 1
                variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
                return ((x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias) * gain

        registered.append(ToyLayerNorm)
        return ToyLayerNorm

    yield register
    for kernel in registered:
        registry.unregister(kernel)


def load():
    return Recognizer.load(MODEL, device="cpu", precision="fp32")


def test_a_toy_kernel_is_used_to_transcribe(register_toy):
    audio = [clips()[0]["audio"]]
    expected = load().transcribe(audio)[0].text
    toy = register_toy()
    recognizer = load()
    toy.calls = 0
    assert recognizer.transcribe(audio)[0].text == expected != ""
    assert toy.calls > 0
    assert recognizer.report.fallbacks == []


def test_an_incorrect_toy_kernel_fails_the_self_test_despite_an_earlier_cached_plan(register_toy):
    load()
    register_toy(gain=1.1)
    with pytest.raises(DeviceError, match="normalization check in FP32"):
        load()


def test_the_reference_code_runs_where_no_kernel_supports_the_placement(register_toy):
    toy, reference = register_toy(), LayerNorm(torch.ones(4), torch.zeros(4))
    assert isinstance(optimise(reference, Placement()), toy)
    in_bf16 = optimise(reference, Placement(precision="bf16"))
    assert (type(in_bf16), in_bf16.weight.dtype) == (LayerNorm, torch.bfloat16)
    assert (reference.weight.dtype, reference.weight.requires_grad) == (torch.float32, True)


def test_a_reference_shares_the_memory_of_its_weight():
    weight = torch.ones(3, 4)
    assert Linear(weight).weight.data_ptr() == weight.data_ptr()


@pytest.mark.parametrize("path", [MODEL, NEMO / "jasper.nemo", NEMO.parent / "transformers/wav2vec2_bin"])
@pytest.mark.parametrize("int8", [False, True])
def test_a_converted_model_has_no_parameters_and_records_no_gradients(path, int8):
    model, audio = checkpoints.find(path).build(), torch.from_numpy(clips()[0]["audio"])
    to_backend(model, Placement(int8=int8))
    assert list(model.parameters()) == []
    assert not model.encoder(audio[None], [len(audio)]).requires_grad
