import math

import pytest
import torch

from portavox_models.kernels.transducer import BestLabel


def test_a_bonus_changes_the_label_but_not_its_log_probability():
    logits = torch.tensor([[[0.2, 0.5, 0.3, 1, 9], [0.4, 0.4, 0.2, 9, 1]]]).log()
    label, logprob, duration = BestLabel(3)(logits)
    assert (label.tolist(), duration.tolist()) == ([[1, 0]], [[1, 0]])
    assert logprob[0].tolist() == pytest.approx([math.log(0.5), math.log(0.4)])
    label, logprob, _ = BestLabel(3)(logits, torch.tensor([[0, 0, 0.6]]))
    assert label.tolist() == [[2, 0]]
    assert logprob[0].tolist() == pytest.approx([math.log(0.3), math.log(0.4)])


def test_without_durations_every_output_is_a_label():
    label, _, duration = BestLabel(3)(torch.tensor([[[0, 1, 2]]], dtype=torch.bfloat16))
    assert (label.item(), duration.item()) == (2, 0)


def test_a_bias_applies_only_where_the_best_label_has_a_finite_bias():
    logits = torch.tensor([[[0.5, 0.1, 0.4], [0.3, 0.2, 0.5]]]).log()
    label, logprob, _ = BestLabel(3)(logits, None, torch.tensor([[-6, 2, -math.inf]]))
    assert label.tolist() == [[1, 2]]
    assert logprob[0].tolist() == pytest.approx([math.log(0.1), math.log(0.5)])
