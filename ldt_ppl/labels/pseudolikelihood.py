"""Potts parameters that maximise Π p(zᵢ | neighbours), which needs no normaliser."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ldt_ppl.errors import InputError
from ldt_ppl.video.grid import OFFSETS, ends

# In a clean drawing every pixel sides with most of its neighbours, and the maximum is at
# infinity. A wide Gaussian penalty, of this standard deviation, keeps the estimate finite.
PENALTY_SD = 10.0


def _neighbor_counts(labels: np.ndarray, n_layers: int, directions: int) -> np.ndarray:
    member = labels[..., None] == np.arange(n_layers)
    counts = np.zeros(member.shape, dtype=np.int8)
    for offset in OFFSETS[:directions]:
        here, there = ends(labels.shape, offset)
        counts[here] += member[there]
        counts[there] += member[here]
    return counts


def estimate(images: list[np.ndarray], directions: int) -> tuple[float, np.ndarray]:
    """The coupling, and weights that sum to one."""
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
