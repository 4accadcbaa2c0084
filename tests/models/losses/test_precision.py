"""Half-precision logits."""

import functools
import importlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from portavox_models.losses import multiblank_loss, precision, rnnt_loss, tdt_loss
from support.lattices import rnnt_cost_in_fp64

halves = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
losses = pytest.mark.parametrize(
    "loss",
    [
        rnnt_loss,
        functools.partial(tdt_loss, durations=[0, 1, 2]),
        functools.partial(multiblank_loss, durations=[2, 4]),
    ],
    ids=["rnnt", "tdt", "multiblank"],
)


def batch(frames, labels, outputs, dtype):
    generator = torch.Generator().manual_seed(0)
    logits = (2 * torch.randn(1, frames, labels + 1, outputs, generator=generator)).to(dtype).requires_grad_()
    targets = torch.randint(outputs - 4, (1, labels), generator=generator)
    return logits, targets, torch.tensor([frames]), torch.tensor([labels])


@halves
def test_a_large_lattice_stays_close_to_fp64(dtype):
    logits, targets, *lengths = batch(1000, 300, 12, dtype)
    cost = rnnt_loss(logits, targets, *lengths, check=True)
    cost.backward()
    exact = logits.detach().double().requires_grad_()
    expected = rnnt_cost_in_fp64(exact[0], targets[0].tolist(), -1)
    expected.backward()
    assert cost.item() == pytest.approx(expected.item(), rel=1e-4)
    assert (logits.grad - exact.grad).norm() < 0.01 * exact.grad.norm()


@halves
@losses
@pytest.mark.parametrize("autocast", [False, True])
def test_only_the_gradient_is_rounded(loss, dtype, autocast):
    logits, *rest = batch(12, 4, 9, dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        cost = loss(logits, *rest)
        cost.backward()
    full = logits.detach().float().requires_grad_()
    expected = loss(full, *rest)
    expected.backward()
    torch.testing.assert_close(cost, expected)
    torch.testing.assert_close(logits.grad, full.grad.to(dtype))


def test_a_loss_scale_rescues_small_fp16_gradients():
    logits, *rest = batch(12, 4, 9, torch.float16)
    plain, scaled = (torch.autograd.grad(rnnt_loss(logits, *rest) * scale, logits)[0] for scale in (1, 2**14))
    assert scaled.isfinite().all()
    assert scaled.count_nonzero() > plain.count_nonzero()


class Allocations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.largest = {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.largest[tensor.dtype] = max(self.largest.get(tensor.dtype, 0), tensor.numel())
        return result


@losses
def test_the_logits_are_never_whole_in_fp32_and_nothing_is_fp64(loss):
    logits, *rest = batch(40, 8, 256, torch.bfloat16)
    with Allocations() as seen:
        loss(logits, *rest, check=True).backward()
    assert seen.largest[torch.bfloat16] == logits.numel()
    assert seen.largest[torch.float32] <= logits.numel() / 4
    assert torch.float64 not in seen.largest


@pytest.fixture
def break_log_softmax(monkeypatch):
    working = torch.log_softmax

    def break_it(error, dtypes):
        def broken(logits, *args, **kwargs):
            if logits.dtype in dtypes:
                raise error
            return working(logits, *args, **kwargs)

        monkeypatch.setattr(torch, "log_softmax", broken)

    yield break_it
    importlib.reload(precision)  # a process remembers which kernels it lacks


def test_a_missing_half_kernel_is_upcast_with_one_warning(break_log_softmax):
    inputs = batch(12, 4, 9, torch.bfloat16)
    expected = rnnt_loss(*inputs)
    break_log_softmax(RuntimeError("not implemented for 'BFloat16'"), [torch.bfloat16])
    with pytest.warns(RuntimeWarning, match="log_softmax.*not implemented for 'BFloat16'") as warnings:
        costs = [rnnt_loss(*inputs) for _ in range(2)]
    assert len(warnings) == 1
    torch.testing.assert_close(costs, [expected, expected])


@pytest.mark.parametrize(
    ("error", "dtypes"),
    [
        (torch.OutOfMemoryError("out of memory"), [torch.bfloat16]),
        (RuntimeError("device lost"), [torch.bfloat16, torch.float32]),
    ],
)
def test_other_failures_are_not_blamed_on_precision(break_log_softmax, error, dtypes):
    break_log_softmax(error, dtypes)
    with pytest.raises(type(error), match=str(error)):
        rnnt_loss(*batch(12, 4, 9, torch.bfloat16))
    break_log_softmax(RuntimeError("no kernel"), [torch.bfloat16])
    with pytest.warns(RuntimeWarning, match="no kernel"):  # so half precision was tried again
        rnnt_loss(*batch(12, 4, 9, torch.bfloat16))
