"""The one way in which kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable], Any]:
    """`numba.njit` without the GIL. The result is cached if there is any folder to write to; if
    not, each process compiles it again."""

    def decorate(function: Callable) -> Any:
        compiled: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError, AttributeError):  # no folder, or NUMBA_DISABLE_JIT
            compiled.enable_caching()
        return compiled

    return decorate
