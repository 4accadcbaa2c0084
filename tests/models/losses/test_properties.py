"""Seeded random lattices against the enumeration of their paths."""

import math
import random

import pytest
import torch

from portavox_models.losses import multiblank_loss, rnnt_loss, tdt_loss
from portavox_models.losses.ctc import ctc_lattice
from portavox_models.losses.transducer import Topology
from portavox_models.steps import at_once
from support.lattices import cost_of, ctc_paths, rnnt_cost_in_fp64, transducer_paths

KINDS = {
    "rnnt": (rnnt_loss, None, [()]),
    "tdt": (tdt_loss, "durations", [(0, 1, 2), (1, 2), (0, 2), (3, 0, 1), (1,), (0, 1, 8)]),
    "multiblank": (multiblank_loss, "big_blanks", [(2,), (2, 4), (3, 2), (9,)]),
}


def random_batch(kind, seed):
    """Make a ragged batch, with NaN and impossible labels as padding, and the blank anywhere."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    _, argument, choices = KINDS[kind]
    shape = {argument: choices[seed % len(choices)]} if argument else {}
    big = len(shape.get("big_blanks", ()))
    blank = rng.randrange(big, 6)
    usable = [token for token in range(6) if not blank - big <= token <= blank]
    frames = [rng.randint(1, 5) for _ in range(3)]
    labels = [rng.choices(usable, k=rng.randint(0, 3)) for _ in frames]
    logits = 3 * torch.randn(3, 6, 5, 6 + len(shape.get("durations", ())), generator=generator)
    for row, count, ids in zip(logits, frames, labels, strict=True):
        row[count:] = row[:, len(ids) + 1 :] = math.nan
    return logits, frames, labels, blank, shape


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("kind", KINDS)
def test_costs_and_gradients_equal_the_sum_over_paths(kind, seed):
    logits, frames, labels, blank, shape = random_batch(kind, seed)
    targets = torch.tensor([ids + [-1] * (4 - len(ids)) for ids in labels])
    batch = targets, torch.tensor(frames), torch.tensor([len(ids) for ids in labels])
    options = {"sigma": 0.05 * (seed % 2)}
    if shape:
        [options["durations"]] = shape.values()
    costs = KINDS[kind][0](logits.requires_grad_(), *batch, blank, reduction="none", check=True, **options)
    scales = torch.tensor([1.0, -2.0, 0.5])
    costs.backward(scales)

    exact = logits.detach().double().requires_grad_()
    exact.grad = torch.zeros_like(exact)
    for row, (count, ids) in enumerate(zip(frames, labels, strict=True)):
        used = exact[row, :count, : len(ids) + 1]
        cost = cost_of(transducer_paths(used, ids, blank, sigma=options["sigma"], **shape))
        assert costs[row].item() == pytest.approx(cost.item(), abs=1e-4)
        if cost.isfinite():
            (cost * scales[row]).backward()
    torch.testing.assert_close(logits.grad, exact.grad.float(), atol=1e-4, rtol=0)
    assert torch.equal(KINDS[kind][0](logits.detach(), *batch, blank, reduction="none", **options), costs)


@pytest.mark.parametrize("durations", [(), (0, 1, 2)])
def test_a_text_much_longer_than_its_clip_is_swept_in_steps_and_in_linear_memory(durations, monkeypatch):
    monkeypatch.setattr("portavox_models.losses.lattice.MAX_BLOCK_WAVEFRONTS", 4)
    frames, labels = 2, [1, 2, 3] * 10
    logits = torch.randn(frames + 1, 31, 5 + len(durations), generator=torch.Generator().manual_seed(0))
    topology = Topology(0, logits.device, durations)
    weights = topology.weights(logits, topology.outputs(torch.tensor([labels]))[0])
    lattice = topology.lattice(weights[None], [(frames, len(labels))])
    paths = transducer_paths(logits[:frames], labels, 0, durations)
    assert -lattice.log_likelihood().item() == pytest.approx(cost_of(paths).item(), abs=1e-3)
    [best] = lattice.best_paths()
    assert tuple(move.frame for move in best if lattice.steps[move.kind].positions) == max(paths)[1]
    assert len(list(lattice.log_likelihood_in_steps())) >= len(labels) // 4
    scores = at_once(lattice.forward_scores_in_steps())
    assert scores.untyped_storage().nbytes() < 4 * scores.nbytes


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_the_best_transducer_path_is_the_likeliest(kind, seed):
    logits, frames, labels, blank, shape = random_batch(kind, seed)
    topology = Topology(blank, logits.device, **shape)
    outputs = topology.outputs(torch.tensor([ids + [0] * (4 - len(ids)) for ids in labels]))
    weights = torch.stack(
        [topology.weights(*pair) for pair in zip(logits.nan_to_num(), outputs, strict=True)]
    )
    lattice = topology.lattice(
        weights, [(count, len(ids)) for count, ids in zip(frames, labels, strict=True)]
    )

    for row, path in enumerate(lattice.best_paths()):
        paths = transducer_paths(logits[row, : frames[row]], labels[row], blank, **shape)
        assert (path is None) == (not paths)
        if paths:
            weight, emitted = max(paths)
            assert tuple(move.frame for move in path if lattice.steps[move.kind].positions) == emitted
            assert sum(weights[row, *move] for move in path).item() == pytest.approx(weight.item(), abs=1e-4)


@pytest.mark.parametrize("seed", range(15))
def test_ctc_equals_enumeration(seed):
    log_probs = torch.randn(1 + seed % 5, 3, generator=torch.Generator().manual_seed(seed)).log_softmax(1)
    blank = seed % 3
    a, b = (token for token in range(3) if token != blank)
    texts = [[], [a], [a, a], [a, b], [b, a, a], [a, a, a]]
    labels = torch.tensor([ids + [0] * (3 - len(ids)) for ids in texts])
    lattice = ctc_lattice(log_probs, labels, [len(ids) for ids in texts], blank)

    for ids, likelihood, path in zip(texts, lattice.log_likelihood(), lattice.best_paths(), strict=True):
        paths = ctc_paths(log_probs, ids, blank)
        assert -likelihood.item() == pytest.approx(cost_of(paths).item(), abs=1e-5)
        assert (path is None) == (not paths)
        if paths:
            landings = [move.position for move in path[1:]]
            assert tuple(ids[at // 2] if at % 2 else blank for at in landings) == max(paths)[1]


def test_the_reference_for_large_lattices_equals_enumeration():
    logits = torch.randn(5, 4, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = cost_of(transducer_paths(logits, [1, 1, 3], 5))
    torch.testing.assert_close(rnnt_cost_in_fp64(logits, [1, 1, 3], 5), expected)
