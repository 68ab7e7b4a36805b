"""Where a command's work runs, and how it reports on many videos."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ldt_ppl.cli.arguments import Add, sources, whole
from ldt_ppl.cli.console import say
from ldt_ppl.errors import InputError

if TYPE_CHECKING:
    from ldt_ppl.batch.job import Job, Row


def add_workers(add: Add) -> None:
    add("--workers", type=whole(1), metavar="N", help="local processes (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")


def check_workers(args: Namespace) -> None:
    if args.scheduler and args.workers:
        raise InputError("--workers starts local processes, which --scheduler replaces. Give one.")


@contextmanager
def executor(args: Namespace) -> Iterator[Executor | None]:
    """What `--workers` or `--scheduler` asks for, for the work on one video."""
    from ldt_ppl.batch.workers import local_processes

    with local_processes(args.workers) if args.workers else _cluster(args.scheduler) as pool:
        yield pool


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if not address:
        yield None
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10)
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'ldt-ppl[dask]'.") from error
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Check its address, tcp://HOST:PORT."
        ) from error
    with client:
        yield client.get_executor(pure=False)


def run_many(args: Namespace, job: "Job", detail: str) -> int:
    """Do the job for each video, with a line for each. `detail` is formatted with its columns."""
    from ldt_ppl.batch.runner import run_batch
    from ldt_ppl.batch.summary import FINISHED

    def show(row: "Row") -> None:
        found = f" ({detail.format(**row)})" if "seconds" in row else ""
        line = f"{row['status']}: {row['video']}{found} {row['message']}"
        say(line.rstrip(), file=sys.stderr if row["status"] == "failed" else sys.stdout)

    with _cluster(args.scheduler) as pool:
        table = run_batch(sources(args), job, args.out, pool or args.workers, args.force, show)
    finished = table["status"].isin(FINISHED)
    say(f"{finished.sum()} of {len(table)} clips are finished. Wrote {args.out / job.summary}")
    return 0 if finished.all() else 1
