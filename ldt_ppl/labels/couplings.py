"""How strongly neighbouring pixels change together. A border between layers cuts that tie."""

import numpy as np

from ldt_ppl.runtime.threads import for_blocks
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import OFFSETS
from ldt_ppl.video.signals import correlation, dot

PLAIN = 1.0  # the coupling that suits independent pixels
WEAKEST = 0.35  # an edge between unrelated pixels, as a share of the strongest
FULLY_TIED = 0.3  # a video's typical correlation, above which `strength` applies in full
BLOCK = 500_000  # values handled at once


def edge_couplings(footage: Footage, strength: float) -> np.ndarray:
    """(4, row, col) couplings, low on edges that look like a border.

    The models count neighbouring pixels as independent evidence. That error grows with the values
    seen at each pixel and with how alike neighbours are, so the couplings do too.
    """
    rho, seen = _edge_correlations(footage), footage.seen()
    energy = sum(
        np.where(ok, y - footage.pixel_mean, 0) ** 2
        for y, ok in zip(footage.video, seen, strict=True)
    )
    energy = np.sum(np.reshape(energy, (*footage.inside.shape, -1)), axis=2)
    tied = np.clip(np.average(rho[:2].mean(axis=0), weights=energy) / FULLY_TIED, 0, 1)
    strongest = tied * strength * seen.sum() / footage.inside.sum()
    return np.maximum(strongest * (WEAKEST + (1 - WEAKEST) * np.clip(rho, 0, 1) ** 2), PLAIN)


def _edge_correlations(footage: Footage) -> np.ndarray:
    """(4, row, col): the mean of the correlations of two pixels' values and of their changes."""
    rho = np.zeros((len(OFFSETS), *footage.inside.shape))

    def block(rows: slice) -> None:
        band = slice(rows.start, rows.stop + 1)  # one more row, for the edges that point down
        y = (footage.video[:, band] - footage.pixel_mean[band]) / np.sqrt(footage.variance)
        y = y.reshape(*y.shape[:3], -1).astype(np.float32)
        y[:, ~footage.inside[band]] = np.nan
        change = np.diff(y, axis=0)
        change /= np.sqrt(np.abs(change) + 0.01)  # a few large events must not decide
        rho[:, rows] = (_correlations(y) + _correlations(change))[:, : rows.stop - rows.start] / 2

    for_blocks(block, len(footage.inside), max(BLOCK // footage.video[:, 0].size, 4))
    return rho


def _correlations(y: np.ndarray) -> np.ndarray:
    """Of (time, row, col, channel) series with mean zero, allowing for the values not seen."""
    y = np.moveaxis(y, 0, -1)
    seen = (~np.isnan(y)).astype(np.float32)
    y, count = np.where(seen, y, 0), seen.sum(axis=(2, 3))
    y /= np.sqrt(dot(y, y) + 1e-4 * count + 1e-12)[..., None, None]
    seen /= np.sqrt(count + 1e-12)[..., None, None]
    return np.array([correlation(y, y, o) / (correlation(seen, seen, o) + 1e-6) for o in OFFSETS])
