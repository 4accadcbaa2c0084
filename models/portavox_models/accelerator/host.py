"""Reads this process's CPU and memory limits from cgroups, because a container sees the whole machine."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch

ROOT = Path("/")


def limit_threads() -> int:
    """Limit PyTorch's threads to the CPU quota, so that they are not throttled. Return their number."""
    quota = cpu_quota()
    if quota and not _has_chosen_threads() and quota < torch.get_num_threads():
        torch.set_num_threads(max(1, int(quota)))
    return torch.get_num_threads()


def share_threads(processes: int) -> None:
    """Divide the threads among a node's processes, because threads that spin on one core stall each other."""
    if not _has_chosen_threads():
        torch.set_num_threads(max(1, limit_threads() // processes))


def _has_chosen_threads() -> bool:
    return bool(os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"))


def cpu_quota() -> float | None:
    """Return the CPU quota in cores, or None if there is no limit."""
    limits = [
        _numbers(group / "cpu.max")
        or _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for group in _control_groups("cpu")
    ]
    return min((limit[0] / limit[1] for limit in limits if len(limit) == 2), default=None)


def memory_bytes() -> int:
    """Return the machine's memory, or the container's limit if that is lower."""
    limits = [
        limit
        for group in _control_groups("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        for limit in _numbers(group / name)
    ]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def read(path: Path) -> str:
    """Return the text of a file in /proc or /sys, or "" on a system that lacks or hides it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _numbers(path: Path) -> list[int]:
    """Return the numbers in a file, without "max" and "-1", which mean no limit."""
    return [int(word) for word in read(path).split() if word.isdigit()]


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, in v2 and v1. The limit of each one applies."""
    for line in read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))
