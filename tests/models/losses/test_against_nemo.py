"""Costs and gradients that NeMo 3.0 recorded."""

import json

import pytest
import torch
from safetensors.torch import load_file

from portavox_models.losses import multiblank_loss, rnnt_loss, tdt_loss
from support import NEMO

RECORD = json.loads((NEMO / "losses.json").read_text())
TENSORS = load_file(NEMO / "losses.safetensors")
BATCH = [torch.tensor(RECORD[name]) for name in ("labels", "frame_lengths", "label_lengths")]
LOSSES = {"logits.rnnt": rnnt_loss, "logits.tdt": tdt_loss, "logits.multiblank": multiblank_loss}


def run(name, rows=slice(None), **options):
    logits = TENSORS[name].clone().requires_grad_()
    cost = LOSSES[name](logits[rows], *(tensor[rows] for tensor in BATCH), **options)
    cost.sum().backward()
    return cost, logits.grad


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected.reshape(actual.shape), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", RECORD["cases"])
def test_costs_and_gradients(name):
    case = RECORD["cases"][name]
    names = ["blank", "durations", "sigma", "clamp", "fastemit_lambda"]
    options = {key: case[key] for key in names if case.get(key)}
    costs, gradients = run(case["logits"], reduction="none", check=True, **options)
    for implementation in case["costs"]:
        assert_close(costs, TENSORS[f"{name}.{implementation}.costs"])
        assert_close(gradients, TENSORS[f"{name}.{implementation}.grads"])


@pytest.mark.parametrize(
    ("reduction", "rows"),
    [
        (name, rows)
        for name in RECORD["reductions"]
        for rows in ("all", "nonempty")
        if (name, rows) != ("mean", "all")
    ],
)
def test_reductions(reduction, rows):
    cost, gradients = run("logits.rnnt", BATCH[2] >= (rows == "nonempty"), reduction=reduction)
    assert_close(cost, TENSORS[f"reduction.{reduction}.{rows}.cost"])
    assert_close(gradients, TENSORS[f"reduction.{reduction}.{rows}.grads"])


def test_mean_counts_an_empty_target_as_one_label():
    cost, gradients = run("logits.rnnt", reduction="mean")
    shares = 1 / (5 * torch.tensor([4, 2, 1, 2, 3]))
    assert_close(cost, TENSORS["rnnt.pytorch.costs"] @ shares)
    assert_close(gradients, TENSORS["rnnt.pytorch.grads"] * shares[:, None, None, None])


def test_the_clamp_comes_before_the_reduction():
    _, gradients = run("logits.rnnt", clamp=0.1, reduction="mean_batch")
    assert_close(gradients, TENSORS["clamp.cuda_simulator.grads"] / 5)
