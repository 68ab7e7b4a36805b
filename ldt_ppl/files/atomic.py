"""Write files so that readers see the old ones or the new ones, never a part."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ldt_ppl.errors import LDTError, OutputError

type Stage = Callable[[str], Path]  # from a file's name to the scratch path to write it to


def cannot_write(path: Path, error: OSError) -> OutputError:
    return OutputError(
        f"Cannot write {path}: {error.strerror or error}. "
        "Choose a folder that exists, is writable and has room."
    )


@contextmanager
def staging(folder: Path, stale: str | Iterable[str] = ()) -> Iterator[Stage]:
    """Yield a function that gives a scratch path for a name in `folder`. If the block succeeds and
    all of the files reach the disk, move them into place, in the order they were asked for.

    The files `stale`, which go with the old ones, are removed just before the first is replaced.
    """
    scratches: dict[Path, Path] = {}
    target = folder

    def stage(name: str) -> Path:
        nonlocal target
        target = folder / name
        scratch = folder / f".partial-{uuid.uuid4().hex[:12]}{target.suffix}"
        scratches.setdefault(target, scratch).touch()
        return scratches[target]

    try:
        yield stage
        for target in scratches:
            with scratches[target].open("rb+") as written:
                os.fsync(written.fileno())
        for name in [stale] if isinstance(stale, str) else stale:
            (folder / name).unlink(missing_ok=True)
        for target in scratches:
            scratches[target].replace(target)
    except OSError as error:
        # A writer that was handed a scratch path knows only that name, so it is replaced here.
        cause = error.__cause__ if isinstance(error, OutputError) else error
        if not isinstance(cause, OSError) or isinstance(cause, LDTError):
            raise
        raise cannot_write(target, cause) from cause
    finally:
        for scratch in scratches.values():
            with suppress(OSError):
                scratch.unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`; move it into place if the block succeeds."""
    with staging(Path(path).parent) as stage:
        yield stage(Path(path).name)
