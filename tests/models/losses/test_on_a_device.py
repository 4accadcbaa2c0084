"""The losses on the simulated GPU, which needs a process of its own: this file, run as a script."""

import subprocess
import sys
from functools import partial

import torch

from portavox_models.losses import multiblank_loss, rnnt_loss, tdt_loss
from support import ROOT
from support.server import environment

LOSSES = [rnnt_loss, partial(tdt_loss, durations=[0, 1, 2]), partial(multiblank_loss, durations=[2, 4])]


def test_a_device_with_no_fp64_gives_the_cpus_results_in_three_reads():
    subprocess.run([sys.executable, __file__], check=True, env=environment(PYTHONPATH=ROOT / "tests"))


def refuse_fp64(name, _, result):
    assert getattr(result, "dtype", None) != torch.float64, name
    return result


def run(loss, logits, *rest):
    cost = loss(logits.requires_grad_(), *rest, reduction="mean", fastemit_lambda=0.01, sigma=0.05, clamp=0.5)
    return cost, *torch.autograd.grad(cost, logits)


def main():
    from support.simulated_device import DEVICE, watch

    torch.manual_seed(0)
    for loss in LOSSES:
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            logits = torch.randn(2, 9, 4, 8).to(dtype)
            batch = logits, torch.randint(4, (2, 3)), torch.tensor([9, 4]), torch.tensor([2, 3])
            moved = [tensor.to(DEVICE) for tensor in batch]
            with watch(refuse_fp64) as seen, torch.autocast("sim", torch.bfloat16):
                results = run(loss, *moved)
            reads = seen.syncs - seen.uploads
            assert reads == 3, reads  # the targets and the two lengths, to check them
            torch.testing.assert_close([result.cpu() for result in results], list(run(loss, *batch)))


if __name__ == "__main__":
    main()
