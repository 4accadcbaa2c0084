"""Threads and memory under a container's limits."""

import pytest
import torch

from portavox_models.accelerator import host

V2 = {"proc/self/cgroup": "0::/"}
V1 = {"proc/self/cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:cpuset:/"}


def v1_quota(quota):
    return {**V1, "sys/fs/cgroup/cpu/cpu.cfs_quota_us": quota, "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000}


@pytest.fixture
def sixteen_cores(monkeypatch):
    threads = [16]
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("present", "threads"),
    [
        ({}, 16),
        ({**V2, "sys/fs/cgroup/cpu.max": "max 100000"}, 16),
        ({**V2, "sys/fs/cgroup/cpu.max": "400000 100000"}, 4),
        ({**V2, "sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({**V2, "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({**V2, "sys/fs/cgroup/cpu.max": "6400000 100000"}, 16),
        (
            {
                "proc/self/cgroup": "0::/pod/container",
                "sys/fs/cgroup/pod/cpu.max": "300000 100000",
                "sys/fs/cgroup/pod/container/cpu.max": "800000 100000",
            },
            3,
        ),
        (v1_quota(200000), 2),
        (v1_quota(-1), 16),
    ],
)
def test_threads_follow_the_quota(sixteen_cores, files, present, threads):
    files(present)
    assert host.limit_threads() == threads


def test_omp_num_threads_wins(sixteen_cores, files, monkeypatch):
    files(v1_quota(200000))
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    assert host.limit_threads() == 16


@pytest.mark.parametrize(
    "present",
    [
        {**V2, "sys/fs/cgroup/memory.max": 1 << 20},
        {**V1, "sys/fs/cgroup/memory/memory.limit_in_bytes": 1 << 20},
    ],
)
def test_memory_is_the_containers(files, present):
    files(present)
    assert host.memory_bytes() == 1 << 20


@pytest.mark.parametrize(("processes", "chosen", "threads"), [(2, "", 4), (16, "", 1), (2, "16", 16)])
def test_the_processes_of_a_node_share_the_quota(
    sixteen_cores, files, monkeypatch, processes, chosen, threads
):
    files({**V2, "sys/fs/cgroup/cpu.max": "800000 100000"})
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    host.share_threads(processes)
    assert host.limit_threads() == threads
