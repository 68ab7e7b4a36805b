"""Measure the monitor beside OpenCV's MOG2 and KNN subtractors.

    python benchmarks/monitoring.py events DIR [--harder] [--sheet FILE.png]
    python benchmarks/monitoring.py textures DIR
    python benchmarks/monitoring.py fitted DIR
    python benchmarks/monitoring.py unusual DIR
    python benchmarks/monitoring.py speed [DIR]
    python benchmarks/monitoring.py memory

For `events` and `speed`, DIR holds colour clips, each beside an .npz with `truth` (0 background,
1 foreground, 255 not labelled) and `train`, the number of frames to learn from. For `textures` it
holds .npz files with a grey `video`; `fitted` takes those that also have a `foreground` mask, and
`unusual` those with a mask of that name.

OpenCV runs on the whole clip with its defaults, shadows counted as
background, and then a 5×5 median.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import ldt_ppl as ldt
from ldt_ppl.files.write import write_frames
from ldt_ppl.monitoring.overlay import marked

SUBTRACTORS = {"MOG2": cv2.createBackgroundSubtractorMOG2, "KNN": cv2.createBackgroundSubtractorKNN}
SIDE = 12  # of the patch that crosses a texture
RATES = (1e-1, 1e-2, 1e-3, 1e-4)


def fit_of(video: np.ndarray, args: argparse.Namespace) -> Any:
    layers = args.layers if args.layers == "auto" else int(args.layers)
    with warnings.catch_warnings(action="ignore"):
        return ldt.fit(video, layers, model=args.model, random_seed=0, progressbar=False)


def found_by_all(fit: Any, video: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The foreground of the frames after those that were fitted, and our surprise."""
    train = len(fit.video)
    watch = fit.monitor(video[train:], progressbar=False)
    found = {"ours": watch["foreground"].values}
    for name, create in SUBTRACTORS.items():
        apply = create().apply
        found[name] = np.array([cv2.medianBlur(apply(f) // 255, 5) > 0 for f in video])[train:]
    return found, watch["surprise"].values


def f_measures(found: dict[str, np.ndarray], truth: np.ndarray) -> dict[str, float]:
    return {
        name: 2 * np.sum(x & (truth == 1)) / (np.sum(x & (truth != 255)) + np.sum(truth == 1))
        for name, x in found.items()
    }


def eight_bit(video: Any) -> np.ndarray:
    return np.clip(np.rint(video), 0, 255).astype(np.uint8)


def harder(video: np.ndarray, truth: np.ndarray, train: int) -> Iterator[tuple]:
    """The clip with a shaking camera, in rain that grows heavier, and with jumps of exposure."""
    rng, (frames, rows, cols) = np.random.default_rng(0), truth.shape
    moves = [
        cv2.getRotationMatrix2D((cols / 2, rows / 2), a, 1) for a in rng.normal(0, 0.2, frames)
    ]
    moves = np.array(moves) + rng.normal(0, 1.5, (frames, 2, 1)) * [0, 0, 1]

    def shaken(images: np.ndarray, flags: int) -> np.ndarray:
        style = {"dsize": (cols, rows), "flags": flags, "borderMode": cv2.BORDER_REFLECT}
        return np.array([cv2.warpAffine(x, m, **style) for x, m in zip(images, moves, strict=True)])

    yield "shake", shaken(video, cv2.INTER_LINEAR), shaken(truth, cv2.INTER_NEAREST)
    later = (np.arange(frames) >= train)[:, None, None, None]
    drops = [cv2.blur(np.float32(rng.random((rows, cols)) < 0.006), (1, 7)) for _ in video]
    rain = np.minimum(3.5 * np.array(drops), 1)[..., None] * np.where(later, 1, 0.4)
    yield "rain", eight_bit((0.6 * video + 50) * (1 - rain) + 240 * rain), truth
    gain = np.array([0.65, 1.4, 1])[np.arange(frames) // 40 % 3, None, None, None]
    yield "exposure", eight_bit(video * np.where(later, gain, 1)), truth


def events(args: argparse.Namespace) -> pd.DataFrame:
    rows, sheet = {}, []
    for path in sorted(args.folder.glob("*.mp4")):
        video, known = ldt.read_video(path, color=True).values, np.load(path.with_suffix(".npz"))
        train, cases = int(known["train"]), [("as filmed", video, known["truth"])]
        if args.harder:
            cases += harder(video, known["truth"], train)
        for kind, clip, truth in cases:
            found, _ = found_by_all(fit_of(clip[:train], args), clip)
            rows[kind, path.stem] = f_measures(found, truth[train:])
            print(kind, path.stem, rows[kind, path.stem], file=sys.stderr, flush=True)
            busy = np.flatnonzero((truth[train:] == 1).any(axis=(1, 2)))
            shown = busy[np.linspace(0, len(busy) - 1, 7)[1:-1].astype(int)]
            sheet.append(np.hstack([marked(clip[train + t], found["ours"][t]) for t in shown]))
    if args.sheet:
        width = min(strip.shape[1] for strip in sheet)
        Image.fromarray(np.vstack([strip[:, :width] for strip in sheet])).save(args.sheet)
    table = pd.DataFrame(rows).T
    means = table.groupby(level=0).mean().assign(clip="mean").set_index("clip", append=True)
    return pd.concat([table, means]).sort_index(level=0, sort_remaining=False)


def crossed(video: np.ndarray, other: np.ndarray, train: int) -> tuple[np.ndarray, np.ndarray]:
    """The centre of `other` crosses at a pixel a frame, with the mean and sd of what it hides."""
    video, truth = video.copy(), np.zeros(video.shape, bool)
    frames, (rows, cols) = len(video) - train, video.shape[1:]
    top, left = (rows - SIDE) // 2, (cols - SIDE - frames) // 2
    for t in range(frames):
        truth[train + t, top : top + SIDE, left + t : left + t + SIDE] = True
    row, col = (np.array(other.shape[1:]) - SIDE) // 2
    patch = other[np.arange(frames) % len(other), row : row + SIDE, col : col + SIDE].ravel()
    hidden = video[truth]
    video[truth] = eight_bit(hidden.mean() + hidden.std() * (patch - patch.mean()) / patch.std())
    return video, truth[train:]


def textures(args: argparse.Namespace) -> pd.DataFrame:
    """F-measures for the patch, and the percentage flagged with nothing added."""
    paths, rows = sorted(args.folder.glob("*.npz")), {}
    for path, following in zip(paths, paths[1:] + paths[:1], strict=True):
        video = np.load(path)["video"]
        fit = fit_of(video[: len(video) // 2], args)
        clip, truth = crossed(video, np.load(following)["video"], len(fit.video))
        row = f_measures(found_by_all(fit, clip)[0], truth)
        found, surprise = found_by_all(fit, video)
        row |= {f"{name} %": 100 * x.mean() for name, x in found.items()}
        rows[path.stem] = row | {f"% at {p:g}": 100 * np.mean(surprise > -np.log(p)) for p in RATES}
        print(path.stem, row, file=sys.stderr, flush=True)
    table = pd.DataFrame(rows).T
    return pd.concat([table, table.mean().to_frame("mean").T])


def masked_clips(folder: Path, mask: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    files = {path.stem: np.load(path) for path in sorted(folder.glob("*.npz"))}
    return {name: (file["video"], file[mask]) for name, file in files.items() if mask in file}


def fitted(args: argparse.Namespace) -> pd.DataFrame:
    """F-measures for what passes through the fitted frames themselves."""
    rows = {}
    for name, (video, truth) in masked_clips(args.folder, "foreground").items():
        off = np.abs(video - np.median(video, axis=0))
        off /= 1.48 * np.median(off, axis=0) + 2
        found = {
            "ours": fit_of(video, args).monitor(video, progressbar=False)["foreground"].values,
            "median": ndimage.gaussian_filter(off, 1.5, axes=(1, 2)) > 3,
        }
        rows[name] = f_measures(found, truth)
    table = pd.DataFrame(rows).T
    return pd.concat([table, table.mean().to_frame("mean").T])


def unusual(args: argparse.Namespace) -> pd.DataFrame:
    """The AUC with which each frame's peak tells whether it holds something unusual.

    Each clip is watched by a fit of the others' openings.
    """
    clips = {
        k: (v, m.any(axis=(1, 2))) for k, (v, m) in masked_clips(args.folder, "unusual").items()
    }
    openings, tables = {k: v[: odd.argmax() - 4] for k, (v, odd) in clips.items()}, []
    for name, (video, odd) in clips.items():
        fit = fit_of(ldt.join_clips([openings[k] for k in clips if k != name]), args)
        flows = [
            cv2.calcOpticalFlowFarneback(*x, None, 0.5, 3, 9, 3, 5, 1.1, 0) for x in pairwise(video)
        ]
        maps = {
            "ours": fit.monitor(video, progressbar=False)["surprise"].fillna(0).values[1:],
            "optical flow": np.linalg.norm(flows, axis=-1),
        }
        peaks = {k: ndimage.uniform_filter(x, (3, 9, 9)).max(axis=(1, 2)) for k, x in maps.items()}
        tables.append(pd.DataFrame(peaks, index=odd[1:]))
    return pd.concat(tables).apply(lambda x: roc_auc_score(x.index, x)).to_frame("AUC")


def walked_rings(shape: tuple[int, int], frames: int) -> tuple[Any, np.ndarray]:
    """A fit of rings in colour, and later frames that an intruder crosses."""
    scene = ldt.datasets.rings(3, shape=shape, frames=30 + frames, random_seed=0)
    video = eight_bit(scene["video"].values[..., None] * [0.7, 0.9, 1])
    with warnings.catch_warnings(action="ignore"):
        options = {"init": scene["labels"], "max_iter": 0, "draws": 2, "state_dim": 2}
        fit = ldt.fit(video[:30], 3, random_seed=0, progressbar=False, **options)
    side = shape[0] // 5
    for t, frame in enumerate(video[30:]):
        frame[side : 2 * side, 2 * t : 2 * t + side] = 240, 60, 40
    return fit, video[30:]


def speed(args: argparse.Namespace) -> pd.DataFrame:
    """Frames a second of CPU time on one thread, the best of three runs, and seconds to learn."""
    cases, rows = {"rings": walked_rings((240, 320), 150)}, {}
    for path in sorted(args.folder.glob("*.mp4")) if args.folder else ():
        video, train = ldt.read_video(path, color=True), np.load(path.with_suffix(".npz"))["train"]
        cases[path.stem] = fit_of(video.values[:train], args), video.values[train:]
    for name, (fit, video) in cases.items():
        starts = {"ours": partial(fit.monitor_stream, video)}
        starts |= {k: partial(subtracting, k, fit.video.values, video) for k in SUBTRACTORS}
        times = pd.DataFrame([{k: timed(x) for k, x in starts.items()} for _ in range(3)])
        rates = {k: len(video) / min(run for _, run in times[k]) for k in times}
        rows[name, video.shape[1:3]] = rates | {"learning (s)": min(times["ours"])[0]}
    return pd.DataFrame(rows).T


def subtracting(name: str, training: np.ndarray, video: np.ndarray) -> Iterator:
    apply = SUBTRACTORS[name]().apply
    for frame in training:
        apply(frame)
    return map(apply, video)


def timed(start: Callable[[], Iterator]) -> tuple[float, float]:
    """The CPU seconds to learn a scene, and then to watch its frames."""
    began, frames, learned = time.process_time(), start(), time.process_time()
    deque(frames, 0)
    return learned - began, time.process_time() - learned


def memory(args: argparse.Namespace) -> pd.DataFrame:
    """The command's peak resident memory, on Linux. `ru_maxrss` would include this process's."""
    fit, video = walked_rings((48, 64), 100)
    code = "from ldt_ppl.cli import main; assert not main(); "
    code += "print(open('/proc/self/status').read())"
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        fit.save(saved := Path(folder, "fit.nc"))
        write_frames((video[t % 100] for t in range(20_000)), clip := Path(folder, "long.mp4"))
        for frames in (2_000, 20_000):
            words = ["monitor", saved, clip, "--frames", f":{frames}", "--out", folder, "--force"]
            command = [sys.executable, "-c", code, *map(str, words)]
            status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            rows[frames] = int(status.split("VmHWM:")[1].split()[0]) / 1024
    return pd.Series(rows).rename_axis("frames").to_frame("peak MiB")


def main() -> None:
    parts = {part.__name__: part for part in (events, textures, fitted, unusual, speed, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    parser.add_argument("--layers", default="auto")
    parser.add_argument("--model", default="local")
    parser.add_argument("--harder", action="store_true", help="also add shake, rain and exposure")
    parser.add_argument("--sheet", type=Path, help="save some overlays of each clip")
    args = parser.parse_args()
    if args.part != "speed" and (args.folder is None) != (args.part == "memory"):
        parser.error("memory takes no folder, speed may take one, and the others need one")
    cv2.setNumThreads(1)
    print(parts[args.part](args).round(3).to_string())


if __name__ == "__main__":
    main()
