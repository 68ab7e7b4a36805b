"""A fit as tables: a row for each layer, and a row for each frame."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage
from scipy.sparse import csr_array

from ldt_ppl.camera.corrections import BAR
from ldt_ppl.diagnostics.measures import layer_measures
from ldt_ppl.export.recordings import frames_of
from ldt_ppl.files.clip import Select
from ldt_ppl.record import FitRecord, ignored, response_of
from ldt_ppl.runtime.progress import reporting
from ldt_ppl.search.rivals import consensus, members
from ldt_ppl.video.coordinates import pixel_places, pixel_steps
from ldt_ppl.video.lengths import pixel_size

DOUBT = 0.05  # the probability that is left out at each end of an interval
SIZEABLE = 9  # fitted pixels


def layers(result: FitRecord, maps: xr.Dataset | None = None) -> pd.DataFrame:
    """`maps` are the fit's, if they are at hand."""
    labels, (side, unit) = result.labels.values, pixel_size(result.video.attrs)
    pixel = (side * pixel_steps(result.video)).prod()
    columns = dict(zip(["area", "area_low", "area_high"], pixel * _areas(result), strict=True))
    columns["share"] = columns["area"] / columns["area"].sum()
    groups = _Groups(result, [labels], result.n_layers)
    squares, counts = np.sum(list(groups.sums(result.video.values, 2)), axis=0)
    columns |= _by_channel("level", groups.level)
    columns |= _by_channel("contrast", np.sqrt(_ratio(squares, counts)))
    motion, empty = layer_measures(result, maps), columns["area"] == 0
    for name in ("peak_frequency", "correlation_time", "drift_speed", "drift_direction"):
        columns[name] = np.where(empty, np.nan, motion[name])
    if response := response_of(result):
        changes = np.where(empty, np.nan, response.lasting(labels, result.n_layers).T)
        columns |= {f"response_{x}": y for x, y in zip(response.inputs, changes, strict=True)}
    columns |= {"time_unit": motion.attrs["time_unit"], "length_unit": unit}
    return pd.DataFrame(columns).rename_axis("layer")


def _areas(result: FitRecord) -> np.ndarray:
    """Each layer's number of pixels and an interval for it, (3, layer).

    The interval spans the rival segmentations' areas. It is widened by every pixel that is in doubt
    though they agree, since a border moves as a whole.
    """
    labels, probs, k = result.labels.values, result.label_probs.values, result.n_layers
    images, weights = [labels], np.ones(1)
    if (rivals := result.alternatives) is not None:
        start, weights = consensus(rivals), rivals["weight"].values
        images = [np.where(z == start, labels, z) for z in rivals.values]  # as in `label_probs`
    each = np.array([members(z, k) for z in images], bool)
    votes, area = np.tensordot(weights, each, 1), np.bincount(labels[labels >= 0], minlength=k)
    low, high = np.quantile(
        each.sum(axis=(2, 3)), [DOUBT, 1 - DOUBT], 0, method="inverted_cdf", weights=weights
    )
    low = np.minimum(low, area) - np.sum((votes >= 1 - DOUBT) & (probs < 1 - DOUBT), axis=(1, 2))
    high = np.maximum(high, area) + np.sum((votes <= DOUBT) & (probs > DOUBT), axis=(1, 2))
    return np.array([area, low, high]).clip(0, area.sum())


def traces(
    result: FitRecord,
    recording: Any = None,
    fps: float | None = None,
    select: Select | None = None,
    progressbar: bool = False,
) -> pd.DataFrame:
    labels, k = result.labels.values, result.n_layers
    regions, names = _regions(labels, [places for places, _ in pixel_places(result.video)])
    groups = _Groups(result, [labels, np.where(regions < 0, -1, regions + k)], k + len(names))
    frames, columns = frames_of(
        result, result.video if recording is None else recording, fps, select
    )
    signals, done = np.empty((len(columns["frame"]), *groups.level.shape)), 0
    with reporting(progressbar) as report:
        for done, (total, count) in enumerate(groups.sums(frames), 1):
            signals[done - 1] = groups.level + _ratio(total, count)
            report("Reading frame", done, len(signals))
    columns = {name: x[:done] for name, x in columns.items()}
    for i, title in enumerate([*(f"layer_{j}" for j in range(k)), *names]):
        columns |= _by_channel(title, signals[:done, i])
    return pd.DataFrame(columns).set_index(["clip", "frame"] if "clip" in columns else "frame")


def _regions(labels: np.ndarray, places: list[np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """Number the sizeable regions, largest first in each layer, and name them.

    A name holds the place, in the source, of the pixel that is deepest inside.
    """
    regions, names = np.full(labels.shape, -1), list[str]()
    for layer in range(labels.max() + 1):
        parts = ndimage.label(labels == layer)[0]
        sizes, boxes = np.bincount(parts.ravel())[1:], ndimage.find_objects(parts)
        for part in np.argsort(-sizes, kind="stable")[: np.sum(sizes >= SIZEABLE)]:
            box = boxes[part]
            inside = parts[box] == part + 1
            regions[box][inside] = len(names)
            depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
            place = np.add(ndimage.maximum_position(depth), (box[0].start, box[1].start))
            row, col = (int(centres[i] + 0.5) for centres, i in zip(places, place, strict=True))
            names.append(f"layer_{layer}_row_{row}_col_{col}")
    return regions, names


class _Groups:
    """Groups of a fit's pixels, numbered in `images`, and each one's `level` in each channel.

    A mean signal that is built from the values' distances to their pixels' means doesn't jump when
    a bright pixel goes missing. Bars at the picture's edge are no part of the scene.
    """

    def __init__(self, result: FitRecord, images: list[np.ndarray], count: int) -> None:
        groups = np.where(ignored(result) == BAR, -1, images).reshape(len(images), -1)
        places = groups[groups >= 0], np.nonzero(groups >= 0)[1]
        self.member = csr_array((np.ones(len(places[0])), places), (count, groups.shape[1]))
        frames = result.video.values.reshape(len(result.video), groups.shape[1], -1)
        seen = np.isfinite(frames)
        self.mean = _ratio(frames.sum(axis=0, dtype=float, where=seen), seen.sum(axis=0))
        known = 1.0 * seen.any(axis=0)
        self.level = _ratio(self.member @ np.nan_to_num(self.mean), self.member @ known)

    def sums(self, frames: Iterable[np.ndarray], power: int = 1) -> Iterator[list[np.ndarray]]:
        """For each frame: (group, channel) sums of those distances' `power`, and their counts."""
        for frame in frames:
            change = frame.reshape(self.mean.shape) - self.mean
            seen = np.isfinite(change)
            yield [self.member @ x for x in (np.where(seen, change, 0) ** power, 1.0 * seen)]


def _ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan)


def _by_channel(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    if values.shape[1] == 1:
        return {name: values[:, 0]}
    return {f"{name}_channel_{channel}": column for channel, column in enumerate(values.T)}
