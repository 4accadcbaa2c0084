"""The losses and the best path against torchaudio, which runs in the environment of scripts/peers.sh."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

from portavox_models.losses import rnnt_loss
from portavox_models.losses.ctc import ctc_lattice
from support import ROOT

PYTHON = Path(os.environ.get("PORTAVOX_TORCHAUDIO_ENV", ROOT / ".peers/torchaudio")) / "bin/python"
PEER = """
import sys, torch
from torchaudio.functional import forced_align, rnnt_loss

losses, alignments = torch.load(sys.argv[1])
costs = [rnnt_loss(logits.requires_grad_(), *rest) for logits, *rest in losses]
gradients = [torch.autograd.grad(cost.sum(), case[0])[0] for cost, case in zip(costs, losses)]
paths = [forced_align(log_probs[None], labels[None], blank=blank) for log_probs, labels, blank in alignments]
torch.save((list(zip(costs, gradients)), paths), sys.argv[1])
"""
OPTIONS = [(), (0,), (7, -1, "none"), (-1, -1, "sum"), (0, -1, "none")]  # blank, clamp, reduction


def loss_case(seed, options):
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(4, 50, 13, 20, generator=generator)
    targets = torch.randint(8, 19, (4, 12), generator=generator).int()
    return logits, targets, torch.tensor([50, 31, 1, 7]).int(), torch.tensor([5, 12, 3, 0]).int(), *options


def alignment_case(seed):
    generator = torch.Generator().manual_seed(seed)
    log_probs = (3 * torch.randn(60 + 40 * seed, 6, generator=generator)).log_softmax(1)
    return log_probs, torch.randint(1, 5, (25,), generator=generator), 5 * (seed % 2)


LOSSES = [loss_case(seed, options) for seed, options in enumerate(OPTIONS)]
ALIGNMENTS = [alignment_case(seed) for seed in range(6)]


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    assert PYTHON.exists(), f"no {PYTHON}: run scripts/peers.sh"
    exchange = tmp_path_factory.mktemp("torchaudio") / "cases.pt"
    torch.save((LOSSES, ALIGNMENTS), exchange)
    subprocess.run([PYTHON, "-c", PEER, exchange], check=True)
    return torch.load(exchange)


@pytest.mark.parametrize("case", range(len(LOSSES)))
def test_the_same_arguments_give_torchaudios_loss(peer, case):
    logits, *rest = LOSSES[case]
    logits = logits.clone().requires_grad_()
    cost = rnnt_loss(logits, *rest)
    cost.sum().backward()
    torch.testing.assert_close((cost, logits.grad), peer[0][case], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("case", range(len(ALIGNMENTS)))
def test_the_best_ctc_path_is_forced_aligns(peer, case):
    log_probs, labels, blank = ALIGNMENTS[case]
    lattice = ctc_lattice(log_probs, labels[None], [len(labels)], blank)
    [path] = lattice.best_paths()
    [expected], [scores] = peer[1][case]
    landings = [move.position for move in path[1:]]
    assert [labels[at // 2].item() if at % 2 else blank for at in landings] == expected.tolist()
    torch.testing.assert_close(torch.stack([lattice.weights[0, *move] for move in path[:-1]]), scores)
