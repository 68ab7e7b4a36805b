"""Blur, shrink and enlarge (..., time, row, col) arrays, in float32."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

AXES = -3, -2, -1


def blurred(x: np.ndarray, in_time: float, in_space: float) -> np.ndarray:
    sds = in_time, in_space, in_space
    return ndimage.gaussian_filter(x, sds, output=np.float32, truncate=3, axes=AXES)


def shrunk(x: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    """Means over blocks. The last block of an axis may be short."""
    for axis, step in zip(AXES, steps, strict=True):
        x = np.moveaxis(x, axis, 0)
        total, count = np.zeros_like(x[::step], np.float32), np.bincount(np.arange(len(x)) // step)
        for part in (x[first::step] for first in range(step)):
            total[: len(part)] += part
        x = np.moveaxis((total.T / np.float32(count)).T, 0, axis)
    return x


def enlarged(x: np.ndarray, shape: Sequence[int], steps: Sequence[int]) -> np.ndarray:
    """From such blocks back to `shape`, by straight lines between their centres."""
    for axis, size, step in zip(AXES, shape, steps, strict=True):
        at = np.clip((np.arange(size, dtype=np.float32) + 0.5) / step - 0.5, 0, (size - 1) // step)
        low, high = (x.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
        x = low + (at % 1).reshape(-1, *(1,) * (-1 - axis)) * (high - low)
    return x
