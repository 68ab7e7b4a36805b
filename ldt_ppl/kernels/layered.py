"""Pixels that load on their layer's state path: y = c·x + noise.

Loadings are (K, M, n). Every function takes the states as `Paths`, so a Gibbs draw and a
variational Gaussian go through the same code.
"""

from collections.abc import Sequence

import numpy as np

from ldt_ppl.kernels.chain import Evidence
from ldt_ppl.kernels.dynamics import Paths
from ldt_ppl.kernels.lanes import LANES, load, store
from ldt_ppl.kernels.linalg import outer, solve_normal
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.threads import for_blocks, map_blocks
from ldt_ppl.video.series import Series

PACK = 4
RARE = 3  # a pixel drawn into a layer fewer times than this says little about its loadings there


def side_by_side(states: np.ndarray) -> np.ndarray:
    """(K, T, n) as (T, K·n), so that one product projects the video on every layer."""
    return np.ascontiguousarray(states.transpose(1, 0, 2)).reshape(
        states.shape[1], states[:, 0].size
    )


@kernel(fastmath=True)
def _explained(loadings: np.ndarray, gram: np.ndarray, b: np.ndarray, j: int) -> np.ndarray:
    """2 c·b - cᵀGc for each row, where layer j's part of `b` is Xᵀy."""
    rows, n = loadings.shape
    pulled = np.dot(loadings, gram)
    result = np.empty(rows)
    for m in range(rows):
        total = 0.0
        for a in range(n):
            total += loadings[m, a] * (2.0 * b[m, j, a] - pulled[m, a])
        result[m] = total
    return result


def residuals(series: Series, paths: Paths, loadings: np.ndarray) -> np.ndarray:
    """(K, M): the expected sum of squared residuals of each series in each layer."""
    k, _, n = paths.mean.shape
    x, gram = side_by_side(paths.mean), paths.gram(series.present)
    explained = np.empty((k, len(series.values)))

    def shared(rows: slice) -> None:
        b = (series.values[rows] @ x).reshape(-1, k, n)
        for j in range(k):
            explained[j, rows] = _explained(loadings[j, rows], gram[j], b, j)

    def own(part: slice) -> None:
        rows = series.gappy[part]
        for j in range(k):
            c = loadings[j, rows]
            pulled = np.matvec(series.own_grams(rows, paths.second[j]), c)
            explained[j, rows] = np.vecdot(c, 2 * series.values[rows] @ paths.mean[j] - pulled)

    for_blocks(shared, len(series.values))
    explained[:, series.count == 0] = 0.0
    for_blocks(own, len(series.gappy))
    return np.subtract(series.energy, explained, out=explained)


def table(series: Series, paths: Paths, loadings: np.ndarray, noise_var: np.ndarray) -> np.ndarray:
    """(K, N): the (expected) log-likelihood of each pixel in each layer, the data term of (14)."""
    result = residuals(series, paths, loadings)
    for row, r in zip(result, noise_var, strict=True):
        row *= -0.5 / r
        row -= 0.5 * np.log(2 * np.pi * r) * series.count
    return series.per_pixel(result)


