"""Everything that the package changes outside itself, and the one way in which it warns."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = (str(Path(__file__).parents[1] / "_")[:-1],)  # with its separator
_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_release: ContextVar[Callable[[], None] | None] = ContextVar("release", default=None)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's own line or, under `collecting`, keep the message."""
    if (notes := _notes.get()) is None:
        warnings.warn(message, category, stacklevel=2, skip_file_prefixes=_PACKAGE)
    else:
        notes.append(message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Gather this thread's warnings. `warnings.catch_warnings` would mix those of all threads."""
    notes: list[str] = []
    with _setting(_notes, notes):
        yield notes


@contextmanager
def _setting[V](variable: ContextVar[V], value: V) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def join_pymc(steps: Iterable[type]) -> None:
    """Let `pm.sample` pick our steps, and take a DataArray such as `fit.labels` in `initvals`.

    The steps claim only our own variables. PyTensor has no public way to teach it a type: this is
    how PyMC itself adds those of pandas.
    """
    import pytensor.tensor as pt
    import xarray as xr
    from pymc.step_methods import STEP_METHODS

    STEP_METHODS.extend(step for step in steps if step not in STEP_METHODS)
    if xr.DataArray not in pt._as_tensor_variable.registry:
        pt._as_tensor_variable.register(
            xr.DataArray, lambda x, *args, **more: pt.as_tensor_variable(x.values, *args, **more)
        )


def before_compiling(name: str, rewriter: object, numba_only: bool = False) -> None:
    """Let `rewriter`, which touches only our own variables, see each graph that is compiled."""
    from pytensor.compile import optdb

    if name not in optdb:
        tags = ["numba"] if numba_only else ["fast_run", "fast_compile"]
        optdb.register(name, rewriter, *tags, position=0.06 if numba_only else 0.05)


def allow_object_mode(name: str) -> None:
    """A draw of our variable is one call into the kernels: object mode isn't worth a warning."""
    message = f"Numba will use object mode to run {name}"
    warnings.filterwarnings("ignore", message, UserWarning, "pytensor")


def in_float64() -> AbstractContextManager:
    """While a graph is declared. Under floatX=float32, PyMC would round its data."""
    from pytensor import config

    return nullcontext() if config.floatX == "float64" else config.change_flags(floatX="float64")


@contextmanager
def holding_interrupts() -> Iterator[Callable[[], None]]:
    """Delay Ctrl-C until the yielded function is called, or the outermost block ends.

    A second Ctrl-C before then takes effect at once.

    Raised while Numba hands a result back to Python, KeyboardInterrupt turns into a SystemError,
    or crashes the interpreter, and a kernel's return is just where a pending signal is handled.
    """
    outer, elsewhere = _release.get(), threading.current_thread() is not threading.main_thread()
    if outer or elsewhere or not callable(previous := signal.getsignal(signal.SIGINT)):
        yield outer or (lambda: None)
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
        with _setting(_release, release):
            yield release
    finally:
        signal.signal(signal.SIGINT, previous)
    release()
