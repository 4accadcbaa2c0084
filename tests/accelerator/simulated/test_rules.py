"""The simulator is only evidence if it catches what a GPU would."""

import pytest
import torch

from support.simulated_device import DEVICE, Graph, watch


@pytest.mark.parametrize(
    "mixed",
    [
        lambda x: x + torch.ones(4),
        lambda x: torch.cat([x, torch.ones(4)]),
        lambda x: x.index_select(0, torch.arange(2)),
        lambda x: torch.nn.functional.linear(x, torch.ones(4, 4)),
        lambda x: torch.ones(4)[x.long()],
    ],
)
def test_cpu_tensors_are_refused(mixed):
    with pytest.raises(RuntimeError, match="same device"):
        mixed(torch.ones(4, device=DEVICE))


@pytest.mark.parametrize(
    "wait", [lambda x: x.cpu(), lambda x: x.tolist(), lambda x: bool(x[0]), lambda x: x[x > 0], torch.nonzero]
)
def test_syncs_are_counted_and_cannot_be_captured(wait):
    x = torch.ones(4, device=DEVICE)
    with watch() as seen:
        wait(x)
    assert seen.syncs == 1
    with pytest.raises(torch.AcceleratorError), Graph().record():
        wait(x)
