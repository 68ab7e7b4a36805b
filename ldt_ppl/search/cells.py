"""Cut the frame into small cells that rarely straddle a border between layers."""

import numpy as np

from ldt_ppl.search.objective import membership
from ldt_ppl.video.grid import GOLDEN, OFFSETS, ends

BALANCE = 0.7  # the power of size in the cost of a merge; 1 is Ward's rule


def make_cells(
    unlikeness: np.ndarray, features: np.ndarray, seen: np.ndarray, count: int
) -> np.ndarray:
    """Number about `count` cells from 0, with -1 where a pixel is not `seen`.

    Neighbours merge, in rounds, by the mean `unlikeness` (2, row, col) of the edges between them
    plus the squared distance between their mean `features` (row, col, feature).
    """
    cells = np.where(seen, np.cumsum(seen).reshape(seen.shape) - 1, -1)
    pairs, summed = _edges(cells, unlikeness)
    length, area, sums = np.ones(len(summed)), np.ones(seen.sum()), features[seen]
    owner = np.arange(len(area))
    while (n := len(area)) > count and len(summed):
        means = sums / area[:, None]
        apart = means[pairs[0]] - means[pairs[1]]
        cost = (summed / length + np.vecdot(apart, apart)) / np.sum(1 / area[pairs], 0) ** BALANCE
        kept, gone = pairs[:, _matching(pairs, cost, n)[: n - count]]
        target = np.arange(n)
        target[gone] = kept
        target = np.unique(target, return_inverse=True)[1]
        member = membership(target)
        owner, area, sums = target[owner], member @ area, member @ sums
        low, high = np.sort(target[pairs], axis=0)
        between = low != high
        keys, edge = np.unique((low * n + high)[between], return_inverse=True)
        pairs = np.array(np.divmod(keys, n))
        summed, length = np.bincount(edge, summed[between]), np.bincount(edge, length[between])
    cells[seen] = owner
    return cells


def _edges(cells: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs, kept = [], []
    for image, offset in zip(values, OFFSETS, strict=False):
        here, there = ends(cells.shape, offset)
        both = (cells[here] >= 0) & (cells[there] >= 0)
        pairs.append([cells[here][both], cells[there][both]])
        kept.append(image[here][both])
    return np.concatenate(pairs, axis=1), np.concatenate(kept)


def _matching(pairs: np.ndarray, cost: np.ndarray, n_cells: int) -> np.ndarray:
    """Of the cheapest quarter of the pairs, those that are the cheapest of both their cells."""
    # Equal costs, as in a still area, are taken in a scattered order: in raster order only one
    # pair would merge in each round. Rounding keeps the last digits of the input from mattering.
    scattered = np.argsort(np.arange(len(cost)) * GOLDEN % 1)
    order = scattered[np.argsort(cost[scattered].round(5), kind="stable")][: len(cost) // 4 + 1]
    rank, best = np.arange(len(order)), np.full(n_cells, len(order))
    for end in pairs[:, order]:
        np.minimum.at(best, end, rank)
    return order[(best[pairs[:, order]] == rank).all(axis=0)]
