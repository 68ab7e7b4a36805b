"""Rival segmentations: keep the distinct ones, weigh them, and mix them into probabilities."""

import numpy as np
import xarray as xr
from scipy import ndimage

from ldt_ppl.labels.matching import best_order, renumber
from ldt_ppl.search.reduced import step_of
from ldt_ppl.search.settling import BAND

MOST = 8
DISTINCT = 0.02  # the share of the frame on which two rivals must differ


def members(labels: np.ndarray, n_layers: int) -> np.ndarray:
    """(layer, ...): 1 where a label is that layer."""
    return np.equal.outer(np.arange(n_layers), labels).astype(np.float32)


def aligned(labels: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`labels`, renumbered to overlap the (layer, ...) `reference` the most."""
    return renumber(labels, best_order(members(labels, len(reference)), reference))


def distinct(
    groupings: list[np.ndarray], scores: np.ndarray, shares: np.ndarray, area: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Keep the best of each set of like groupings, with the sum of the set's `shares`.

    They come heaviest first, and are numbered alike. `area` is that of each item that they group.
    """
    kept: list[np.ndarray] = []
    weights, n_layers = np.zeros(len(groupings)), groupings[0].max() + 1
    for i in sorted(np.flatnonzero(shares), key=lambda i: -scores[i].round(3)):
        turned = [aligned(groupings[i], members(z, n_layers) * area) for z in kept]
        like = [np.sum(area * (a != b)) <= DISTINCT for a, b in zip(turned, kept, strict=True)]
        weights[[*like, True].index(True)] += shares[i]
        if not any(like):
            kept.append(turned[0] if kept else groupings[i])
    order = np.argsort(-weights[: len(kept)], kind="stable")[:MOST]
    return [kept[i] for i in order], weights[order] / weights[order].sum()


def consensus(alternatives: xr.DataArray) -> np.ndarray:
    """(row, col): the label with the most weight. If that would lose a layer, the first rival."""
    rivals, weights = alternatives.values, alternatives.weight.values
    votes = np.array([np.tensordot(weights, rivals == z, 1) for z in rivals])
    labels = np.take_along_axis(rivals, votes.argmax(axis=0)[None], axis=0)[0]
    return labels if len(np.unique(labels)) == len(np.unique(rivals[0])) else rivals[0].copy()


def mixed(alternatives: xr.DataArray, posterior: np.ndarray) -> np.ndarray:
    """Mix a fit's `posterior` with the rivals, into (layer, row, col) label probabilities.

    The fit started from the `consensus` of the `alternatives`. Where a rival agrees with that
    start, the posterior speaks for it; elsewhere its own label does. Near a border, the region
    beyond it then takes the share `doubt`.
    """
    start, weights = consensus(alternatives), alternatives.weight.values
    probs = posterior * np.tensordot(weights, alternatives.values == start, 1)
    for labels, weight in zip(alternatives.values, weights, strict=True):
        rows, cols = np.nonzero(labels != start)
        probs[labels[rows, cols], rows, cols] += weight
    doubt = np.asarray(alternatives.coords.get("doubt", np.zeros(start.shape)))
    labels, size = probs.argmax(axis=0), 2 * BAND * step_of(start.shape) + 1
    high = ndimage.maximum_filter(np.where(start >= 0, labels, -1), size)
    low = ndimage.minimum_filter(np.where(start >= 0, labels, len(probs)), size)
    rows, cols = np.nonzero((doubt > 0) & (start >= 0) & (low < high))
    own, other = labels[rows, cols], np.where(labels == low, high, low)[rows, cols]
    moved = doubt[rows, cols] * (probs[own, rows, cols] - probs[other, rows, cols])
    probs[own, rows, cols] -= moved
    probs[other, rows, cols] += moved
    return probs
