"""Hot pixels: specks that flicker far more than all around them, or are stuck while those move."""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.measures import Summary, shrunk

LOUDER = 4.0  # times the change of any neighbour; more for a speck of several pixels
SHORT = 40  # frames; in fewer, one raindrop can make a pixel loud
VISIBLE = 0.04  # of the span
SPECK = 4  # pixels; a lens spreads a real light over more
APART = 0.15  # of the span: how far a stuck pixel is from its neighbours
NOISY = 0.002  # of the span: the least change in neighbours that no codec has frozen


def find_hot_pixels(summary: Summary, frames: int) -> np.ndarray:
    """True for each hot pixel."""
    seen = summary.seen
    if min(seen.shape) < 5:
        return np.zeros_like(seen)
    step = np.nan_to_num(np.fmax.reduce(summary.step, axis=-1)) / summary.span
    loud = step > np.maximum(LOUDER / 2 * ndimage.median_filter(step, 3, mode="mirror"), VISIBLE)
    size = _sizes(loud)
    around = _greatest_around(step, seen & ~loud)
    louder = LOUDER * np.sqrt(size * max(1, SHORT / frames))
    flickering = loud & (size <= SPECK) & (step > louder * around)

    frozen = seen & (step == 0)
    stuck = frozen & (_sizes(frozen) <= SPECK)
    if stuck.any():
        grey, others = shrunk(summary.mean, 1) / summary.mean.shape[2], seen & ~frozen
        apart = np.maximum(*(x - _greatest_around(x, others) for x in (grey, -grey)))
        stuck &= (apart > APART * summary.span) & (-_greatest_around(-step, others) > NOISY)
    return flickering | stuck


def _sizes(marked: np.ndarray) -> np.ndarray:
    """For each marked pixel, the size of its connected piece."""
    pieces = ndimage.label(marked, np.ones((3, 3)))[0]
    return np.bincount(pieces.ravel())[pieces]


def _greatest_around(image: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Over each pixel's neighbours that are `among`; NaN if it has none."""
    greatest = ndimage.maximum_filter(np.where(among, image, -np.inf), 3)
    return np.where(np.isinf(greatest), np.nan, greatest)
