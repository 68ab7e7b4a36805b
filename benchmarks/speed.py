"""Each kind of work beside its baseline, in one run and on equal threads.

    python benchmarks/speed.py [--threads N] [--clip FILE] [--scenes DIR] [ROW ...]

Each row first checks that both sides give the same answer, where they compute the same thing.
"""

import argparse
import inspect
import os
import platform
import sys
import time
from importlib import import_module
from pathlib import Path

GROUPS = {
    "scenes": ("flow", "segment", "first_run"),
    "products": ("sweeps", "gaps"),
    "peers": ("stock", "path", "smoother"),
    "whole": ("threads", "synthesis", "scaling", "memory", "commands"),
}
ROWS = {row: module for module, rows in GROUPS.items() for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS, help="default: all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--clip", type=Path, help="a video for the rows of 145×256×120")
    parser.add_argument("--scenes", type=Path, help="a folder of videos, for `flow` and `segment`")
    args = parser.parse_args()
    # Set before NumPy and JAX load, and inherited by the rows that start a process.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(args.threads)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-args.threads :])
    cpu = Path("/proc/cpuinfo")
    names = [x for x in cpu.read_text().splitlines() if "model name" in x] if cpu.exists() else []
    print(
        f"{names[0].split(': ')[1] if names else platform.processor()}, {args.threads} thread(s)\n"
    )
    print("| Work | Ours | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in args.rows or ROWS:
        began, measure = time.monotonic(), getattr(import_module(f"speed_rows.{ROWS[name]}"), name)
        for row in measure(*(vars(args)[x] for x in inspect.signature(measure).parameters)):
            print(row, flush=True)
        print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
