"""Tests that the simulated GPU catches the mistakes that a real one would."""

import pytest
import torch

from support.simulated_device import DEVICE, Graph, Pool, Stream, watch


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


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_an_upload_blocks_unless_pinned_and_asked_not_to(pinned, non_blocking):
    with watch() as seen:
        torch.empty(4, pin_memory=pinned).to(DEVICE, non_blocking=non_blocking)
    assert (seen.uploads, seen.blocking_copies) == (1, not (pinned and non_blocking))


def test_copies_hold_garbage_until_they_are_waited_for():
    with (side := Stream()).use():
        sent = torch.empty(1, pin_memory=True).fill_(3).to(DEVICE, non_blocking=True)
    assert sent.isnan().item()
    Stream.current().wait_event(side.record_event())
    fetched = sent.to("cpu", non_blocking=True)
    assert fetched.isnan().item()
    Stream.current().record_event().synchronize()
    assert fetched.item() == 3


def test_a_graph_runs_only_when_replayed_and_with_the_python_values_that_it_saw():
    total, step = torch.zeros(1, device=DEVICE), 2
    with (graph := Graph()).record():
        total += step
    step = 5
    assert total.item() == 0
    graph.replay()
    graph.replay()
    assert total.item() == 4


def test_a_replay_overwrites_its_pool_and_dies_on_freed_memory():
    x, pool, first, second = torch.ones(1, device=DEVICE), Pool(), Graph(), Graph()
    with first.record(pool):
        doubled = x * 2
    with second.record(pool):
        x * 3
    first.replay()
    assert doubled.item() == 2
    second.replay()
    assert doubled.isnan().item()
    del x
    with pytest.raises(torch.AcceleratorError, match="illegal memory access"):
        first.replay()
