"""How whole fits scale, how much memory they take, and how soon the command line answers."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ldt_ppl as ldt
from speed_rows.common import at_most, row, seconds, side_by_side, standard_video

MAIN = "from ldt_ppl.cli import main; main()"


def megabytes(value: float) -> str:
    return f"{value / 1e6:,.0f} MB"


def _costs(video: np.ndarray) -> tuple[float, float, float]:
    """Seconds for the start and for an EM iteration, and the peak bytes that a fit allocates."""

    def timed(iterations: int, **options: object) -> tuple[float, ldt.Fit]:
        began = time.perf_counter()
        found = ldt.fit(video, 3, max_iter=iterations, tol=0, random_seed=0, draws=1, **options)
        return time.perf_counter() - began - found.idata.posterior.attrs["sampling_time"], found

    start, found = min((timed(0) for _ in range(2)), key=lambda pair: pair[0])
    short, long = (min(timed(n, init=found)[0] for _ in range(2)) for n in (0, 20))
    tracemalloc.start()
    ldt.fit(video, 3, random_seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return start, (long - short) / 20, peak


def scaling() -> Iterator[str]:
    base = _costs(standard_video())
    larger = {"pixels": standard_video(shape=(352, 500)), "frames": standard_video(frames=600)}
    for name, video in larger.items():
        parts = ("the start", "an EM iteration", "memory")
        for part, ours, small in zip(parts, _costs(video), base, strict=True):
            show = megabytes if part == "memory" else seconds
            yield at_most(f"Ten times the {name}: {part}", ours, "standard", small, 13, show)


def memory() -> Iterator[str]:
    code = (
        "import sys, numpy, ldt_ppl; ldt_ppl.fit(numpy.load(sys.argv[1]), 3, random_seed=0)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "video.npy"), video := standard_video((720, 1280), 100))
        peak = 1024 * int(subprocess.check_output([sys.executable, "-c", code, path]))
    work = "Default `fit` of 720×1280×100: the process's peak memory"
    yield at_most(work, peak, "the video in float64", 8 * video.size, 5, megabytes)


def commands() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:

        def python(*words: str) -> str:
            done = subprocess.run(
                [sys.executable, *words], capture_output=True, text=True, cwd=folder
            )
            return done.stdout + done.stderr

        lines = {
            "`ldt-ppl --help`": ["--help"],
            "A mistyped option": ["segment", "a.mp4", "--layrs", "2"],
            "A mistyped path": ["segment", "a.mp4", "--layers", "2", "--out", "out"],
            "`ldt-ppl demo`, second run": ["demo", "--force"],
        }
        jobs = [lambda words=words: python("-c", MAIN, *words) for words in lines.values()]
        *times, base = side_by_side(*jobs, lambda: python("-c", "import pymc"), rounds=3)
        baseline = f"`import pymc`: {seconds(base)}"
        for (name, words), ours in zip(lines.items(), times, strict=True):
            output = python("-X", "importtime", "-c", MAIN, *words)
            if words[0] == "demo":
                assert "Rand index" in output
                yield row(
                    name,
                    seconds(ours),
                    baseline,
                    f"{ours - base:.1f} s more",
                    "≤ 8 s more",
                    ours - base <= 8,
                )
            else:
                yield row(
                    name,
                    seconds(ours),
                    baseline,
                    f"{ours / base:.2f}×",
                    "no PyMC",
                    " pymc\n" not in output,
                )
