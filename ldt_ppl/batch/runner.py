"""Do a job for each of many clips, into a folder for each, on any `concurrent.futures` executor."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    wait,
)
from pathlib import Path
from typing import Any

import pandas as pd

from ldt_ppl.batch import receipts
from ldt_ppl.batch.job import Job, Row, Source, as_source
from ldt_ppl.batch.summary import write_summary
from ldt_ppl.batch.workers import local_processes
from ldt_ppl.errors import InputError, LDTError
from ldt_ppl.files.atomic import staging
from ldt_ppl.files.outputs import check_folder, locked
from ldt_ppl.runtime.cores import usable_cores
from ldt_ppl.runtime.hooks import collecting


def run_batch(
    videos: Iterable[Any],
    job: Job,
    out: Path,
    executor: Executor | int | None,
    force: bool,
    on_row: Callable[[Row], None] = lambda row: None,
) -> pd.DataFrame:
    """Return a row for each clip. `executor` may be a number of local processes."""
    if isinstance(videos, str | os.PathLike):
        raise InputError("videos is one path. Pass a list of paths.")
    folders = _folders([as_source(video) for video in videos], out.absolute(), job)
    check_folder(out, [job.summary], force=True)
    settings = receipts.plain(job.settings())
    out.mkdir(parents=True, exist_ok=True)
    rows = {
        source: {"video": str(source[0]), "folder": str(folder), "status": "interrupted"}
        for source, folder in folders.items()
    }

    def settle(source: Source, outcome: Row) -> None:
        rows[source] |= outcome
        on_row(rows[source])

    calls = {}
    for source, folder in folders.items():
        try:
            asked = receipts.order(source, settings)
            if earlier := _skipped(folder, job, asked, force):
                settle(source, earlier)
            else:
                calls[source] = (source, folder, job, asked, force)
        except (LDTError, OSError) as error:
            settle(source, _failure(error))
    try:
        if isinstance(executor, Executor):
            _run(calls, executor, settle, local=0)
        elif calls:
            workers = min(len(calls), executor or usable_cores())
            with local_processes(workers) as pool:
                _run(calls, pool, settle, local=workers)
    finally:
        table = write_summary(list(rows.values()), job, out)
    return table


def _run(
    calls: dict[Source, tuple], pool: Executor, settle: Callable[[Source, Row], None], local: int
) -> None:
    """`local` processes get one clip each at a time, as they would start a queued one even after
    Ctrl-C. They receive the Ctrl-C too and save what they have, so we wait for them."""
    running: dict[Future, Source] = {}

    def collect(until: str) -> None:
        for future in wait(running, return_when=until).done:
            failed = future.exception()
            settle(running.pop(future), _failure(failed) if failed else future.result())

    try:
        for source, call in calls.items():
            if local and len(running) == local:
                collect(FIRST_COMPLETED)
            try:
                running[pool.submit(_work, *call)] = source
            except BrokenExecutor as error:
                settle(source, _failure(error))
        while running:
            collect(FIRST_COMPLETED)
    finally:
        if local:
            collect(ALL_COMPLETED)
        for future in running:
            future.cancel()


def _folders(sources: list[Source], out: Path, job: Job) -> dict[Source, Path]:
    """Named after the clips. Clips of one name are told apart by a digest of their paths."""
    if not sources:
        raise InputError("There are no videos. Pass at least one path.")
    uses = Counter(source[0].stem.casefold() for source in set(sources))
    uses.update([job.summary, ".", ".."])

    def name(source: Source) -> str:
        stem, paths = source[0].stem, b"\0".join(map(os.fsencode, source))
        return stem + f"-{receipts.digest(paths)}" * (uses[stem.casefold()] > 1)

    return {source: out / name(source) for source in sources}


def _skipped(folder: Path, job: Job, asked: receipts.Order, force: bool) -> Row | None:
    row = None if force else receipts.finished(folder, job, asked)
    return row and row | {"status": "skipped"}


def _work(source: Source, folder: Path, job: Job, asked: receipts.Order, force: bool) -> Row:
    """Another run may be at the same folder. We wait for it, and then look at what it left."""
    with locked(folder, wait=True):
        if earlier := _skipped(folder, job, asked, force):
            return earlier
        check_folder(folder, job.claimed, force=True)
        began = time.perf_counter()
        with staging(folder, stale=[job.receipt, *job.optional]) as stage:
            with collecting() as notes:
                row = {"status": "done"} | receipts.plain(job.run(source, stage))
            row |= {"seconds": round(time.perf_counter() - began, 1), "message": " ".join(notes)}
            receipts.write_receipt(stage(job.receipt), asked, row)  # the last to move in
    return row


def _failure(error: BaseException) -> Row:
    if isinstance(error, KeyboardInterrupt):
        return {"status": "interrupted", "message": ""}
    if isinstance(error, LDTError):
        return {"status": "failed", "message": str(error)}
    return {"status": "failed", "message": " ".join(f"{type(error).__name__}: {error}".split())}
