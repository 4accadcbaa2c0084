"""Tests when freed memory is returned to the system."""

from portavox_models.accelerator import memory


def test_the_heap_is_trimmed_only_once_it_has_grown_since_the_last_trim(monkeypatch):
    allowed, resident, trims = memory.MAX_UNTRIMMED_GROWTH_BYTES, [0], []

    def trim():
        trims.append(resident[-1])
        resident.append(resident[-1] - 1)

    monkeypatch.setattr(memory, "in_use", lambda _: resident[-1])
    monkeypatch.setattr(memory, "trim_heap", trim)
    trimmer = memory.HeapTrimmer()
    for size in allowed, allowed + 1, 2 * allowed, 2 * allowed + 1:
        resident.append(size)
        trimmer.trim_if_grown()
    assert trims == [allowed + 1, 2 * allowed + 1]
