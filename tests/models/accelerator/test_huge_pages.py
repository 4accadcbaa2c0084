"""Tests the allocator of packed weights."""

import mmap

import pytest
import torch

from portavox_models.accelerator import huge_pages

pytestmark = pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="this system has no huge pages")


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(huge_pages, "_slabs", huge_pages._Slabs())
    monkeypatch.setattr(huge_pages, "SLAB_BYTES", 4 << 20)


def test_tensors_are_aligned_and_do_not_overlap_within_a_slab_or_across_slabs():
    counts = [100_001, 300_003, 700_000, 2_000_000, 70_000]
    tensors = [huge_pages.empty((count,), torch.int32).fill_(count) for count in counts]
    assert [tensor.unique().tolist() for tensor in tensors] == [[count] for count in counts]
    assert tensors[0].data_ptr() % huge_pages.HUGE_PAGE_BYTES == 0
    assert all(tensor.data_ptr() % huge_pages.CACHE_LINE_BYTES == 0 for tensor in tensors)


def test_a_slab_is_freed_with_its_last_tensor():
    first, second = (huge_pages.empty((100_000,), torch.int32) for _ in range(2))
    del first
    assert huge_pages._slabs._latest() is not None
    del second
    assert huge_pages._slabs._latest() is None


def test_a_slab_that_cannot_be_mapped_counts_as_running_out_of_memory():
    with pytest.raises(MemoryError):
        huge_pages.empty((1 << 60,), torch.uint8)


def test_a_system_that_refuses_huge_pages_gives_ordinary_ones(monkeypatch):
    monkeypatch.setattr(mmap, "MADV_HUGEPAGE", -1)  # unknown advice, as to a Linux built without them
    assert huge_pages.empty((100_000,), torch.int32).fill_(1).sum() == 100_000