@kernel()
def _accumulate(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out += left @ right over PACK terms; `right` and `out` hold columns as groups of lanes.

    BLAS spends most of so thin a product on rearranging its arguments.
    """
    for group in range(len(out)):
        for a in range(0, len(left), 2):  # more rows at once would not fit in AVX2's registers
            first, second = load(out, (group, a)), load(out, (group, a + 1))
            for i in range(PACK):
                row = load(right, (i, group))
                first += load(left, (a, i)) * row
                second += load(left, (a + 1, i)) * row
            store(out, (group, a), first)
            store(out, (group, a + 1), second)


@kernel()
def _gather(
    values: np.ndarray, loadings: np.ndarray, weights: np.ndarray, complete: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Σ w y cᵀ over all rows and Σ w c cᵀ over the complete ones. Rows of non-zero weight are
    packed as [y, c], a few at a time, so that one product gives both."""
    rows, frames, n = np.flatnonzero(weights), values.shape[1], loadings.shape[1]
    height, groups = n + n % 2, -(-(frames + n) // LANES)
    weighted, in_lanes = np.zeros((height, PACK)), np.zeros((PACK, groups, LANES))
    packed, sums = in_lanes.reshape(PACK, -1), np.zeros((groups, height, LANES))
    for start in range(0, len(rows), PACK):
        count = min(PACK, len(rows) - start)
        if count < PACK:
            weighted[:] = 0.0
        for i in range(count):
            m = np.uintp(rows[start + i])  # unsigned indices need no check for wrapping around
            weight, counted = weights[m], 1.0 if complete[m] else 0.0
            for t in range(frames):
                packed[i, t] = values[m, t]
            for a in range(n):
                weighted[a, i] = weight * loadings[m, a]
                packed[i, np.uintp(frames + a)] = counted * loadings[m, a]
        _accumulate(weighted, in_lanes, sums)
    result = sums.transpose(0, 2, 1).copy().reshape(-1, height)[:, :n]
    return result[:frames], result[frames : frames + n]


def evidence(
    series: Series, weights: np.ndarray, loadings: Sequence[np.ndarray] | np.ndarray
) -> tuple[Evidence, np.ndarray]:
    """Reduce pixels with (K, N) weights to Σ w c yₜ and Σ w c cᵀ, per layer and frame.

    Also returns Σ w c cᵀ over all series that are seen at all, (K, n, n). Both are linear in the
    weights, so the difference of two label images gives the change in the sums.
    """
    k, n = len(weights), loadings[0].shape[-1]
    w = series.per_series(weights)
    shift, gram = np.zeros((k, series.n_frames, n)), np.zeros((k, n, n))

    def shared(rows: slice) -> list[tuple[np.ndarray, np.ndarray]]:
        y, complete = series.of_layer, series.complete[rows]
        return [_gather(y(j)[rows], loadings[j][rows], w[j, rows], complete) for j in range(k)]

    for layers in map_blocks(shared, len(series.count) if n else 0, 4096):
        for j, (more_shift, more_gram) in enumerate(layers):
            shift[j] += more_shift
            gram[j] += more_gram
    precision = gram[:, None] * series.present[:, None, None]
    for j in range(k if len(series.gappy) else 0):
        members = series.gappy[w[j, series.gappy] != 0]
        for start in range(0, len(members), 1024):
            rows = members[start : start + 1024]
            products = outer(w[j, rows, None] * loadings[j][rows], loadings[j][rows])
            precision[j] += np.tensordot(series.seen[rows].astype(float), products, (0, 0))
            gram[j] += products.sum(axis=0)
    return Evidence(shift, precision), gram


def regress(series: Series, paths: Paths) -> np.ndarray:
    """(K, M, n): every series' least-squares loadings on every layer's states."""
    k, _, n = paths.mean.shape
    basis = paths.mean @ np.linalg.pinv(paths.gram(series.present), rtol=1e-12, hermitian=True)
    loadings = np.empty((k, len(series.values), n))

    def shared(rows: slice) -> None:
        for j in range(k):
            np.matmul(series.values[rows], basis[j], out=loadings[j, rows])

    def own(part: slice) -> None:
        rows = series.gappy[part]
        for j in range(k):
            grams = series.own_grams(rows, paths.second[j])
            loadings[j, rows] = solve_normal(grams, series.values[rows] @ paths.mean[j])

    for_blocks(shared, len(series.values))
    for_blocks(own, len(series.gappy))
    return loadings


def pixel_sums(
    series: Series, rows: np.ndarray, member: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Φ and Γ of (22) for some series in one layer: the means over S draws of [z = j] Σₜ xₜxₜᵀ
    and [z = j] Σₜ yₜxₜ. `member` is (S, rows) and `states` is (S, T, n)."""
    draws, _, n = states.shape
    grams, targets = np.zeros((len(rows), n, n)), np.zeros((len(rows), n))
    for inside, x in zip(member, states, strict=True):
        grams[inside] += series.own_grams(rows[inside], outer(x, x))
        targets[inside] += series.values[rows[inside]] @ x
    return grams / draws, targets / draws


def maximize_from_draws(
    series: Series, labels: np.ndarray, states: np.ndarray, loadings: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Loadings by (32), unless they are given, and each layer's summed squared residual for (34).

    `labels` is (S, N) and `states` is (S, K, T, n). (32) is 0/0 for a pixel that is never drawn
    into a layer, and noise for one that rarely is. These are regressed on the layer's
    unconditional moments, which is also what (32) comes to for a pixel that is always there.
    """
    draws, k = states.shape[:2]
    mean = states.mean(axis=0)
    spread = (states - mean).transpose(1, 2, 0, 3)
    pooled = Paths(mean, np.swapaxes(spread, -1, -2) @ spread / draws)
    free = loadings is None
    result = regress(series, pooled) if loadings is None else loadings
    settled = residuals(series, pooled, result)
    squares = np.zeros(k)
    for j in range(k):
        member = series.per_series(labels == j)
        visits = member.sum(axis=0)
        squares[j] = settled[j, visits == draws].sum()
        unsettled = np.flatnonzero((visits > 0) & (visits < draws))
        for start in range(0, len(unsettled), 1024):
            rows = unsettled[start : start + 1024]
            grams, targets = pixel_sums(series, rows, member[:, rows], states[:, j])
            if free:
                often = visits[rows] >= RARE
                result[j, rows[often]] = solve_normal(grams[often], targets[often])
            c = result[j, rows]
            squares[j] += visits[rows] @ series.energy[rows] / draws
            squares[j] += np.vdot(c, np.matvec(grams, c) - 2 * targets)
    return result, squares
