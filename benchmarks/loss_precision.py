"""The RNN-T loss of half-precision logits on a 1,000 x 300 lattice, against FP64 on the same logits.

PYTHONPATH=tests python benchmarks/loss_precision.py
"""

import torch

from portavox_models.losses import rnnt_loss
from support.lattices import rnnt_cost_in_fp64

T, U, V = 1000, 300, 32
TARGET = 1e-4


def errors(dtype):
    logits = (2 * torch.randn(1, T, U + 1, V)).to(dtype).requires_grad_()
    exact = logits.detach().double().requires_grad_()
    targets = torch.randint(V - 1, (1, U))
    cost = rnnt_loss(logits, targets, torch.tensor([T]), torch.tensor([U]))
    expected = rnnt_cost_in_fp64(exact[0], targets[0].tolist(), V - 1)
    (cost + expected).backward()
    return abs(cost.item() / expected.item() - 1), (logits.grad - exact.grad).norm() / exact.grad.norm()


def main():
    torch.manual_seed(0)
    found = {dtype: errors(dtype) for dtype in (torch.float16, torch.bfloat16)}
    for dtype, (cost, gradient) in found.items():
        print(f"{dtype}: relative error of the cost {cost:.1e}, of the gradient {gradient:.1e}")
    raise SystemExit(any(cost > TARGET for cost, _ in found.values()))


if __name__ == "__main__":
    main()
