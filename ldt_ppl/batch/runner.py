"""`segment_many`: one folder of results for each clip, on any `concurrent.futures` executor."""

import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from ldt_ppl.batch.receipts import Row, digest, fingerprint, finished, receipt_file
from ldt_ppl.batch.recipe import FRAMES, MAX_SIDE, Recipe
from ldt_ppl.checks import check_executor
from ldt_ppl.errors import ConvergenceWarning, InputError, LDTError, VideoWarning
from ldt_ppl.files.atomic import replacing
from ldt_ppl.files.outputs import check_folder, write_results

SUMMARY = "summary.csv"
_COUNTS = ["frames", "rows", "cols", "layers", "iterations"]
_COLUMNS = ["video", "folder", "status", *_COUNTS, "converged", "seconds", "message"]


def segment_many(
    videos: Iterable[str | os.PathLike[str]],
    n_layers: int | str,
    out: str | os.PathLike[str],
    *,
    executor: Executor | None = None,
    force: bool = False,
    frames: slice | None = FRAMES,
    max_side: int | None = MAX_SIDE,
    color: bool = False,
    mask: str | os.PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Segment each video file into a folder of its own under `out`, as `ldt-ppl segment` does.

    Returns the table that it writes to `summary.csv`. A clip's `status` is "done", "skipped"
    (finished earlier, with the same file and options), "failed" or "interrupted".

    Args:
        executor: by default, a local process for each core. For Dask, `client.get_executor()`;
            its workers must see the same paths.
        force: fit every clip again, and overwrite its results.
        frames, max_side, color: as in `read_video`, but bounded by default.
        mask: an image file, white where a region is left out.
        options: other keywords of `fit`. Every clip gets the same `random_seed`.
    """
    if isinstance(videos, str | os.PathLike):
        raise InputError("videos is one path. Pass a list of paths.")
    check_executor(executor)
    recipe = Recipe(
        n_layers, frames, max_side, color, Path(mask).absolute() if mask else None, options
    )
    return run_batch(videos, recipe, Path(out), executor, force, lambda row: None)


@contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    """Workers that share the cores between them."""
    threads = max((os.cpu_count() or 1) // workers, 1)
    with ProcessPoolExecutor(workers, initializer=_limit_threads, initargs=(threads,)) as pool:
        yield pool


def _limit_threads(threads: int) -> None:
    import scipy.linalg  # noqa: F401  (only a BLAS that is loaded can be limited)

    threadpool_limits(threads)


def run_batch(
    videos: Iterable[str | os.PathLike[str]],
    recipe: Recipe,
    out: Path,
    executor: Executor | int | None,
    force: bool,
    on_row: Callable[[Row], None],
) -> pd.DataFrame:
    """`executor` may be a number of local processes."""
    folders = _folders([Path(os.path.abspath(video)) for video in videos], out.absolute())
    check_folder(out, [SUMMARY], force=True)
    rows = {
        video: {"video": str(video), "folder": str(folder), "status": "interrupted"}
        for video, folder in folders.items()
    }

    def settle(video: Path, outcome: Row) -> None:
        rows[video] |= outcome
        on_row(rows[video])

    jobs = {}
    for video, folder in folders.items():
        try:
            job = fingerprint(video, recipe)
            if (earlier := None if force else finished(folder, job)) is not None:
                settle(video, earlier | {"status": "skipped"})
            else:
                jobs[video] = job
        except (LDTError, OSError) as error:
            settle(video, _failure(error))
    calls = {video: (video, folders[video], recipe, job) for video, job in jobs.items()}
    try:
        if isinstance(executor, Executor):
            _run(calls, executor, settle, local=0)
        else:
            workers = max(min(len(jobs), executor or os.cpu_count() or 1), 1)
            with local_processes(workers) as pool:
                _run(calls, pool, settle, local=workers)
    finally:
        table = _write_summary(list(rows.values()), out)
    return table


def _run(
    calls: dict[Path, tuple], pool: Executor, settle: Callable[[Path, Row], None], local: int
) -> None:
    """`local` processes get one clip each at a time, as they would start a queued one even after
    Ctrl-C. They receive the Ctrl-C too and save what they have, so we wait for them."""
    running: dict[Future, Path] = {}

    def collect(until: str) -> None:
        for future in wait(running, return_when=until).done:
            failed = future.exception()
            settle(running.pop(future), _failure(failed) if failed else future.result())

    try:
        for video, call in calls.items():
            if local and len(running) == local:
                collect(FIRST_COMPLETED)
            try:
                running[pool.submit(_segment, *call)] = video
            except BrokenExecutor as error:
                settle(video, _failure(error))
        while running:
            collect(FIRST_COMPLETED)
    finally:
        if local:
            collect(ALL_COMPLETED)
        for future in running:
            future.cancel()


def _folders(videos: list[Path], out: Path) -> dict[Path, Path]:
    """Named after the clips. Clips of one name are told apart by a digest of their paths."""
    if not videos:
        raise InputError("There are no videos. Pass at least one path.")
    uses = Counter(video.stem.casefold() for video in set(videos)) + Counter([SUMMARY, ".", ".."])
    return {
        video: out
        / (video.stem + f"-{digest(os.fsencode(video))}" * (uses[video.stem.casefold()] > 1))
        for video in videos
    }


def _segment(video: Path, folder: Path, recipe: Recipe, job: dict[str, Any]) -> Row:
    began = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = recipe.fit(*recipe.read(video), progressbar=False)
    notes = [str(w.message) for w in caught if w.category in (VideoWarning, ConvergenceWarning)]
    counts = [*result.video.shape[:3], result.n_layers, result.history.sizes["iteration"]]
    row = dict(zip(_COUNTS, counts, strict=True)) | {
        "status": "interrupted" if result.history.attrs["stop"] == "interrupted" else "done",
        "converged": result.converged,
        "seconds": round(time.perf_counter() - began, 1),
        "message": " ".join(notes),
    }
    write_results(result, folder, receipt_file(job, row))
    return row


def _failure(error: BaseException) -> Row:
    if isinstance(error, KeyboardInterrupt):
        return {"status": "interrupted", "message": ""}
    cause = "" if isinstance(error, LDTError) else f"{type(error).__name__}: "
    return {"status": "failed", "message": " ".join(f"{cause}{error}".split())}


def _write_summary(rows: list[Row], out: Path) -> pd.DataFrame:
    """Paths are absolute, so no file name can start a cell and pass for a formula."""
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COUNTS, "Int64"))
    out.mkdir(parents=True, exist_ok=True)
    with replacing(out / SUMMARY) as scratch:
        table.to_csv(scratch, index=False, errors="surrogateescape")
    return table
