"""How strongly neighbouring pixels change together. A border between layers cuts that tie."""

import numpy as np

from ldt_ppl.records.footage import Footage
from ldt_ppl.records.grid import OFFSETS, ends

WEAKEST = 0.35
BLOCK = 500_000  # values handled at once


def edge_strengths(footage: Footage) -> np.ndarray:
    """(4, row, col) numbers in (0, 1]: low on edges that look like a border."""
    return WEAKEST + (1 - WEAKEST) * np.clip(_edge_correlations(footage), 0, 1) ** 2


def _edge_correlations(footage: Footage) -> np.ndarray:
    """(4, row, col): the mean of the correlations of two pixels' values and of their changes."""
    rows, cols = footage.inside.shape
    rho = np.zeros((len(OFFSETS), rows, cols))
    height = max(BLOCK // footage.video[:, 0].size, 4)
    for top in range(0, rows, height):
        band = slice(top, top + height + 1)  # one more row, for the edges that point down
        y = (footage.video[:, band] - footage.pixel_mean[band]) / np.sqrt(footage.variance)
        y = y.reshape(*y.shape[:3], -1).astype(np.float32)
        y[:, ~footage.inside[band]] = np.nan
        change = np.diff(y, axis=0)
        change /= np.sqrt(np.abs(change) + 0.01)  # a few large events must not decide
        rho[:, top : top + height] = (_correlations(y) + _correlations(change))[:, :height] / 2
    return rho


def _correlations(y: np.ndarray) -> np.ndarray:
    """Of (time, row, col, channel) series with mean zero, over the values seen in both."""

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("trck,trck->rc", a, b)

    seen = (~np.isnan(y)).astype(np.float32)
    y = np.where(seen, y, 0)
    squares = y**2 + 1e-4 * seen
    rho = np.zeros((len(OFFSETS), *y.shape[1:3]))
    for edges, offset in zip(rho, OFFSETS, strict=True):
        here, there = ends(y.shape[1:3], offset)
        energy = dot(squares[:, *here], seen[:, *there]) * dot(squares[:, *there], seen[:, *here])
        edges[here] = dot(y[:, *here], y[:, *there]) / np.sqrt(energy + 1e-12)
    return rho
