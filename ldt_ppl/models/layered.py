"""Pixels that load on their layer's state path: y = c·x + noise.

Loadings are (K, M, n). Every function takes the states as `Paths`, so a Gibbs draw and a
variational Gaussian go through the same code.

A series with gaps, or with a weight τ on each value, has a Gram matrix of its own, Σₜ τₜ xₜxₜᵀ.
The weight divides the value's noise variance. Log-likelihoods leave out ½ Σ log τ.
"""

from collections.abc import Sequence

import numpy as np

from ldt_ppl.runtime.threads import BLOCKS_PER_THREAD, for_blocks, map_tasks
from ldt_ppl.statespace.chain import Evidence
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.statespace.linalg import outer, packed_outer, solve_normal, unpack
from ldt_ppl.video.series import Series

BLOCK = 1024  # series in one task: their values stay in the cache
RARE = 3  # a pixel drawn into a layer fewer times than this says little about its loadings there


def residuals(series: Series, paths: Paths, loadings: np.ndarray) -> np.ndarray:
    """(K, M): the expected sum of squared residuals of each series in each layer."""
    twice, grams = 2 * paths.mean, paths.gram(series.present)
    explained = np.empty((len(grams), len(series.values)))  # 2 c·Xᵀy - cᵀGc
    stacked = twice.mT.reshape(-1, series.n_frames)  # one product serves all layers

    def complete(rows: slice) -> None:
        c = loadings[:, rows].mT
        terms = (stacked @ series.values[rows].T).reshape(c.shape)
        terms -= grams @ c
        np.einsum("kam,kam->km", c, terms, out=explained[:, rows])

    def gappy(part: slice) -> None:
        rows = series.gappy[part]
        for j, c in enumerate(loadings[:, rows]):
            pulled = np.matvec(series.own_grams(rows, paths.second[j]), c)
            explained[j, rows] = np.vecdot(c, series.values[rows] @ twice[j] - pulled)

    for_blocks(complete, len(series.values), BLOCK)
    explained[:, series.count == 0] = 0.0
    for_blocks(gappy, len(series.gappy), BLOCK)
    return np.subtract(series.energy, explained, out=explained)


def table(series: Series, paths: Paths, loadings: np.ndarray, noise_var: np.ndarray) -> np.ndarray:
    """(K, N): the (expected) log-likelihood of each pixel in each layer, the data term of (14)."""
    result = residuals(series, paths, loadings)
    for row, r in zip(result, noise_var, strict=True):
        row *= -0.5 / r
        row -= 0.5 * np.log(2 * np.pi * r) * series.count
    return series.per_pixel(result)


def evidence(
    series: Series, weights: np.ndarray, loadings: Sequence[np.ndarray] | np.ndarray
) -> tuple[Evidence, np.ndarray]:
    """Reduce pixels with (K, N) weights to Σ w τₜ c yₜ and Σ w τₜ c cᵀ, per layer and frame.

    Also returns Σ w c cᵀ over all series that are seen at all, (K, n, n). Both are linear in the
    weights, so the difference of two label images gives the change in the sums.
    """
    return series_evidence(series, series.per_series(weights), loadings)


def series_evidence(
    series: Series, w: np.ndarray, loadings: Sequence[np.ndarray] | np.ndarray
) -> tuple[Evidence, np.ndarray]:
    """`evidence`, with a weight for each series, (K, M)."""
    k, n, frames, blocks = len(w), loadings[0].shape[-1], series.n_frames, []
    for j in range(k if n else 0):
        members = np.flatnonzero((w[j] != 0) & (series.count > 0))
        blocks += [(j, members[at : at + BLOCK]) for at in range(0, len(members), BLOCK)]

    def sums(block: tuple[int, np.ndarray]) -> list[np.ndarray]:
        j, rows = block
        c, own = loadings[j].take(rows, axis=0), w[j].take(rows)
        y, weighted = series.of_layer(j).take(rows, axis=0), c * own[:, None]
        found = [y.T @ weighted.astype(y.dtype), c.T @ weighted]
        if len(series.gappy) and (gappy := ~series.complete[rows]).any():
            outers = packed_outer(np.ascontiguousarray(c[gappy].T), own[gappy].astype(float))
            return [*found, c[~gappy].T @ weighted[~gappy], outers @ series.seen[rows[gappy]]]
        return [*found, found[1]]

    shift, (gram, complete) = np.zeros((k, frames, n)), np.zeros((2, k, n, n))
    by_frame = np.zeros((k, n * (n + 1) // 2, frames))
    for found, (j, _) in zip(map_tasks(sums, blocks, BLOCKS_PER_THREAD), blocks, strict=True):
        for total, part in zip((shift, gram, complete, by_frame), found, strict=False):
            total[j] += part
    precision = complete[:, None] * series.present[:, None, None]
    if len(series.gappy):
        precision += np.stack([unpack(packed, n) for packed in by_frame])
    return Evidence(shift, precision), gram


def regress(series: Series, paths: Paths) -> np.ndarray:
    """(K, M, n): every series' least-squares loadings on every layer's states."""
    k, _, n = paths.mean.shape
    basis = paths.mean @ np.linalg.pinv(paths.gram(series.present), rtol=1e-12, hermitian=True)
    loadings = np.empty((k, len(series.values), n))

    def complete(rows: slice) -> None:
        for j in range(k):
            np.matmul(series.values[rows], basis[j], out=loadings[j, rows])

    def gappy(part: slice) -> None:
        rows = series.gappy[part]
        for j in range(k):
            grams = series.own_grams(rows, paths.second[j])
            loadings[j, rows] = solve_normal(grams, series.values[rows] @ paths.mean[j])

    for_blocks(complete, len(series.values))
    for_blocks(gappy, len(series.gappy))
    return loadings


def loading_sums(
    series: Series, rows: np.ndarray, member: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Φ and Γ of (22), for some series in one layer.

    They are the means over S draws of [z = j] Σₜ xₜxₜᵀ and [z = j] Σₜ yₜxₜ. `member` is (S, rows)
    and `states` is (S, T, n).
    """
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
            grams, targets = loading_sums(series, rows, member[:, rows], states[:, j])
            if free:
                often = visits[rows] >= RARE
                result[j, rows[often]] = solve_normal(grams[often], targets[often])
            c = result[j, rows]
            squares[j] += visits[rows] @ series.energy[rows] / draws
            squares[j] += np.vdot(c, np.matvec(grams, c) - 2 * targets)
    return result, squares


def own_loadings(labels: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """From (layer, row, col[, channel], state), each pixel's loadings in its own layer."""
    return loadings[labels, *np.indices(labels.shape)]


def signal(labels: np.ndarray, states: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """c·xₜ as (time, row, col[, channel]); 0 at pixels that are left out.

    `states` are (layer, time, state) or (row, col, time, state), and `loadings` are
    (row, col[, channel], state).
    """
    video = np.zeros((states.shape[-2], *loadings.shape[:-1]))
    if states.ndim == 4:
        inside = labels >= 0
        video[:, inside] = np.einsum("pta,p...a->tp...", states[inside], loadings[inside])
    else:
        for j, path in enumerate(states):
            video[:, labels == j] = np.tensordot(path, loadings[labels == j], (1, -1))
    return video
