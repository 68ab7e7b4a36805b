"""How strongly neighbouring pixels change together. A border between layers cuts that tie."""

import numpy as np

from ldt_ppl.records.footage import Footage
from ldt_ppl.records.grid import OFFSETS, ends


def edge_strengths(footage: Footage) -> np.ndarray:
    """(4, row, col) numbers in (0, 1]: low on edges that look like a border."""
    video = np.where(footage.seen(), footage.video - footage.pixel_mean, np.nan)
    change = np.nan_to_num(np.diff(video.reshape(*video.shape[:3], -1).mean(axis=3), axis=0))
    change = np.sign(change) * np.sqrt(np.abs(change) / np.sqrt(footage.variance))
    change /= np.sqrt(np.sum(change**2, axis=0) + 1e-6)
    rho = np.zeros((4, *footage.inside.shape))
    for edges, offset in zip(rho, OFFSETS, strict=True):
        here, there = ends(footage.inside.shape, offset)
        edges[here] = np.einsum("trc,trc->rc", change[:, *here], change[:, *there])
    return 0.1 + 0.9 * np.clip(rho / 0.5, 0, 1) ** 2
