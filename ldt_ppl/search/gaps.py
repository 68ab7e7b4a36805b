"""Fill missing values in a way that keeps both the rhythm of a pixel and its borders."""

import numpy as np

from ldt_ppl.video.grid import OFFSETS, ends
from ldt_ppl.video.signals import dot

ROUNDS = 3


def fill_gaps(series: np.ndarray) -> None:
    """Replace the NaNs of (row, col, channel, time) series, in place.

    A gap is first bridged by a straight line in time. It then takes the bend that its neighbours
    show in that frame, from each as far as their bends agree with its own in other frames.
    """
    missing = np.isnan(series)
    if not missing.any():
        return
    time = np.arange(series.shape[-1])
    for pixel in zip(*np.nonzero(missing.any(axis=-1)), strict=True):
        known = ~missing[pixel]
        series[pixel] = np.interp(time, time[known], series[pixel][known]) if known.any() else 0
    missing &= ~missing.all(axis=-1, keepdims=True)
    rows, cols, *within = at = np.nonzero(missing)
    for _ in range(ROUNDS if len(rows) else 0):
        bend = np.zeros_like(series)
        bend[..., 1:-1] = series[..., 1:-1] - (series[..., :-2] + series[..., 2:]) / 2
        own, bend[at] = bend[at], 0
        energy, total, weight = dot(bend, bend) + 1e-9, 0.0, 1e-6
        for offset in OFFSETS:
            pair = ends(series.shape, offset)
            shared = np.maximum(dot(bend[pair[0]], bend[pair[1]]), 0)
            for way, (here, there) in ((1, pair), (-1, pair[::-1])):
                slope, trust = np.zeros((2, *energy.shape), series.dtype)
                slope[here] = shared / energy[there]
                trust[here] = (slope[here] * shared / energy[here]) ** 2
                row, col = (
                    (rows + way * offset[0]) % len(trust),
                    (cols + way * offset[1]) % trust.shape[1],
                )
                share = trust[rows, cols] * ~missing[row, col, *within]
                total = total + share * slope[rows, cols] * bend[row, col, *within]
                weight = weight + share
        series[at] += total / weight - own
