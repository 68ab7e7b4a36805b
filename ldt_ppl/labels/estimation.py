"""Estimate the Potts prior: a coupling for each edge from a video, or one from label images."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ldt_ppl.errors import InputError
from ldt_ppl.runtime.threads import for_blocks
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import OFFSETS, ends
from ldt_ppl.video.signals import correlation, dot

PLAIN = 1.0  # the coupling that suits independent pixels
WEAKEST = 0.35  # an edge between unrelated pixels, as a share of the strongest
FULLY_TIED = 0.3  # a video's typical correlation, above which `strength` applies in full
BLOCK = 250_000  # values handled at once
# In a clean drawing every pixel sides with most of its neighbours, and the maximum is at
# infinity. A wide Gaussian penalty, of this standard deviation, keeps the estimate finite.
PENALTY_SD = 10.0


def edge_couplings(footage: Footage, strength: float) -> np.ndarray:
    """(4, row, col) couplings, low on edges that look like a border.

    The models count neighbouring pixels as independent evidence. That error grows with the values
    seen at each pixel and with how alike neighbours are, so the couplings do too.
    """
    rho, energy = _edge_correlations(footage)
    seen = footage.seen()
    tied = np.clip(np.average(rho[:2].mean(axis=0), weights=energy) / FULLY_TIED, 0, 1)
    strongest = tied * strength * np.count_nonzero(seen) / footage.inside.sum()
    return np.maximum(strongest * (WEAKEST + (1 - WEAKEST) * np.clip(rho, 0, 1) ** 2), PLAIN)


def _edge_correlations(footage: Footage) -> tuple[np.ndarray, np.ndarray]:
    """(4, row, col): the mean of the correlations of two pixels' values and of their changes.

    Also returns each pixel's energy.
    """
    rho, energy = np.zeros((len(OFFSETS), *footage.inside.shape)), np.zeros(footage.inside.shape)

    def block(rows: slice) -> None:
        band = slice(rows.start, rows.stop + 1)  # one more row, for the edges that point down
        y = (footage.video[:, band] - footage.pixel_mean[band]) / np.sqrt(footage.variance)
        y = y.reshape(*y.shape[:3], -1).astype(np.float32)
        y[:, ~footage.inside[band]] = np.nan
        change = np.diff(y, axis=0)
        energy[rows] = np.fmax(y * y, 0).sum(axis=(0, 3))[: rows.stop - rows.start]
        change /= np.sqrt(np.abs(change) + 0.01)  # limits the weight of a few large changes
        rho[:, rows] = (_correlations(y) + _correlations(change))[:, : rows.stop - rows.start] / 2

    for_blocks(block, len(footage.inside), max(BLOCK // footage.video[:, 0].size, 4))
    return rho, energy


def _correlations(y: np.ndarray) -> np.ndarray:
    """(4, row, col): correlations along each edge of centred (time, row, col, channel) series."""
    y = np.moveaxis(y, 0, -1).copy()
    seen = ~np.isnan(y)
    y[~seen], count = 0, seen.sum(axis=(2, 3))
    y /= np.sqrt(dot(y, y) + 1e-4 * count + 1e-12)[..., None, None]
    rho = np.array([correlation(y, y, offset) for offset in OFFSETS])
    if seen.all():
        return rho
    share = (seen / np.sqrt(count + 1e-12)[..., None, None]).astype(np.float32)
    return rho / np.array([correlation(share, share, offset) + 1e-6 for offset in OFFSETS])


def _neighbor_counts(labels: np.ndarray, n_layers: int, directions: int) -> np.ndarray:
    member = labels[..., None] == np.arange(n_layers)
    counts = np.zeros(member.shape, dtype=np.int8)
    for offset in OFFSETS[:directions]:
        here, there = ends(labels.shape, offset)
        counts[here] += member[there]
        counts[there] += member[here]
    return counts


def maximize_pseudolikelihood(
    images: list[np.ndarray], directions: int
) -> tuple[float, np.ndarray]:
    """The coupling, and weights that sum to one, that maximise Π p(zᵢ | neighbours)."""
    used = np.unique(np.concatenate([z[z >= 0] for z in images]))
    k = len(used)
    if k < 2 or used[-1] != k - 1:
        raise InputError(
            f"labels uses the layers {used.tolist()}. Pass images that use two or more layers, "
            "numbered from 0 without gaps."
        )
    pixels = [
        np.column_stack([z[z >= 0], _neighbor_counts(z, k, directions)[z >= 0]]) for z in images
    ]
    patterns, times = np.unique(np.concatenate(pixels), axis=0, return_counts=True)
    chosen, counts = np.eye(k)[patterns[:, 0]], patterns[:, 1:]

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax(theta[0] * counts + theta[1:], axis=1)
        excess = times[:, None] * (np.exp(log_probs) - chosen)
        value = theta @ theta / (2 * PENALTY_SD**2) - times @ np.vecdot(chosen, log_probs)
        return value, np.r_[np.sum(excess * counts), excess.sum(axis=0)] + theta / PENALTY_SD**2

    bounds = [(0, None)] + [(None, None)] * k
    theta = minimize(loss, np.zeros(k + 1), jac=True, bounds=bounds, tol=1e-12).x
    return float(theta[0]), np.exp(log_softmax(theta[1:]))
