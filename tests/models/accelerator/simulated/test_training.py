"""Adaptation in BF16 on the simulated GPU."""

import pytest
import torch

from portavox_models import Recognizer
from portavox_models.runtime.selftest.checks import snr_db
from support.adapting import adaptation_for
from support.parity import FAMILIES, load
from support.simulated_device import watch


def gradient(adaptation):
    found = torch.autograd.grad(adaptation.loss(adaptation.batches_of(0)[0]), adaptation.parameters())
    return torch.cat([each.flatten() for each in found]).cpu()


@pytest.mark.parametrize("family", ["fastconformer_tdt", "hybrid_ctc"])
def test_steps_in_bf16_follow_the_cpus_gradient_and_the_result_is_served(family, tmp_path):
    on_cpu = load(family, device="cpu", precision="fp32")
    expected = gradient(adaptation_for(*FAMILIES[family], on_cpu, tmp_path / "cpu")[0])
    adaptation, examples = adaptation_for(*FAMILIES[family], load(family, graphs=False), tmp_path / "gpu")
    product_types = set()

    def note_types(name, _, result):
        if name in ("mm", "addmm", "bmm"):
            product_types.add(result.dtype)
        return result

    with watch(note_types):
        assert snr_db(gradient(adaptation), expected) > 12
    assert torch.bfloat16 in product_types

    trainer, batch = adaptation.trainer(validate=float), adaptation.batches_of(0)[0]
    losses = [trainer.step(batch) for _ in range(5)]
    assert losses[-1] < 0.9 * losses[0]
    assert all(adaptation.transcribe(examples))
    adaptation.save(tmp_path / "adapted")
    assert Recognizer.load(tmp_path / "adapted", graphs=False).report.precision == "bf16"
