"""Measures the speed and the precision of the RNN-T loss on the CPU.

python benchmarks/losses.py precision
PYTHONPATH=models .peers/torchaudio/bin/python benchmarks/losses.py speed
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch

from portavox_models.losses import rnnt_loss

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))


def batch(size, frames, labels, outputs):
    """Return random logits, targets, frame lengths and label lengths."""
    lengths = (torch.full((size,), length).int() for length in (frames, labels))
    targets = torch.randint(outputs - 1, (size, labels)).int()
    return torch.randn(size, frames, labels + 1, outputs), targets, *lengths


def speed(shape=(8, 200, 50, 1025)):
    """Time the forward and backward pass beside torchaudio's, by the median of three runs."""
    import torchaudio

    logits, *rest = batch(*shape)
    logits.requires_grad_()
    seconds, results = {rnnt_loss: [], torchaudio.functional.rnnt_loss: []}, {}
    for loss in [*seconds] * 3:
        start = time.perf_counter()
        cost = loss(logits, *rest)
        results[loss] = cost, *torch.autograd.grad(cost, logits)
        seconds[loss].append(time.perf_counter() - start)
    torch.testing.assert_close(*results.values(), rtol=1e-4, atol=1e-3)
    ours, theirs = map(statistics.median, seconds.values())
    print(f"torch {torch.__version__}: Portavox {ours:.2f} s, torchaudio {theirs:.2f} s")


def precision(frames=1000, labels=300, outputs=32):
    """Measure the error on half-precision logits, against FP64 on the same rounded logits."""
    from support.lattices import rnnt_cost_in_fp64

    for dtype in (torch.float16, torch.bfloat16):
        logits, targets, *lengths = batch(1, frames, labels, outputs)
        logits = (2 * logits).to(dtype).requires_grad_()
        exact = logits.detach().double().requires_grad_()
        cost = rnnt_loss(logits, targets, *lengths)
        expected = rnnt_cost_in_fp64(exact[0], targets[0].tolist(), outputs - 1)
        (cost + expected).backward()
        errors = abs(cost.item() / expected.item() - 1), (logits.grad - exact.grad).norm() / exact.grad.norm()
        print("{}: relative error of the cost {:.0e}, of the gradient {:.0e}".format(dtype, *errors))


if __name__ == "__main__":
    measures = {"speed": speed, "precision": precision}
    parser = argparse.ArgumentParser(usage=__doc__)  # torchaudio's environment has no typer
    parser.add_argument("measure", choices=measures)
    torch.manual_seed(0)
    measures[parser.parse_args().measure]()
