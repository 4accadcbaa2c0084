"""Tests when freed memory is returned to the system."""

from portavox_models.accelerator import memory

ALLOWED = memory.MAX_UNTRIMMED_GROWTH_BYTES


def sizes_at_trims(monkeypatch, first_size, later_sizes):
    """Return those of the process's sizes at which the heap is trimmed. A trim frees one byte."""
    resident, trims = [first_size], []

    def trim():
        trims.append(resident[-1])
        resident.append(resident[-1] - 1)

    monkeypatch.setattr(memory, "in_use", lambda _: resident[-1])
    monkeypatch.setattr(memory, "trim_heap", trim)
    trimmer = memory.HeapTrimmer()
    for size in later_sizes:
        resident.append(size)
        trimmer.trim_if_grown()
    return trims


def test_the_heap_is_trimmed_only_once_it_has_grown_since_the_last_trim(monkeypatch):
    sizes = ALLOWED, ALLOWED + 1, 2 * ALLOWED, 2 * ALLOWED + 1
    assert sizes_at_trims(monkeypatch, 0, sizes) == [ALLOWED + 1, 2 * ALLOWED + 1]


def test_trimming_goes_on_after_another_model_is_unloaded(monkeypatch):
    assert sizes_at_trims(monkeypatch, 100 * ALLOWED, [ALLOWED, 3 * ALLOWED]) == [3 * ALLOWED]
