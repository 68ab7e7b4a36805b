"""`segment_many`: one folder of results for each clip, on any `concurrent.futures` executor."""

import hashlib
import json
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ldt_ppl.api.clips import FRAMES, MAX_SIDE, Recipe
from ldt_ppl.errors import ConvergenceWarning, InputError, LDTError, OutputError, VideoWarning
from ldt_ppl.files.atomic import replacing
from ldt_ppl.files.outputs import RESULT_FILES, check_folder, write_results

type Row = dict[str, Any]

RECEIPT = "clip.json"  # moved into a clip's folder last, so it marks the clip as finished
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
    executor: Executor | None,
    force: bool,
    on_row: Callable[[Row], None],
) -> pd.DataFrame:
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
            job = _fingerprint(video, recipe)
            if (earlier := None if force else _finished(folder, job)) is not None:
                settle(video, earlier | {"status": "skipped"})
            else:
                jobs[video] = job
        except LDTError as error:
            settle(video, _failure(error))
    workers = max(min(len(jobs), os.cpu_count() or 1), 1)
    with nullcontext(executor) if executor else local_processes(workers) as pool:
        futures = {pool.submit(_segment, v, folders[v], recipe, job): v for v, job in jobs.items()}
        try:
            for future in as_completed(futures):
                failed = future.exception()
                settle(futures[future], _failure(failed) if failed else future.result())
        finally:
            for future in futures:
                future.cancel()
            table = _write_summary(list(rows.values()), out)
    return table


def _folders(videos: list[Path], out: Path) -> dict[Path, Path]:
    """Named after the clips. Clips of one name are told apart by a digest of their paths."""
    if not videos:
        raise InputError("There are no videos. Pass at least one path.")
    uses = Counter(video.stem.casefold() for video in set(videos)) + Counter([SUMMARY, ".", ".."])
    return {
        video: out
        / (video.stem + f"-{_digest(os.fsencode(video))}" * (uses[video.stem.casefold()] > 1))
        for video in videos
    }


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _fingerprint(video: Path, recipe: Recipe) -> dict[str, Any]:
    """What was asked of which file, in the form in which it comes back from JSON."""

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return [value.name, value.stat().st_size if value.is_file() else None]
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        return _digest(np.asarray(value).tobytes()) if np.ndim(value) else str(value)

    return json.loads(json.dumps({"video": video, "recipe": recipe}, default=plain))


def _finished(folder: Path, job: dict[str, Any]) -> Row | None:
    """The row of an earlier run of this job, if that finished. Other results are left alone."""
    try:
        receipt = json.loads((folder / RECEIPT).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        check_folder(folder, RESULT_FILES, force=False)
        return None
    if receipt["job"] != job:
        raise OutputError(
            f"{folder} holds results for another file or other options. "
            "Write somewhere else, or overwrite with --force."
        )
    whole = receipt["row"]["status"] == "done" and all((folder / n).exists() for n in RESULT_FILES)
    return receipt["row"] if whole else None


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
    write_results(result, folder, {RECEIPT: json.dumps({"job": job, "row": row}, indent=1)})
    return row


def _failure(error: BaseException) -> Row:
    cause = "" if isinstance(error, LDTError) else f"{type(error).__name__}: "
    return {"status": "failed", "message": " ".join(f"{cause}{error}".split())}


def _write_summary(rows: list[Row], out: Path) -> pd.DataFrame:
    """Paths are absolute, so no file name can start a cell and pass for a formula."""
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COUNTS, "Int64"))
    out.mkdir(parents=True, exist_ok=True)
    with replacing(out / SUMMARY) as scratch:
        table.to_csv(scratch, index=False, errors="surrogateescape")
    return table
