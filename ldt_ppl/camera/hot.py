"""Hot pixels: specks that flicker far more than all around them, or are stuck while those move."""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.measures import Summary

LOUDER = 4.0  # times the change of any neighbour
VISIBLE = 0.04  # of the span
SPECK = 4  # pixels; a lens spreads a real light over more
AROUND = np.ones((3, 3), dtype=bool)


def find_hot_pixels(summary: Summary) -> np.ndarray:
    """True for each pixel that is hot in some channel."""
    hot = np.zeros(summary.seen.shape, dtype=bool)
    if min(hot.shape) < 5:
        return hot
    visible = VISIBLE * summary.span
    for mean, step in zip(*np.moveaxis([summary.mean, summary.step], -1, 1), strict=True):
        seen, step = ~np.isnan(step), np.nan_to_num(step)
        usual = ndimage.median_filter(step, 3, mode="mirror")
        loud = _specks(step > np.maximum(LOUDER / 2 * usual, visible))
        hot |= loud & (step > LOUDER * _greatest_around(step, ~loud & seen))
        stuck = _specks(seen & (step == 0))
        if stuck.any():
            others = ~stuck & seen
            above = mean - _greatest_around(mean, others)
            below = -_greatest_around(-mean, others) - mean
            hot |= stuck & (np.maximum(above, below) > 2 * visible)
    return hot


def _specks(marked: np.ndarray) -> np.ndarray:
    pieces = ndimage.label(marked, AROUND)[0]
    return marked & (np.bincount(pieces.ravel()) <= SPECK)[pieces]


def _greatest_around(image: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Over each pixel's neighbours that are `among`; NaN if it has none."""
    greatest = ndimage.maximum_filter(np.where(among, image, -np.inf), 3)
    return np.where(np.isinf(greatest), np.nan, greatest)
