"""Refuse a job before it allocates more memory than there is."""

import psutil

from ldt_ppl.errors import TooLargeError


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise unless `n_bytes` fit in the memory that is available right now."""
    available = psutil.virtual_memory().available
    if n_bytes > available:
        raise TooLargeError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is available. {remedy}"
        )
