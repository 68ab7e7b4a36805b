"""What speaks for or against a border between two cells.

A texture may change gradually across the frame, but its neighbours go on predicting each other.
At a true border they stop, and the cells' models jump by more than they do on either side.
"""

import numpy as np
from scipy import ndimage

from ldt_ppl.video.signals import correlation

SLOPE = 2.5  # cues that are 1 / SLOPE standard deviations above the usual make a border free
REACH = 5  # pixels: far enough to see across a blurred border
NOISE = 0.1  # correlations below about this can't be told from none


def touching_pairs(cells: np.ndarray) -> np.ndarray:
    """(2, E): the pairs of cells that are neighbours, the lower number first."""
    pairs = np.hstack([[z[:-1].ravel(), z[1:].ravel()] for z in (cells, cells.T)])
    low, high = np.sort(pairs, axis=0)
    count = cells.max() + 1
    return np.array(np.divmod(np.unique((low * count + high)[low != high]), count))


def border_cues(
    cells: np.ndarray,
    touching: np.ndarray,
    scaled: np.ndarray,
    seen: np.ndarray,
    models: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Measure the border of each pair of `touching` cells: its length, and how sharp it is.

    Lengths are in sides of the frame. Sharpness is the share of its price that a border saves, by
    the mean of four cues. `scaled` holds unit series, and `models` the (cell, coordinate) local
    models.
    """
    count = cells.max() + 1
    keys, sums = touching[0] * count + touching[1], np.zeros((6, touching.shape[1]))
    for z, series, ok in ((cells, scaled, seen), (cells.T, scaled.swapaxes(0, 1), seen.T)):
        row, col = np.nonzero(z[:-1] != z[1:])
        low, high = np.sort([z[row, col], z[row + 1, col]], axis=0)
        edge = np.searchsorted(keys, low * count + high)
        real = ok[row, col] & ok[row + 1, col]  # a filled hole has a seam down its middle
        values = [np.ones(len(row)), *(real * x for x in _across_rows(z, series, models, row, col))]
        sums += [np.bincount(edge, x, len(keys)) for x in values]
    length, measured, cues = sums[0], sums[1], sums[2:]
    cues = (cues - np.outer(cues.sum(axis=1) / max(measured.sum(), 1), measured)) / length
    cues /= np.sqrt(cues**2 @ length / max(length.sum(), 1) + NOISE**2)[:, None]
    return length / np.sqrt(cells.size), SLOPE * cues.mean(axis=0)


def _across_rows(
    cells: np.ndarray, series: np.ndarray, models: np.ndarray, row: np.ndarray, col: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For the edges below these pixels: ones, and then the cues, which are high at a border."""

    def at(image: np.ndarray, shift: int, margin: int = 0) -> np.ndarray:
        return image[np.clip(row + shift, 0, max(len(image) - 1 - margin, 0)), col]

    def apart(first: int, second: int) -> np.ndarray:
        step = models[at(cells, first)] - models[at(cells, second)]
        return np.log1p(np.mean(step**2, axis=1))

    def log(rho: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(rho, 0) + NOISE)

    near = correlation(series, series, (1, 0))
    usual = ndimage.uniform_filter1d(near, 3, axis=1)
    dip = log(np.minimum(at(usual, -1, 1), at(usual, 1, 1))) - log(at(near, 0))
    reach = at(correlation(series, series, (REACH, 0)), -(REACH // 2), REACH)
    flanks = apart(-2, -2 - REACH) + apart(3, 3 + REACH)
    return np.ones(len(row)), dip, -reach, apart(0, 1), -flanks
