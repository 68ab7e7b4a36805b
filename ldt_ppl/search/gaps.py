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
    for _ in range(ROUNDS):
        bend = np.zeros_like(series)
        bend[..., 1:-1] = -np.diff(series, 2) / 2
        measured = np.where(missing, 0, bend)
        energy = dot(measured, measured) + 1e-9
        total, weight = np.zeros_like(series), np.full_like(series, 1e-6)
        for offset in OFFSETS:
            pair = ends(series.shape, offset)
            shared = np.maximum(dot(measured[pair[0]], measured[pair[1]]), 0)
            for here, there in (pair, pair[::-1]):
                slope = (shared / energy[there])[..., None, None]
                trust = (slope * (shared / energy[here])[..., None, None]) ** 2 * ~missing[there]
                total[here] += trust * slope * bend[there]
                weight[here] += trust
        series += missing * (total / weight - bend)
