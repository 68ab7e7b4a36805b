"""A folder of results: is it free, and keeping it so."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import AcquireReturnProxy, BaseFileLock, FileLock, Timeout

from ldt_ppl.errors import OutputError
from ldt_ppl.files.atomic import cannot_write

RESULT_FILES = ("fit.nc", "labels.npy", "labels.png", "overlay.png", "layers.csv", "traces.csv")
FULL_SIZE_FILES = ("labels-full.png", "overlay.mp4")
LOCK = ".ldt-ppl.lock"


def _missing(folder: Path) -> list[Path]:
    """`folder` and those above it, as far as they don't exist."""
    folder = folder.absolute()
    return list(takewhile(lambda path: not os.path.lexists(path), (folder, *folder.parents)))


def check_folder(folder: Path, names: Collection[str], force: bool) -> None:
    """Raise unless the named files can be written there. Nothing is created."""
    try:
        missing = _missing(folder)
        tempfile.TemporaryFile(dir=missing[-1].parent if missing else folder).close()
        taken = [folder / name for name in names if (folder / name).exists()]
    except OSError as error:
        raise OutputError(
            f"Cannot write into {folder}: {error.strerror}. Choose a folder that is writable."
        ) from error
    if blocked := [path for path in taken if path.is_dir()]:
        raise OutputError(f"{blocked[0]} is a folder. Move it, or write somewhere else.")
    if taken and not force:
        raise OutputError(f"{taken[0]} exists. Write somewhere else, or overwrite with --force.")


@contextmanager
def locked(folder: Path, *, wait: bool, name: str = LOCK) -> Iterator[None]:
    """Keep other runs out of `folder`. The system frees the lock if we are killed.

    The folder is made if need be, and removed again if it stays empty.
    """
    made = _missing(folder)
    with ExitStack() as undo:
        for path in reversed(made):
            undo.callback(_remove, path.rmdir)
        try:
            undo.enter_context(_acquire(FileLock(folder / name, blocking=wait)))
        except Timeout as error:
            raise OutputError(
                f"Another run is writing into {folder}. Wait for it, or write somewhere else."
            ) from error
        except OSError as error:
            raise cannot_write(folder, error) from error
        undo.callback(_remove, (folder / name).unlink)  # while held, so no two can hold it
        yield


def _acquire(lock: BaseFileLock) -> AcquireReturnProxy:
    """Each try makes the folder, which a run that we waited for removes if it fails."""
    for _ in range(100):
        with suppress(FileNotFoundError):
            return lock.acquire()
    return lock.acquire()


def _remove(how: Callable[[], None]) -> None:
    with suppress(OSError):
        how()


@contextmanager
def claiming(folder: Path, names: Collection[str], force: bool) -> Iterator[None]:
    """Raise unless the named files can be written there, and keep it so while the block runs."""
    check_folder(folder, (), force)
    with locked(folder, wait=False):
        check_folder(folder, names, force)
        yield
