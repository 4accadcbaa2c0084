"""Edges of the interface, and mistakes in calling it."""

import math

import pytest
import torch

from portavox_models.losses import multiblank_loss, rnnt_loss, tdt_loss


def arguments(**changes):
    return {
        "logits": torch.randn(2, 4, 3, 7, generator=torch.Generator().manual_seed(0)).requires_grad_(),
        "targets": torch.tensor([[1, 2], [3, 0]], dtype=torch.int32),
        "logit_lengths": torch.tensor([4, 3], dtype=torch.int32),
        "target_lengths": torch.tensor([2, 1], dtype=torch.int32),
        **changes,
    }


@pytest.mark.parametrize(
    ("loss", "changes", "message"),
    [
        (rnnt_loss, {"logits": torch.zeros(4, 3, 7)}, "logits must be floats"),
        (rnnt_loss, {"targets": torch.zeros(2, 2)}, "targets must be integers"),
        (rnnt_loss, {"targets": torch.tensor([[1, 6], [3, 0]])}, "not a blank, but hold 6"),
        (rnnt_loss, {"targets": torch.tensor([[1, 7], [3, 0]])}, "hold 7"),
        (rnnt_loss, {"targets": torch.tensor([[1, -1], [3, 0]])}, "hold -1"),
        (rnnt_loss, {"logit_lengths": torch.tensor([4])}, r"logit_lengths must be integers \[2\]"),
        (rnnt_loss, {"logit_lengths": torch.tensor([5, 3])}, "logit_lengths must be from 0 to 4"),
        (rnnt_loss, {"target_lengths": torch.tensor([3, 1])}, "target_lengths must be from 0 to 2"),
        (rnnt_loss, {"target_lengths": torch.tensor([2, -1])}, "target_lengths must be from 0 to 2"),
        (rnnt_loss, {"blank": 7}, "blank must be"),
        (rnnt_loss, {"blank": -8}, "blank must be"),
        (rnnt_loss, {"reduction": "average"}, "reduction must be"),
        (rnnt_loss, {"fastemit_lambda": -1}, "must not be negative"),
        (tdt_loss, {"durations": []}, "durations must be"),
        (tdt_loss, {"durations": [0]}, "durations must be"),
        (tdt_loss, {"durations": [1, 1]}, "durations must be"),
        (tdt_loss, {"durations": [0, 1], "blank": 5}, "blank must be an output from 0 to 4"),
        (multiblank_loss, {"durations": [0]}, "must be positive"),
        (multiblank_loss, {"durations": [2, 4], "blank": 1}, "blank must be an output from 2"),
        (multiblank_loss, {"durations": [2, 4, 8]}, "not a blank, but hold 3"),
    ],
)
def test_mistakes_are_named(loss, changes, message):
    with pytest.raises(ValueError, match=message):
        loss(**arguments(**changes))


@pytest.mark.parametrize("reduction", ["sum", "mean", "mean_batch", "mean_volume"])
def test_one_frame_and_no_targets_at_all(reduction):
    logits = torch.zeros(1, 1, 1, 4, requires_grad=True)
    nothing = torch.zeros(1, 0, dtype=torch.long)
    cost = rnnt_loss(logits, nothing, torch.tensor([1]), torch.tensor([0]), reduction=reduction)
    cost.backward()
    assert cost.item() == pytest.approx(math.log(4))
    assert logits.grad.flatten().tolist() == pytest.approx([0.25, 0.25, 0.25, -0.75])


def test_no_frames_can_only_say_nothing():
    inputs = arguments(logit_lengths=torch.tensor([0, 0]), target_lengths=torch.tensor([0, 1]))
    costs = rnnt_loss(**inputs, reduction="none", check=True)
    costs.sum().backward()
    assert costs.tolist() == [0, math.inf]
    assert not inputs["logits"].grad.any()


def test_strided_logits_and_a_second_backward_pass():
    inputs = arguments()
    expected = torch.autograd.grad(rnnt_loss(**inputs), inputs["logits"])
    strided = inputs["logits"].permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0)
    cost = rnnt_loss(**{**inputs, "logits": strided})
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(cost, inputs["logits"], retain_graph=True), expected)


def test_masked_outputs_get_finite_gradients():
    logits = arguments()["logits"].detach()
    logits[..., 5] = logits[:, 0, :, 1] = -math.inf
    rnnt_loss(**arguments(logits=logits.requires_grad_()), check=True).backward()
    assert logits.grad.isfinite().all()
    assert logits.grad.any()


def test_fastemit_leaves_the_gradient_of_durations_alone():
    inputs = arguments()
    plain, fast = (
        torch.autograd.grad(tdt_loss(**inputs, durations=[0, 1], fastemit_lambda=boost), inputs["logits"])[0]
        for boost in (0, 0.5)
    )
    torch.testing.assert_close(fast[..., -2:], plain[..., -2:])
    assert not torch.allclose(fast[..., :-2], plain[..., :-2])


def test_the_check_names_a_broken_utterance():
    logits = arguments()["logits"].detach()
    logits[1, 1, 0, 0] = math.nan
    assert rnnt_loss(**arguments(logits=logits), reduction="none").isnan().tolist() == [False, True]
    with pytest.raises(FloatingPointError, match="utterance 1 disagree"):
        rnnt_loss(**arguments(logits=logits), check=True)
