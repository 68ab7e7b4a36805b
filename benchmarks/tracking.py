"""Score labels that change in time, and time `track` against `fit`.

    python benchmarks/tracking.py DIR [--methods NAME...] [--speed]

DIR holds .npz files with `video` and `labels`, which are (time, row, col) or, in a still scene,
(row, col). A file's condition is its name up to the first hyphen. Every method is given the true
number of layers, and nothing else.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.cluster.vq import kmeans, vq

import ldt_ppl as ldt
from ldt_ppl.diagnostics import rand_index
from ldt_ppl.labels.matching import best_order, frequencies, renumber

WINDOW = 8  # frames
BLUR = (2.0, 3.0, 3.0)  # of the flow's features, in frames and pixels


def tracked(video: np.ndarray, n_layers: int) -> np.ndarray:
    return ldt.track(video, n_layers, random_seed=0, progressbar=False).labels.values


def fixed(video: np.ndarray, n_layers: int) -> np.ndarray:
    labels = ldt.fit(video, n_layers, random_seed=0, progressbar=False).labels.values
    return np.broadcast_to(labels, video.shape[:3])


def windows(video: np.ndarray, n_layers: int) -> np.ndarray:
    """A fit of each window, numbered to overlap the one before."""
    parts = [fixed(part, n_layers) for part in np.array_split(video, len(video) // WINDOW)]
    for i in range(1, len(parts)):
        now, before = (frequencies(parts[j], n_layers) for j in (i, i - 1))
        parts[i] = renumber(parts[i], best_order(now, before))
    return np.concatenate(parts)


def flow(video: np.ndarray, n_layers: int) -> np.ndarray:
    """k-means on the local mean and sd of scikit-image's Lucas-Kanade flow."""
    from skimage.registration import optical_flow_ilk

    grey = (video - video.min()) / np.ptp(video)
    steps = [optical_flow_ilk(*grey[t : t + 2], radius=4, num_warp=3) for t in range(len(grey) - 1)]
    field = np.moveaxis([*steps, steps[-1]], 1, -1)
    mean, square = (ndimage.gaussian_filter(x, (*BLUR, 0)) for x in (field, field**2))
    rows = np.concatenate([mean, np.sqrt(np.abs(square - mean**2))], axis=-1).reshape(-1, 4)
    return vq(rows, kmeans(rows[::37], n_layers, iter=5, rng=0)[0])[0].reshape(video.shape)


type Method = Callable[[np.ndarray, int], np.ndarray]
METHODS: dict[str, Method] = {"track": tracked, "fit": fixed, "windows": windows, "flow": flow}


def timed(method: Method, video: np.ndarray, n_layers: int) -> tuple[np.ndarray, float]:
    began = time.process_time()
    return method(video, n_layers), time.process_time() - began


def score(path: Path, name: str) -> dict:
    with np.load(path) as case:
        video, truth = case["video"], np.broadcast_to(case["labels"], case["video"].shape[:3])
    labels, seconds = timed(METHODS[name], video, int(truth.max()) + 1)
    return {
        "method": name,
        "condition": path.stem.split("-")[0],
        "frames": np.mean(list(map(rand_index, labels, truth))),
        "clip": rand_index(labels.reshape(len(video), -1), truth.reshape(len(video), -1)),
        "changes": np.mean(labels[1:] != labels[:-1]),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--speed", action="store_true", help="also time ten times the frames")
    args = parser.parse_args()
    if not (paths := sorted(args.folder.glob("*.npz"))):
        parser.error(f"{args.folder} holds no .npz files")
    warnings.simplefilter("ignore")
    for name in args.methods:  # load the kernels
        METHODS[name](ldt.datasets.drifting(2, shape=(24, 24), frames=16)["video"].values, 2)
    if args.methods:
        rows = pd.DataFrame([score(path, name) for path in paths for name in args.methods])
        table = rows.drop(columns="condition").groupby("method", sort=False).mean()
        table["worst"] = rows.groupby("method")["frames"].min()
        print(table.join(rows.pivot_table("frames", "method", "condition")).round(4).to_string())
    if args.speed:
        with np.load(paths[len(paths) // 2]) as case:
            video, k = case["video"], int(case["labels"].max()) + 1
        longer = np.concatenate([video, video[::-1]] * 5)
        _, short, long = (timed(tracked, x, k)[1] for x in (video[:8], video, longer))
        print(f"Ten times the frames: {long:.1f} s against {short:.1f} s, {long / short:.1f} times")


if __name__ == "__main__":
    main()
