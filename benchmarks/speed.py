"""Each kind of work beside its baseline, in one run, in float64 and on equal threads.

    python benchmarks/speed.py [--threads N] [ROW ...]

Each row first checks that both sides give the same answer, where they compute the same thing.
"""

import argparse
import os
import platform
from pathlib import Path

ROWS = ("sweeps", "stock", "path", "smoother", "fit", "scaling", "memory", "commands")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS, help="default: all")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    # Set before NumPy and JAX load, and inherited by the rows that start a process.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(args.threads)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-args.threads :])
    from speed_rows import peers, products, whole

    cpu = Path("/proc/cpuinfo")
    names = [x for x in cpu.read_text().splitlines() if "model name" in x] if cpu.exists() else []
    print(
        f"{names[0].split(': ')[1] if names else platform.processor()}, {args.threads} thread(s)\n"
    )
    print("| Work | Ours | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in args.rows or ROWS:
        module = next(module for module in (peers, products, whole) if hasattr(module, name))
        for row in getattr(module, name)():
            print(row, flush=True)


if __name__ == "__main__":
    main()
