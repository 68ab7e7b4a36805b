"""Measure the search: accuracy, the truth of `label_probs`, `auto`, stability and scale.

    python benchmarks/search.py known DIR     # .npz files, as for accuracy.py
    python benchmarks/search.py scribbles DIR # the same, with three rows of true labels given
    python benchmarks/search.py generated     # `rings` and `simulate`
    python benchmarks/search.py stability DIR # video files
    python benchmarks/search.py many          # 20 cells against 200

In DIR, an .npz file without `labels` is one texture. It is cut to the size of a composite.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, stats
from sklearn.metrics import adjusted_rand_score

import ldt_ppl as ldt
from ldt_ppl.diagnostics import rand_index
from ldt_ppl.search import rivals

BINS = [0, 0.5, 0.7, 0.9, 0.99, 1.001]


class Case(NamedTuple):
    condition: str
    video: np.ndarray
    labels: np.ndarray

    @property
    def n_layers(self) -> int:
        return int(self.labels.max()) + 1


def read_cases(folder: Path) -> list[Case]:
    cases = []
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as data:
            if "labels" in data:
                cases.append(Case(path.stem.split("-")[0], data["video"], data["labels"]))
            else:
                video = data["video"][:50, :96, :96]
                cases.append(Case("one texture", video, np.zeros(video.shape[1:3], int)))
    if not cases:
        raise SystemExit(f"{folder} holds no .npz files")
    return cases


def generated(make: Callable[..., Any], seeds: range) -> list[Case]:
    scenes = (make(2 + seed % 3, random_seed=seed) for seed in seeds)
    return [Case(make.__name__, d.video.values, d.labels.values) for d in scenes]


def measure(case: Case) -> dict[str, Any]:
    """A default `fit`, and one that is given K."""
    k, chosen = case.n_layers, default_fit(case.video)
    row: dict[str, Any] = {"condition": case.condition, "auto right": chosen.n_layers == k}
    if k == 1:
        return row
    fit = chosen if chosen.n_layers == k else default_fit(case.video, n_layers=k)
    labels, scored = fit.labels.values, case.labels >= 0
    return row | {
        "auto": rand_index(chosen.labels.values, case.labels),
        "fit": rand_index(labels, case.labels),
        "stated": fit.label_probs.values.max(axis=0)[scored],
        "right": (rivals.aligned(labels, rivals.members(case.labels, k)) == case.labels)[scored],
    }


def report(title: str, rows: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows)
    means = table.groupby("condition").agg(
        {"auto": "mean", "fit": "mean", "auto right": ["sum", "size"]}
    )
    print(f"\n{title}: Rand index {table.fit.mean():.4f}, with auto {table.auto.mean():.4f}")
    print(means.round(3).to_string())
    pixels = pd.DataFrame({x: np.concatenate([*table[x].dropna()]) for x in ("stated", "right")})
    bins = pixels.groupby(pd.cut(pixels.stated, BINS, right=False), observed=True)
    print(bins.mean().assign(share=bins.size() / len(pixels)).round(4).to_string())
    right, wrong = pixels.stated[pixels.right], pixels.stated[~pixels.right]
    if len(wrong):
        area = stats.mannwhitneyu(right, wrong).statistic / (len(right) * len(wrong))
        print(f"AUC {area:.3f}", flush=True)


def scribbles(cases: list[Case]) -> None:
    kept, right = [], []
    for case in cases:
        known, rows = np.full_like(case.labels, -1), np.array([1, 3, 5]) * len(case.labels) // 6
        known[rows] = case.labels[rows]
        with warnings.catch_warnings(action="ignore"):
            fit = ldt.fit(case.video, case.n_layers, known=known, random_seed=0, progressbar=False)
        kept.append(np.mean((fit.labels.values == known)[known >= 0]))
        right.append(np.mean(fit.labels.values == case.labels))
    print(f"strokes kept {min(kept):.3f}; right {np.mean(right):.3f}, least {min(right):.3f}")


def stability(folder: Path) -> None:
    """Adjusted Rand indices of default fits, on what the command line reads by default.

    The search ignores the seed and the mirroring, so the last column shows how sure it really is.
    """
    print("scene: layers; another seed, mirrored, one pixel cropped")
    for path in sorted(folder.iterdir()):
        video = ldt.read_video(path, frames=slice(120), max_side=256).values
        first = default_fit(video).labels.values
        pairs = [
            (first, default_fit(video, seed=1).labels.values),
            (first[:, ::-1], default_fit(video[:, :, ::-1]).labels.values),
            (first[1:, 1:], default_fit(video[:, 1:, 1:]).labels.values),
        ]
        scores = (f"{adjusted_rand_score(a.ravel(), b.ravel()):.2f}" for a, b in pairs)
        print(f"{path.name}: {first.max() + 1};", *scores, flush=True)


def default_fit(video: np.ndarray, seed: int = 0, n_layers: Any = "auto") -> "ldt.Fit":
    with warnings.catch_warnings(action="ignore"):
        return ldt.fit(video, n_layers, random_seed=seed, progressbar=False)


def many(side: int, frames: int) -> None:
    """The time of a default fit with 20 and with 200 cells, whose activity equals the noise."""
    rng, seconds = np.random.default_rng(0), []
    (rows, cols), pitch = np.indices((side, side)), side // 15
    disc = np.hypot(rows % pitch - pitch // 2, cols % pitch - pitch // 2) < min(pitch / 3.5, 4)
    disc &= np.maximum(rows, cols) < 15 * pitch
    places = np.where(disc, rows // pitch * 15 + cols // pitch, 225)
    default_fit(ldt.datasets.rings(2, random_seed=0)["video"].values)  # compiles the kernels
    for count in (20, 200):
        traces = signal.lfilter([1], [1, -0.9], rng.random((frames, 226)) < 0.03, axis=0)
        traces *= np.append(rng.permutation(225) < count, False) / traces.std(axis=0)
        video = np.empty((frames, side, side), np.uint16)
        for frame, trace in zip(video, traces, strict=True):
            frame[:] = 1000 + 100 * (trace[places] + rng.standard_normal(places.shape))
        began = time.process_time()
        found = default_fit(video).n_layers - 1
        seconds.append(time.process_time() - began)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{found} of {count} cells: {seconds[-1]:.0f} s, {peak:.1f} GB", flush=True)
    print(f"ratio {seconds[1] / seconds[0]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("known", "scribbles", "generated", "stability", "many"))
    parser.add_argument("folder", type=Path, metavar="DIR", nargs="?")
    parser.add_argument("--size", type=int, nargs=2, default=(256, 1000), help="side and frames")
    args = parser.parse_args()
    if (args.folder is None) != (args.what in ("generated", "many")):
        parser.error("`generated` and `many` take no DIR, and the others need one")
    if args.what == "generated":
        for make in (ldt.datasets.rings, ldt.datasets.simulate):
            report(make.__name__, [measure(case) for case in generated(make, range(10, 20))])
    elif args.what == "known":
        report(str(args.folder), [measure(case) for case in read_cases(args.folder)])
    elif args.what == "scribbles":
        scribbles(read_cases(args.folder))
    elif args.what == "many":
        many(*args.size)
    else:
        stability(args.folder)


if __name__ == "__main__":
    main()
