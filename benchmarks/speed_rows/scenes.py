"""The default fit and the whole command, on a folder of real scenes."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

import ldt_ppl as ldt
from speed_rows.common import at_most, row
from speed_rows.whole import MAIN


def _files(folder: Path | None) -> list[Path]:
    return sorted(folder.iterdir()) if folder else []


def flow(scenes: Path | None, threads: int) -> Iterator[str]:
    """Each scene's first 120 frames at `max_side=256`. The row is that of the median ratio."""
    cv2.setNumThreads(threads)
    times = []
    for path in _files(scenes)[:1] + _files(scenes):  # the first one loads the kernels
        with warnings.catch_warnings(action="ignore"):
            video = ldt.read_video(path, frames=slice(120), max_side=256)
            grey = (255 * (video / video.max()).fillna(0)).values.astype(np.uint8)
            began = time.perf_counter()
            ldt.fit(video, random_seed=0, progressbar=False)
        middle = time.perf_counter()
        for a, b in pairwise(grey):
            cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 15, 3, 5, 1.2, 0)
        times.append((middle - began, time.perf_counter() - middle))
        print(f"{path.name}: {times[-1][0]:.2f} s, {times[-1][1]:.2f} s", file=sys.stderr)
    if ranked := sorted(times[1:], key=lambda pair: pair[0] / pair[1]):
        ours, base = np.mean([ranked[len(ranked) // 2], ranked[(len(ranked) - 1) // 2]], axis=0)
        yield at_most("Default `fit`, the median scene", ours, "Farneback's flow", base, 3)


def _segment(path: Path, out: Path, **env: str) -> float:
    began, words = time.perf_counter(), ["segment", path, "--out", out, "--force"]
    subprocess.check_output([sys.executable, "-c", MAIN, *words], env=os.environ | env)
    return time.perf_counter() - began


def segment(scenes: Path | None) -> Iterator[str]:
    """From the start of the process to its exit, for the scenes that have a frame rate."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for path in _files(scenes):
            took = _segment(path, out := Path(folder, path.stem))
            video = ldt.load(out / "fit.nc").video
            if rate := video.attrs.get("fps"):
                times.append((took, len(video) / rate))
                print(f"{path.name}: {took:.1f} s, plays {times[-1][1]:.1f} s", file=sys.stderr)
    if times:
        (ours, plays), quicker = np.median(times, axis=0), sum(a < b for a, b in times)
        work, count = "`ldt-ppl segment`, the median scene", f"shorter on {quicker} of {len(times)}"
        yield row(work, f"{ours:.1f} s", f"playing it: {plays:.1f} s", count, "on 9", quicker >= 9)


def first_run(clip: Path | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        if clip:
            first, second = (_segment(clip, Path(folder, x), NUMBA_CACHE_DIR=folder) for x in "ab")
            yield at_most("The first `segment` after installing", first, "the second", second, 2)
