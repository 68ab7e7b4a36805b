"""Whole jobs: on two threads, on larger videos, and from the command line."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import ldt_ppl as ldt
from ldt_ppl import models
from speed_rows.common import (
    at_most,
    faster,
    in_new_process,
    larger_video,
    megabytes,
    row,
    seconds,
    side_by_side,
    size_of,
    standard_video,
)

MAIN = "from ldt_ppl.cli import main; main()"
FPS = 25
TWO_THREADS = """
import os
from threadpoolctl import threadpool_limits
from ldt_ppl.runtime.threads import together
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, range(os.cpu_count()))
ldt.fit(video[:30, :48, :48], 2, max_iter=1, draws=1)
times, fits, square = [], [], np.ones((300, 300))
products = lambda: sum((square @ square)[0, 0] for _ in range(300))
for count in (2, 1) * 3:
    with threadpool_limits(count, "blas"):
        began = time.perf_counter()
        fits = [*fits[:1], ldt.fit(video, random_seed=0)]
        middle = time.perf_counter()
        together(products, products)
        times.append((middle - began, time.perf_counter() - middle))
    assert all(getattr(fits[-1], x).equals(getattr(fits[0], x)) for x in ("labels", "label_probs"))
result = np.reshape(times, (-1, 2, 2)).min(axis=0).T.tolist()
"""


def threads(clip: Path | None) -> Iterator[str]:
    """The best of three runs. The second row says what the machine's second core is worth."""
    video = larger_video(clip)
    found = in_new_process(TWO_THREADS, video, OPENBLAS_NUM_THREADS="2")
    works = f"Default `fit` of {size_of(video)}", "For comparison, two runs of matrix products,"
    for work, (two, one) in zip(works, found, strict=True):
        yield faster(f"{work} on two threads", two, "one thread", one, 1.7)


def synthesis(clip: Path | None) -> Iterator[str]:
    video = larger_video(clip, color=True)
    halves = (np.indices(video.shape[1:3])[0] >= video.shape[1] // 2).astype(int)
    fitted = ldt.fit(video, 2, model="local", init=halves, max_iter=1, draws=1, random_seed=0)
    (ours,) = side_by_side(lambda: fitted.synthesize(10 * FPS, random_seed=0), rounds=1)
    work = "`synthesize` with the local model, {}×{} in colour".format(*video.shape[1:])
    yield faster(work, ours, f"playing its {10 * FPS} frames", 10, 1)


def _cost[R](job: Callable[[int], R]) -> tuple[float, float, R]:
    """The seconds of `job(6)`, and the peak bytes that `job(1)` allocates, which warms it too."""
    tracemalloc.start()
    job(1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    began = time.perf_counter()
    found = job(6)
    return time.perf_counter() - began, peak, found


def _costs(video: np.ndarray, k: int = 3, model: str = "local") -> tuple[float, float, float]:
    """A fit's seconds, its peak bytes, and the estimate by which it would be refused.

    The numbers of iterations and draws are fixed, so that only the size differs.
    """
    stripes = np.indices(video.shape[1:3])[1] * k // video.shape[2]
    options = {"model": model, "tol": 0, "random_seed": 0, "progressbar": False}
    with mock.patch("ldt_ppl.fitting.plan.require_memory") as asked:
        took, peak, _ = _cost(
            lambda n: (
                ldt.fit(video, k, init=stripes, max_iter=n, draws=n, **options)
                if k > 3
                else ldt.fit(video, k, max_iter=n, draws=n, **options)
            )
        )
    return took, peak, max(call.args[0] for call in asked.call_args_list)


def scaling() -> Iterator[str]:
    _costs(standard_video((48, 48), 60))
    base = _costs(standard_video())
    larger = {
        "pixels": (standard_video((352, 500)), 3),
        "frames": (standard_video(frames=600), 3),
        "layers": (standard_video(), 30),
    }
    for name, job in larger.items():
        (took, peak, estimate), work = _costs(*job), f"`fit` of ten times the {name}"
        yield at_most(f"{work}: time", took, "standard", base[0], 11)
        yield at_most(f"{work}: memory", peak, "standard", base[1], 11, megabytes)
        yield at_most(f"{work}: memory", peak, "the estimate", estimate, 1, megabytes)


def memory() -> Iterator[str]:
    """The peak of each model, on a colour video with gaps."""
    video = np.stack([standard_video((64, 80))] * 3, axis=-1).astype(np.float32)
    video += np.random.default_rng(0).normal(0, 0.1 * video.std(), video.shape)
    video[np.random.default_rng(0).random(video.shape[:3]) < 0.2] = np.nan
    for model in models.NAMES:
        _costs(video[:20, :16, :16], model=model)
        _, peak, estimate = _costs(video, model=model)
        work = f"Memory of the {model} model, in colour with gaps"
        yield at_most(work, peak, "the estimate", estimate, 1, megabytes)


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
        }
        jobs = [lambda words=words: python("-c", MAIN, *words) for words in lines.values()]
        *times, base = side_by_side(*jobs, lambda: python("-c", "import pymc"), rounds=2)
        baseline = f"`import pymc`: {seconds(base)}"
        for (name, words), ours in zip(lines.items(), times, strict=True):
            output = python("-X", "importtime", "-c", MAIN, *words)
            ratio, light = f"{ours / base:.2f}×", " pymc\n" not in output
            yield row(name, seconds(ours), baseline, ratio, "no PyMC", light)
