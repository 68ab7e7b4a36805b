"""The memory and the cores that a container, a job queue or the user has left us."""

import os

import psutil
import pytest

from ldt_ppl.errors import TooLargeError
from ldt_ppl.runtime import cgroups
from ldt_ppl.runtime.cores import usable_cores
from ldt_ppl.runtime.memory import available_memory, require_memory

MB = 10**6


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A machine of 64 cores, with these control groups."""
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(48), raising=False)

    def build(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return build


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/", "memory.max": 50 * MB, "memory.current": 20 * MB},
        {
            "membership": "0::/job/step",
            "job/step/memory.max": "max",
            "job/memory.max": 50 * MB,
            "job/memory.current": 45 * MB,
            "job/memory.stat": f"anon 7\nactive_file {5 * MB}\ninactive_file {20 * MB}",
        },
        {
            "membership": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/",
            "memory/memory.limit_in_bytes": 50 * MB,
            "memory/memory.usage_in_bytes": 30 * MB,
            "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {10 * MB}",
        },
    ],
    ids=["container", "job queue, with cached files", "version 1"],
)
def test_a_memory_limit_is_seen(system, files):
    system(files)
    require_memory(30 * MB, "This", "Do less.")
    with pytest.raises(
        TooLargeError, match="This needs about 31 MB .* 30 MB is available. Do less"
    ):
        require_memory(31 * MB, "This", "Do less.")


def test_with_no_limit_the_machines_memory_counts(system):
    assert available_memory() == pytest.approx(psutil.virtual_memory().available, rel=0.5)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="no such limit here")
def test_a_limit_on_the_address_space_is_seen():
    process = psutil.Process()
    limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 100 * MB, limits[1]))
    try:
        assert 50 * MB < available_memory() < 110 * MB
    finally:
        process.rlimit(psutil.RLIMIT_AS, limits)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 48),
        ({"membership": "0::/a", "a/cpu.max": "max 100000"}, 48),
        ({"membership": "0::/a/b", "a/cpu.max": "250000 100000"}, 3),
        ({"membership": "2:cpu:/", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 10}, 48),
        (
            {
                "membership": "2:cpu,cpuacct:/docker/a",
                "cpu,cpuacct/cpu.cfs_quota_us": 50000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
            1,
        ),
    ],
)
def test_affinity_and_quota_bound_the_cores(system, files, cores):
    system(files)
    assert usable_cores() == cores
