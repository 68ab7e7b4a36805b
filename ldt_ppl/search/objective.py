"""The cost of grouping regions into layers, and the two greedy moves that lower it.

    cost = Σ over layers of area · Σ over descriptors of weight · log det(covariance + floor)
         + Σ over pairs of regions in different layers of their tie

The first term is the likelihood of the cells' coordinates when each layer draws its cells from a
Gaussian of its own, so a varied texture gains little from being cut in two. The second is the
price of the borders.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ldt_ppl.runtime.compiling import kernel

DIM = 6  # coordinates in each descriptor; a constant, so that the loops over them unroll
WIDTH = DIM + DIM * (DIM + 1) // 2
FLOOR = 0.25  # in units of the variance between neighbouring cells
PRIOR_AREA = 0.01  # adds this, over a layer's area, to the floor: a few cells prove no likeness
LEAST_GAIN = 1e-9
MAX_SWEEPS = 50


class Regions(NamedTuple):
    sums: np.ndarray  # (R, 1 + V · WIDTH): area, then area × coordinates and their products
    ties: np.ndarray  # (R, R) symmetric, with a zero diagonal
    weights: np.ndarray  # (V,)

    def joined(self, groups: np.ndarray) -> "Regions":
        """One region for each of the `groups`, which are numbered from 0."""
        member = membership(groups)
        ties = member @ (member @ self.ties).T
        np.fill_diagonal(ties, 0.0)
        return Regions(member @ self.sums, ties, self.weights)


def moments(area: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    """The `sums` of cells with these (descriptor, cell, DIM) coordinates."""
    i, j = np.triu_indices(DIM)
    columns = [part for x in descriptors for part in (x, x[:, i] * x[:, j])]
    return np.ascontiguousarray(np.column_stack([np.ones(len(area)), *columns]) * area[:, None])


def membership(groups: np.ndarray) -> sparse.csc_array:
    """The (group, item) matrix that sums the items of each group."""
    count = len(groups)
    return sparse.csc_array((np.ones(count, np.float32), groups, np.arange(count + 1)))


@kernel(fastmath=True)
def _spread(
    sums: np.ndarray, a: int, b: int, sign: float, weights: np.ndarray, work: np.ndarray
) -> float:
    """The first term of the cost, for a layer with sums[a] + sign · sums[b]. `work` is scratch."""
    area = sums[a, 0] + sign * sums[b, 0]
    if area <= 1e-12:
        return 0.0
    total, scale = 0.0, 1.0 / area
    for v in range(len(weights)):
        at = np.uintp(1 + v * WIDTH)
        for i in range(DIM):
            work[DIM, i] = (sums[a, at] + sign * sums[b, at]) * scale
            at += np.uintp(1)
        for i in range(DIM):
            for j in range(i, DIM):
                second = (sums[a, at] + sign * sums[b, at]) * scale
                work[i, j] = second - work[DIM, i] * work[DIM, j]
                at += np.uintp(1)
        determinant = 1.0
        for i in range(DIM):  # Gaussian elimination of the upper triangle
            pivot = max(work[i, i] + FLOOR + PRIOR_AREA * scale, FLOOR)
            determinant *= pivot
            for j in range(i + 1, DIM):
                factor = work[i, j] / pivot
                for k in range(j, DIM):
                    work[j, k] -= factor * work[i, k]
        total += weights[v] * np.log(determinant)
    return area * total


@kernel()
def _add(rows: np.ndarray, a: int, source: np.ndarray, b: int, sign: float) -> None:
    for i in range(rows.shape[1]):
        rows[a, i] += sign * source[b, i]


@kernel()
def _merge(
    regions: Regions, first: np.ndarray, second: np.ndarray, groups: np.ndarray, merges: int
) -> None:
    sums, ties, weights = regions
    work = np.empty((DIM + 1, DIM))
    own, change = np.empty(len(sums)), np.empty(len(first))
    for i in range(len(sums)):
        own[i] = _spread(sums, i, i, 0.0, weights, work)
    kept, gone, pairs, met = -1, -1, len(first), np.zeros(len(sums))
    for turn in range(1, merges + 1):
        best, lowest, listed, pairs = -1, np.inf, pairs, 0
        for e in range(listed):  # the pairs that remain move to the front
            a = kept if first[e] == gone else first[e]
            b = kept if second[e] == gone else second[e]
            cost = change[e]
            if kept < 0 or kept == a or kept == b:  # noqa: SIM109  (a tuple is slow here)
                if a == b or (kept >= 0 and met[a + b - kept] == turn):  # the same pair again
                    continue
                met[a + b - kept if kept >= 0 else 0] = turn
                cost = _spread(sums, a, b, 1.0, weights, work) - own[a] - own[b] - ties[a, b]
            first[pairs], second[pairs], change[pairs] = a, b, cost
            if cost < lowest:
                best, lowest = pairs, cost
            pairs += 1
        if best < 0:
            return
        kept, gone = first[best], second[best]
        _add(sums, kept, sums, gone, 1.0)
        own[kept] = _spread(sums, kept, kept, 0.0, weights, work)
        for i in range(len(sums)):
            if ties[gone, i]:
                ties[i, kept] = ties[kept, i] = ties[kept, i] + ties[gone, i]
            groups[i] = kept if groups[i] == gone else groups[i]


def merge(regions: Regions, allowed: np.ndarray, count: int) -> np.ndarray:
    """Join the cheapest of the (2, E) `allowed` pairs until `count` groups or no pairs remain."""
    first, second = np.array(allowed, dtype=np.intp, order="C")
    groups = np.arange(len(regions.sums))
    scratch = Regions(regions.sums.copy(), regions.ties.copy(), regions.weights)
    _merge(scratch, first, second, groups, len(groups) - count)
    return np.unique(groups, return_inverse=True)[1]


@kernel()
def _descend(regions: Regions, layers: np.ndarray, pull: np.ndarray, members: np.ndarray) -> float:
    """Returns the cost's first term. Each layer's sums follow those of the regions."""
    (sums, ties, weights), count = regions, len(layers)
    work, own = np.empty((DIM + 1, DIM)), np.empty(len(members))
    for j in range(len(members)):
        own[j] = _spread(sums, count + j, j, 0.0, weights, work)
    for _ in range(MAX_SWEEPS):
        settled = True
        for i in range(count):
            new = old = layers[i]
            if members[old] == 1:
                continue
            without = _spread(sums, count + old, i, -1.0, weights, work)
            lowest, best = own[old] - without - pull[old, i] - LEAST_GAIN, 0.0
            for j in range(len(members)):
                if j != old:
                    joined = _spread(sums, count + j, i, 1.0, weights, work)
                    if joined - own[j] - pull[j, i] < lowest:
                        new, lowest, best = j, joined - own[j] - pull[j, i], joined
            if new != old:
                for j, sign, spread in ((old, -1.0, without), (new, 1.0, best)):
                    _add(sums, count + j, sums, i, sign)
                    _add(pull, j, ties, i, sign)
                    members[j], own[j] = members[j] + sign, spread
                layers[i], settled = new, False
        if settled:
            break
    return sum(own)


def descend(regions: Regions, layers: np.ndarray, n_layers: int) -> float:
    """Move each region in turn to its best layer, in place, until none moves; return the cost.

    No layer loses its last region.
    """
    each = np.arange(n_layers)[:, None]
    member = 1.0 * (layers == each)
    sums, pull = np.vstack([regions.sums, member @ regions.sums]), member @ regions.ties
    spread = _descend(regions._replace(sums=sums), layers, pull, member.sum(axis=1))
    return spread + np.vdot(pull, layers != each) / 2
