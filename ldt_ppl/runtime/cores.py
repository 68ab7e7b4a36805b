"""How many cores this process may use."""

import math
import os

import psutil

from ldt_ppl.runtime import cgroups


def usable_cores() -> int:
    """The machine's cores, or fewer under a CPU affinity or a container's quota."""
    counts = [os.cpu_count() or 1]
    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has none
        counts.append(len(psutil.Process().cpu_affinity()))
    for folder in cgroups.groups("cpu"):
        match cgroups.numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)
