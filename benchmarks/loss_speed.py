"""Forward plus backward of the RNN-T loss against torchaudio's, on the CPU and in one process.

PYTHONPATH=models .peers/torchaudio/bin/python benchmarks/loss_speed.py
"""

import statistics
import time

import torch
import torchaudio

from portavox_models.losses import rnnt_loss

B, T, U, V = 8, 200, 50, 1025
ROUNDS = 3
TARGET = 4


def timed(loss, logits, *rest):
    start = time.perf_counter()
    cost = loss(logits, *rest)
    [gradient] = torch.autograd.grad(cost, logits)
    return time.perf_counter() - start, cost, gradient


def main():
    torch.manual_seed(0)
    logits = torch.randn(B, T, U + 1, V, requires_grad=True)
    batch = logits, torch.randint(V - 1, (B, U)).int(), torch.full((B,), T).int(), torch.full((B,), U).int()
    ours, theirs = [], []
    for _ in range(ROUNDS):
        seconds, *result = timed(rnnt_loss, *batch)
        peer_seconds, *expected = timed(torchaudio.functional.rnnt_loss, *batch)
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-3)
        ours.append(seconds)
        theirs.append(peer_seconds)

    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print(
        f"torch {torch.__version__}, torchaudio {torchaudio.__version__}, {torch.get_num_threads()} threads"
    )
    print(f"portavox {ours:.2f} s, torchaudio {theirs:.2f} s: {theirs / ours:.1f} times as fast")
    raise SystemExit(theirs / ours < TARGET)


if __name__ == "__main__":
    main()
