"""Measure what fits predict: scores, forecast intervals, filled gaps and new video.

    python benchmarks/prediction.py [--textures DIR] [--scenes DIR] [--composites DIR]

Each folder adds its tables. Textures are .npz files with a grey `video` of at least 50 frames.
Scenes are any video files. Composites are .npz files with `video` and `labels`, of which those
named plain-* are used.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

import ldt_ppl as ldt

MODELS = ("local", "hierarchical", "ldt", "aldt")
FITTED, HELD_OUT, SETTLING, LOOP = 40, 10, 300, 100  # frames
CROP, SCENE_SIDE = 64, 96  # pixels
MISSING = 0.2

type Rows = Iterator[tuple[str, str, str, float]]  # table, clip, column, value


def fitted(video: Any, n_layers: int, model: str, seed: int) -> ldt.Fit:
    return ldt.fit(video, n_layers, model=model, random_seed=seed, progressbar=False)


def coverage(prediction: xr.Dataset, truth: np.ndarray, where: Any = True) -> float:
    within = (prediction["lower"].values <= truth) & (truth <= prediction["upper"].values)
    return float(np.mean(within, where=where))


def contrasts(video: np.ndarray) -> dict[str, float]:
    centred = video - video.mean(axis=0)
    return {
        "grain": np.diff(centred, axis=2).std(),
        "change": np.diff(centred, axis=0).std(),
        "shapes": ndimage.gaussian_filter(centred, 3, axes=(1, 2)).std(),
    }


def drift(video: np.ndarray) -> np.ndarray:
    """Pixels a frame, down and right: least-squares optical flow, after a blur of 2 pixels."""
    smooth = ndimage.gaussian_filter(video - video.mean(axis=0), 2, axes=(1, 2))
    slopes = np.reshape(np.gradient((smooth[1:] + smooth[:-1]) / 2, axis=(1, 2)), (2, -1))
    return np.linalg.lstsq(slopes.T, -np.diff(smooth, axis=0).ravel())[0]


def correlations(video: np.ndarray) -> np.ndarray:
    return np.corrcoef((video - video.mean(axis=0)).reshape(-1, 3).T)


def texture_rows(path: Path, models: list[str], seed: int) -> Rows:
    crop = np.load(path)["video"][: FITTED + HELD_OUT, :CROP, :CROP]
    clip, following = crop[:FITTED], crop[FITTED:]
    for model in models:
        fit = fitted(clip, 1, model, seed)
        score, forecast = fit.score(following).attrs, fit.forecast(HELD_OUT)
        error = np.mean((forecast["mean"].values - following) ** 2)
        plain = np.mean((clip.mean(axis=0) - following) ** 2)
        yield "Nats a value", path.stem, "baseline", score["baseline_nats_per_value"]
        yield "Nats a value", path.stem, model, score["nats_per_value"]
        yield "Share in 90% forecast intervals", path.stem, model, coverage(forecast, following)
        yield "Forecast RMSE over the mean's", path.stem, model, np.sqrt(error / plain)
        if model == "local":
            new = fit.synthesize(SETTLING + FITTED, random_seed=seed).values[SETTLING:]
            for name, sd in contrasts(new).items():
                yield "Synthesis over source", path.stem, name, sd / contrasts(clip)[name]
            loop = fit.synthesize(LOOP, loop=True, random_seed=seed).values.astype(float)
            steps = np.linalg.norm(np.roll(loop, -1, axis=0) - loop, axis=(1, 2))
            contrast = (loop - clip.mean(axis=0))[-FITTED:].std() / (clip - clip.mean(axis=0)).std()
            yield "Loops", path.stem, "seam over largest other step", steps[-1] / steps[:-1].max()
            yield "Loops", path.stem, "contrast in the fade over source", contrast
            for name, video in (("source", clip), ("new", new)):
                for axis, speed in zip(("down", "right"), drift(video), strict=True):
                    yield "Drift, pixels a frame", path.stem, f"{name} {axis}", speed


def scene_rows(path: Path, models: list[str], seed: int) -> Rows:
    video = ldt.read_video(path, frames=slice(FITTED + HELD_OUT), max_side=SCENE_SIDE, color=True)
    clip, following = video[:-HELD_OUT], video[-HELD_OUT:]
    for model in models:
        fit = fitted(clip, 2, model, seed)
        score, forecast = fit.score(following).attrs, fit.forecast(HELD_OUT)
        began = time.process_time()
        new = fit.synthesize(SETTLING + len(clip), random_seed=seed).values
        speed = len(new) / (time.process_time() - began)
        gap = np.abs(correlations(new[SETTLING:]) - correlations(clip.values)).max()
        yield "Scenes: nats a value", path.name, "baseline", score["baseline_nats_per_value"]
        yield "Scenes: nats a value", path.name, model, score["nats_per_value"]
        yield (
            "Scenes: share in 90% intervals",
            path.name,
            model,
            coverage(forecast, following.values),
        )
        yield "Scenes: largest error of a correlation between channels", path.name, model, gap
        yield "Scenes: frames synthesized in a CPU second", path.name, model, speed


def composite_rows(path: Path, models: list[str], seed: int) -> Rows:
    with np.load(path) as data:
        video, n_layers = data["video"], len(np.unique(data["labels"]))
    missing = np.random.default_rng(seed).random(video.shape) < MISSING
    for model in models:
        filled = fitted(np.where(missing, np.nan, video), n_layers, model, seed).reconstruct()
        error = np.sqrt(np.mean((filled["mean"].values - video) ** 2, where=missing))
        yield "Gaps: RMSE", path.stem, model, error
        yield "Gaps: share in 90% intervals", path.stem, model, coverage(filled, video, missing)


def table(title: str, rows: pd.DataFrame) -> str:
    values = rows.pivot_table("value", "clip", "column", sort=False)
    values = pd.concat([values, values.agg(["mean", "min", "max"])])
    lines = [[title, *values.columns], ["---"] * (1 + values.shape[1])]
    lines += [[name, *(f"{x:.3f}" for x in row)] for name, row in values.iterrows()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


FOLDERS = {
    "textures": ("*.npz", texture_rows),
    "scenes": ("*.*", scene_rows),
    "composites": ("plain-*.npz", composite_rows),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in FOLDERS:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seed", type=int, default=0)
    args, jobs = parser.parse_args(), []
    for name, (pattern, measure) in FOLDERS.items():
        if folder := getattr(args, name):
            if not (paths := sorted(folder.glob(pattern))):
                parser.error(f"{folder} holds no files like {pattern}")
            jobs += [(measure, path) for path in paths]
    if not jobs:
        parser.error("name at least one folder")
    with warnings.catch_warnings(action="ignore"):
        rows = [row for measure, path in jobs for row in measure(path, args.models, args.seed)]
    tables = pd.DataFrame(rows, columns=["table", "clip", "column", "value"])
    print("\n\n".join(table(*group) for group in tables.groupby("table", sort=False)))


if __name__ == "__main__":
    main()
