"""From the values of any video that the package returns to 8-bit RGB pictures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ldt_ppl.checks import MAX_LAYERS, finite_array
from ldt_ppl.errors import InputError
from ldt_ppl.labels.pictures import PALETTE
from ldt_ppl.video.footage import video_array

EXTREME = 0.02  # percent of the values at each end, so that a hot pixel doesn't darken the rest


def some_frames(video: np.ndarray) -> np.ndarray:
    return video[:: -(-len(video) // 16)]


def shading(video: Any, value_range: Any = None) -> Callable[[np.ndarray], np.ndarray]:
    """The function that turns each frame of `video` into a (row, col, 3) picture."""
    if value_range is not None:
        limits = finite_array(value_range, "value_range")
        if limits.shape != (2,) or limits[0] >= limits[1]:
            raise InputError(
                f"value_range is {limits.tolist()}. Pass (low, high) with low below high."
            )
        return partial(_rgb, limits=limits)
    if _is_labels(video):
        return partial(np.take, PALETTE, axis=0)
    return partial(_rgb, limits=np.array(shown_range(video)))


def _is_labels(video: Any) -> bool:
    array = video_array(video)
    named = getattr(video, "name", None) == "labels" and array.dtype.kind in "iu"
    likely = array.ndim == 3 and (named or array.dtype == np.int8)
    return likely and array.min() >= -1 and array.max() < MAX_LAYERS


def shown_range(video: Any) -> tuple[float, float]:
    """The values to show as black and as white. An 8-bit source keeps its brightness."""
    array = video_array(video)
    if array.dtype.kind == "b":
        return 0.0, 1.0
    if array.dtype == np.uint8:
        return 0.0, 255.0
    values = array.flat[:: array.size // 2_000_003 * 2 + 1].astype(float)
    if not (values := values[np.isfinite(values)]).size:
        return 0.0, 1.0
    low, high = np.percentile(values, (EXTREME, 100 - EXTREME))
    if low == high:
        low, high = values.min(), values.max()
    from_bytes = getattr(video, "attrs", {}).get("source_dtype") == "uint8"
    if from_bytes and 1 < high < 2 * 255 and low > -high / 2:  # attrs outlive `video / 255`
        return 0.0, 255.0
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0) or 1.0)


def _rgb(frame: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """NaN is black. Two channels are shown as red and green, and a fourth is dropped."""
    scaled = np.clip((np.atleast_3d(frame)[..., :3] - limits[0]) / np.ptp(limits), 0, 1)
    rgb = np.zeros((*frame.shape[:2], 3), np.uint8)
    rgb[..., : 2 if scaled.shape[2] == 2 else 3] = np.rint(255 * np.nan_to_num(scaled))
    return rgb
