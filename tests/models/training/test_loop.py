"""The training loop, on a problem with one parameter."""

import pytest
import torch
from torch.optim.lr_scheduler import LinearLR

from portavox_models import DeviceError
from portavox_models.training.loop import Trainer


def trainer_for(best_value, **options):
    """Training pulls a parameter from 0 towards each batch's value, and validation wants `best_value`."""
    x = torch.nn.Parameter(torch.zeros(()))
    schedule = LinearLR(torch.optim.Adam([x], 0.1))
    return x, Trainer(
        schedule, lambda target: (x - target) ** 2, lambda: abs(x.item() - best_value), **options
    )


def batches_of(_):
    return [10.0] * 4


def test_training_stops_when_the_score_stops_improving_and_keeps_the_best_round():
    x, trainer = trainer_for(1, patience=2)
    rounds = list(trainer.train(batches_of, 100))
    assert [each.is_best for each in rounds] == [True, True, True, False, False]
    assert abs(x.item() - 1) == rounds[2].score


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    options = {"patience": 2, "average_decay": 0.9}
    expected, unbroken = trainer_for(1, **options)
    rounds = list(unbroken.train(batches_of, 100))
    options["state_file"] = tmp_path / "state"
    resumed = [next(trainer_for(1, **options)[1].train(batches_of, 100)) for _ in rounds]
    found, finished = trainer_for(1, **options)
    assert (resumed, list(finished.train(batches_of, 100))) == (rounds, [])
    assert found.item() == expected.item()


def test_a_gradient_that_is_not_finite_is_an_error():
    with pytest.raises(DeviceError, match="nan"):
        trainer_for(1)[1].step(float("nan"))
