"""Trained weights round far worse than random ones, so only they show that a healthy device passes."""

import jiwer
import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from portavox_models import Recognizer, checkpoints
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.attention import RelativeAttention
from portavox_models.runtime.selftest import checks, validation
from portavox_models.runtime.selftest.plan import KernelPlan
from portavox_models.starter import sample
from support import short_clips

SAMPLE = torch.from_numpy(sample.waveform())


@pytest.mark.parametrize("fixed_shapes", [False, True], ids=["as on a CPU", "as on a GPU"])
def test_bf16_needs_no_fallback(parakeet_id, fixed_shapes):
    plan = KernelPlan(Placement(precision="bf16", fixed_shapes=fixed_shapes))
    assert validation.validate(checkpoints.find(parakeet_id).build("auto"), SAMPLE, plan) is None
    assert plan.fallbacks == []


@pytest.mark.parametrize("name", ["parakeet_id", "parakeet_ctc_id"])
def test_attention_clears_the_floor_in_the_layers_that_no_check_samples(request, name):
    encoder, calls = checkpoints.find(request.getfixturevalue(name)).build("auto").encoder, []

    def keep(module, args):
        if isinstance(module, RelativeAttention):
            calls.append(checks.Call(module, args, {}))

    with torch.inference_mode(), register_module_forward_pre_hook(keep):
        encoder(SAMPLE[None], [len(SAMPLE)])
    check = checks.check_kernels("attention", calls, Placement(precision="bf16"), "bf16")
    assert (len(calls), check.passed) == (24, True), check.finding


def test_the_starter_hears_real_speech_in_bf16(shared):
    texts, waveforms = short_clips(shared)
    heard = Recognizer.load("starter", device="cpu", precision="bf16").transcribe(waveforms)
    assert jiwer.wer(texts, [transcript.text for transcript in heard]) < 0.08
