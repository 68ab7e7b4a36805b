"""A fit as tables: a row for each layer, and a row for each frame."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage
from scipy.sparse import csr_array

from ldt_ppl.diagnostics.motion import dynamics
from ldt_ppl.result import Result, fitted_video
from ldt_ppl.video.footage import clip_edges

DOUBT = 0.05  # a pixel with less probability is not in a layer, and one with less doubt is
SIZEABLE = 9  # fitted pixels


def layers(result: Result) -> pd.DataFrame:
    labels, probs, zoom = result.labels.values, result.label_probs.values, _zoom(result.video)
    members = np.equal.outer(np.arange(result.n_layers), labels)
    # Borders and rivals move many pixels together, so the doubts are added up, not averaged out.
    sets = {
        "area": members,
        "area_low": members & (probs >= 1 - DOUBT),
        "area_high": members | (probs > DOUBT),
    }
    columns = {name: pixels.sum(axis=(1, 2)) * zoom.prod() for name, pixels in sets.items()}
    columns["share"] = columns["area"] / columns["area"].sum()
    level, _, squares, counts = _sums(fitted_video(result).values, labels, result.n_layers)
    columns |= _by_channel("level", level)
    columns |= _by_channel("contrast", np.sqrt(_ratio(squares, counts.sum(axis=0))))
    motion, empty = dynamics(result), columns["area"] == 0
    for name in ("peak_frequency", "correlation_time", "drift_speed", "drift_direction"):
        if name in motion:
            columns[name] = np.where(empty, np.nan, motion[name])
    columns["time_unit"] = motion.attrs["time_unit"]
    return pd.DataFrame(columns).rename_axis("layer")


def traces(result: Result) -> pd.DataFrame:
    video, labels, k = fitted_video(result), result.labels.values, result.n_layers
    regions, names = _regions(labels, _zoom(video))
    columns = _clock(video)
    for groups, titles in ((labels, [f"layer_{j}" for j in range(k)]), (regions, names)):
        level, sums, _, counts = _sums(video.values, groups, len(titles))
        for title, signal in zip(
            titles, (level + _ratio(sums, counts)).swapaxes(0, 1), strict=True
        ):
            columns |= _by_channel(title, signal)
    return pd.DataFrame(columns).set_index(["clip", "frame"] if "clip" in columns else "frame")


def frame_numbers(video: xr.DataArray) -> np.ndarray:
    """Each frame's number in its source, or in its clip where the clips start differently."""
    if "frame" in video.coords:
        return video["frame"].values
    counts = np.concatenate([np.arange(length) for length in np.diff(clip_edges(video))])
    return video.attrs.get("first_frame", 0) + video.attrs.get("frame_step", 1) * counts


def _clock(video: xr.DataArray) -> dict[str, np.ndarray]:
    frames = frame_numbers(video)
    columns = {"clip": video["clip"].values} if "clip" in video.coords else {}
    columns["frame"] = frames
    if "fps" in video.attrs:
        step = video.attrs.get("frame_step", 1)
        if "frame" in video.coords:  # `fps` is of the frames that were kept
            step = np.diff(frames[len(frames) > 2 :]).mean()
        columns["time"] = frames / (step * video.attrs["fps"])
    return columns


def _zoom(video: xr.DataArray) -> np.ndarray:
    return np.divide(video.attrs.get("source_shape", video.shape[1:3]), video.shape[1:3])


def _regions(labels: np.ndarray, zoom: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """An image of the sizeable regions' numbers, largest first in each layer, and their names.
    A name holds the place, in the source, of the pixel that is deepest inside."""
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
            row, col = ((place + 0.5) * zoom).astype(int)
            names.append(f"layer_{layer}_row_{row}_col_{col}")
    return regions, names


def _sums(video: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """For each group and channel: its mean; in each frame, the sum of its values' distances from
    their pixels' means; the total of their squares; and in each frame, their number.

    A mean signal that is built from these doesn't jump when a bright pixel goes missing.
    """
    (inside,) = np.nonzero(groups.ravel() >= 0)
    member = csr_array((np.ones(len(inside)), (groups.flat[inside], inside)), (count, groups.size))
    frames = video.reshape(len(video), groups.size, -1)
    seen = np.isfinite(frames)
    mean = _ratio(frames.sum(axis=0, dtype=float, where=seen), seen.sum(axis=0))
    level = _ratio(member @ np.nan_to_num(mean), member @ (1.0 * seen.any(axis=0)))
    sums, counts = np.zeros((2, len(video), *level.shape))
    squares = np.zeros(mean.shape)
    for t, frame in enumerate(frames):
        change = np.where(seen[t], frame - mean, 0)
        sums[t], counts[t] = member @ change, member @ (1.0 * seen[t])
        squares += change**2
    return level, sums, member @ squares, counts


def _ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan)


def _by_channel(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    if values.shape[1] == 1:
        return {name: values[:, 0]}
    return {f"{name}_channel_{channel}": column for channel, column in enumerate(values.T)}
