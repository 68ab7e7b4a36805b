"""Match label images, whatever numbers they give their layers."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ldt_ppl.errors import InputError


def frequencies(draws: np.ndarray, n_layers: int) -> np.ndarray:
    """How often each pixel has each label: (layer, ...) from (draw, ...) labels."""
    return np.stack([np.mean(draws == j, axis=0) for j in range(n_layers)])


def best_order(probs: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the old layer for each new number, such that `probs` overlap `reference` most.

    Layers that find no partner take the numbers that are left.
    """
    if probs.shape[1:] != reference.shape[1:]:
        raise InputError(
            f"Labels of shape {probs.shape[1:]} cannot be aligned with {reference.shape[1:]}. "
            "Pass two segmentations of frames of one size."
        )
    k = len(probs)
    overlap = np.zeros((k, k))
    overlap[: len(reference)] = reference[:k].reshape(-1, probs[0].size) @ probs.reshape(k, -1).T
    return linear_sum_assignment(overlap, maximize=True)[1]


def renumber(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Give the layer `order[j]` the number j. The label -1 stays."""
    return np.append(np.argsort(order), -1).astype(labels.dtype)[labels]
