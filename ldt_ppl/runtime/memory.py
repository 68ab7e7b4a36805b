"""Refuse a job before it allocates more memory than there is."""

from collections.abc import Iterator

import psutil

from ldt_ppl.errors import TooLargeError
from ldt_ppl.runtime import cgroups


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise unless `n_bytes` fit in the memory that is available right now."""
    available = available_memory()
    if n_bytes > available:
        raise TooLargeError(
            f"{job} needs about {_amount(n_bytes)} of memory, "
            f"but {_amount(available)} is available. {remedy}"
        )


def available_memory() -> int:
    """Bytes, under the tightest of the machine's, a container's and the process's own limits."""
    return max(min([psutil.virtual_memory().available, *_address_space(), *_in_cgroups()]), 0)


def _address_space() -> Iterator[int]:
    """What `ulimit -v` leaves."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms


def _in_cgroups() -> Iterator[int]:
    """What each group's limit leaves. Cached files count as used, but give way when asked."""
    for folder in cgroups.groups("memory"):
        if limits := cgroups.numbers(folder, "memory.max", "memory.limit_in_bytes"):
            used = sum(cgroups.numbers(folder, "memory.current", "memory.usage_in_bytes"))
            table = cgroups.words(folder / "memory.stat")
            stat = dict(zip(table[::2], table[1::2], strict=False))
            for name in ("active_file", "inactive_file"):
                used -= int(stat.get(f"total_{name}", stat.get(name, 0)))
            yield limits[0] - max(used, 0)


def _amount(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"
