"""Local processes to run clips on."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from ldt_ppl.runtime.cores import usable_cores


@contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    """Workers that share the cores, and end with this process, even a killed one."""
    threads = max(usable_cores() // workers, 1)
    with ProcessPoolExecutor(workers, initializer=_start, initargs=(threads,)) as pool:
        yield pool


def _start(threads: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import scipy.linalg  # noqa: F401  (only a BLAS that is loaded can be limited)

    threadpool_limits(threads)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
