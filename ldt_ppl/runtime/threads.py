"""Run tasks, or fixed blocks of pixels, on as many threads as BLAS is allowed.

The blocks never depend on the number of threads and their results come back in order, so the
answer does not either. No thread outlives a call, which keeps forked chains safe.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache

import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that it is controlled too)
from threadpoolctl import ThreadpoolController

from ldt_ppl.runtime.cores import usable_cores

BLOCKS_PER_THREAD = 4  # with less work than this, starting a thread costs more than it saves
_budget: ContextVar[int] = ContextVar("threads", default=0)
_cores = cache(usable_cores)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number that it had: ours to spend. BLAS knows nothing
    of a container's quota, so that caps it."""
    if threads := _budget.get():
        yield threads
        return
    counts = [library.num_threads for library in _blas().lib_controllers] or [1]
    token = _budget.set(threads := min(*counts, _cores()))
    try:
        with _blas().limit(limits=1) if max(counts) > 1 else nullcontext():
            yield threads
    finally:
        _budget.reset(token)


def map_tasks[T, R](function: Callable[[T], R], tasks: Sequence[T], each: int = 1) -> Iterator[R]:
    """`map`, with the tasks side by side if every thread gets at least `each` of them. They share
    out the budget, so a task may use blocks or tasks of its own."""
    if not len(tasks):
        return
    with serial_blas() as budget:
        threads = min(budget, len(tasks) // each)
        if threads < 2:
            yield from map(function, tasks)
            return
        context = copy_context()
        context.run(_budget.set, budget // threads)
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(lambda task: context.copy().run(function, task), tasks)


def map_blocks[R](function: Callable[[slice], R], total: int, size: int = 1024) -> Iterator[R]:
    """Apply `function` to consecutive slices of `range(total)`; yield the results in order."""
    blocks = [slice(start, min(start + size, total)) for start in range(0, total, size)]
    return map_tasks(function, blocks, BLOCKS_PER_THREAD)


def for_blocks(function: Callable[[slice], None], total: int, size: int = 1024) -> None:
    """Like `map_blocks`, for a function that writes its own slice of an output."""
    for _ in map_blocks(function, total, size):
        pass
