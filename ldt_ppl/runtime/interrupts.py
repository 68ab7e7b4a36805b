"""Hold Ctrl-C back until it is safe.

Raised while Numba hands a result back to Python, KeyboardInterrupt turns into a SystemError, or
crashes the interpreter. A kernel's return is just where a pending signal is handled.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def holding_interrupts() -> Iterator[Callable[[], None]]:
    """Ctrl-C takes effect when the yielded function is called, or when the block ends. A second
    one before then takes effect at once."""
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    held = False

    def release() -> None:
        nonlocal held
        if held:
            held = False
            previous(signal.SIGINT, None)

    def hold(*_: object) -> None:
        nonlocal held
        release()
        held = True

    signal.signal(signal.SIGINT, hold)
    try:
        yield release
    finally:
        signal.signal(signal.SIGINT, previous)
    release()
