"""The Kalman filter and smoother of many pixels at once, each with a state path of its own.

Pixels lie along the last axis of every working array, `LANES` at a time, so each line of the
recursion is a vector operation, and products with the shared A go to BLAS. A pixel's channels
are absorbed one after another. The smoother carries the adjoints (ρ, N) of Bryson and Frazier
and inverts nothing. With fₜ and Fₜ the filtered moments, B = AFₜ and G = NB:

    x̂ₜ = fₜ + FₜAᵀρ        Vₜ = Fₜ - BᵀG        Cov(xₜ₊₁, xₜ) = AVₜ - QG
"""

from typing import NamedTuple

import numpy as np
from numba import njit

LANES = 64  # with 32 the same loops run at half the speed, and with 128 they outgrow the cache
CEILING = 1e120  # on a state's variance: far above any data's, and its square is finite


class Smoothed(NamedTuple):
    """Posterior moments of P pixels, with covariances summed over time: (44)-(50)."""

    log_likelihood: np.ndarray  # (P,)
    mean: np.ndarray  # (P, T, n)
    signal_var: np.ndarray  # (P, D, T), Var(c·xₜ)
    covs: np.ndarray  # (P, 4 + D, n, n): V₁, V_T, ΣVₜ, ΣGₜ, then ΣVₜ where each channel is seen


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy", inline="always")
def _apply(matrices: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    for a in range(len(out)):
        for p in range(LANES):
            out[a, p] = 0.0
        for b in range(len(out)):
            for p in range(LANES):
                out[a, p] += matrices[a, b, p] * vectors[b, p]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy", inline="always")
def _inner(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for p in range(LANES):
        out[p] = 0.0
    for a in range(len(left)):
        for p in range(LANES):
            out[p] += left[a, p] * right[a, p]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sandwich(a: np.ndarray, middle: np.ndarray, work: np.ndarray, out: np.ndarray) -> None:
    """out = A middle Aᵀ in every lane, exactly symmetric."""
    n = len(a)
    np.dot(a, middle.reshape(n, -1), work.reshape(n, -1))
    for u in range(n):
        np.dot(a[: u + 1], work[u], out[u, : u + 1])
        for v in range(u):
            for p in range(LANES):
                out[v, u, p] = out[u, v, p]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _products(left: np.ndarray, right: np.ndarray, out: np.ndarray, lower: bool) -> None:
    """out = leftᵀ right in every lane; only its lower triangle if that is asked for."""
    n = len(left)
    for a in range(n):
        for b in range(a + 1 if lower else n):
            for p in range(LANES):
                out[a, b, p] = left[0, a, p] * right[0, b, p] if n % 2 else 0.0
            for c in range(n % 2, n, 2):
                for p in range(LANES):
                    out[a, b, p] += (
                        left[c, a, p] * right[c, b, p] + left[c + 1, a, p] * right[c + 1, b, p]
                    )


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _rein_in(mean: np.ndarray, cov: np.ndarray, trace: np.ndarray) -> None:
    """Under an unstable A, a lane that observes nothing would overflow, and 0·∞ is NaN."""
    for p in range(LANES):
        trace[p] = 0.0
    for u in range(len(mean)):
        for p in range(LANES):
            trace[p] += cov[u, u, p]
    for p in range(LANES):
        if trace[p] > CEILING:
            for u in range(len(mean)):
                mean[u, p] *= np.sqrt(CEILING / trace[p])
                for v in range(len(mean)):
                    cov[u, v, p] *= CEILING / trace[p]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _forward(model: tuple, data: tuple, kept: tuple, log_density: np.ndarray) -> None:
    """Filter one group of lanes. If `kept` has room for only two frames, they take turns."""
    a, q, mu, s, r = model
    y, seen, c = data
    means, covs, gains, inverse, errors = kept
    frames, channels, _ = y.shape
    n = len(a)
    work, pull, spread = np.empty((n, n, LANES)), np.empty((n, LANES)), np.empty(LANES)
    for t in range(frames):
        at = t % len(means)
        mean, cov = means[at], covs[at]
        if t:
            np.dot(a, means[(t - 1) % len(means)], mean)
            _sandwich(a, covs[(t - 1) % len(means)], work, cov)
        for u in range(n):
            if not t:
                mean[u] = mu[u]
            for v in range(n):
                for p in range(LANES):
                    cov[u, v, p] = cov[u, v, p] + q[u, v] if t else s[u, v]
        _rein_in(mean, cov, spread)
        for d in range(channels):
            gain, weight, error = gains[at, d], inverse[at, d], errors[at, d]
            _apply(cov, c[d], pull)
            _inner(pull, c[d], spread)
            _inner(mean, c[d], error)
            for p in range(LANES):
                spread[p] = max(spread[p], 0.0) + r
                weight[p] = seen[t, d, p] / spread[p]
                error[p] = y[t, d, p] - error[p]
            for p in range(LANES):
                log_density[t, p] -= 0.5 * (
                    seen[t, d, p] * np.log(2 * np.pi * spread[p]) + error[p] ** 2 * weight[p]
                )
            for u in range(n):
                for p in range(LANES):
                    gain[u, p] = pull[u, p] * weight[p]
                    mean[u, p] += gain[u, p] * error[p]
                for v in range(n):
                    for p in range(LANES):
                        cov[u, v, p] -= gain[u, p] * pull[v, p]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _backward(
    a: np.ndarray, data: tuple, kept: tuple, signal_var: np.ndarray, sums: np.ndarray
) -> None:
    """Smooth one group of lanes. The filtered means in `kept` become the smoothed ones."""
    _, seen, c = data
    means, covs, gains, inverse, errors = kept
    frames, channels, _ = seen.shape
    n = len(a)
    back = a.T.copy()
    big, next_big = np.zeros((n, n, LANES)), np.empty((n, n, LANES))
    b, g, var = np.empty((n, n, LANES)), np.empty((n, n, LANES)), np.empty((n, n, LANES))
    rho, next_rho, pull = np.zeros((n, LANES)), np.empty((n, LANES)), np.empty((n, LANES))
    along, across = np.empty(LANES), np.empty(LANES)
    for t in range(frames - 1, -1, -1):
        cov = covs[t]
        np.dot(a, cov.reshape(n, -1), b.reshape(n, -1))
        _products(big, b, g, False)
        _products(b, g, var, True)
        for u in range(n):
            for v in range(u + 1):
                for p in range(LANES):
                    var[u, v, p] = cov[u, v, p] - var[u, v, p]
            for v in range(u):
                for p in range(LANES):
                    var[v, u, p] = var[u, v, p]
        if t == 0:
            sums[0] = var
        if t == frames - 1:
            sums[1] = var
        for u in range(n):
            for v in range(n):
                for p in range(LANES):
                    sums[2, u, v, p] += var[u, v, p]
                    sums[3, u, v, p] += g[u, v, p]
                for d in range(channels):
                    for p in range(LANES):
                        sums[4 + d, u, v, p] += seen[t, d, p] * var[u, v, p]
        np.dot(back, rho, next_rho)
        _sandwich(back, big, b, next_big)
        rho, next_rho, big, next_big = next_rho, rho, next_big, big
        _apply(cov, rho, pull)
        for u in range(n):
            for p in range(LANES):
                means[t, u, p] += pull[u, p]
        for d in range(channels - 1, -1, -1):
            load = c[d]
            _apply(var, load, pull)
            _inner(pull, load, signal_var[d, t])
            _apply(big, gains[t, d], pull)
            _inner(gains[t, d], pull, across)
            _inner(gains[t, d], rho, along)
            for u in range(n):
                for p in range(LANES):
                    rho[u, p] += load[u, p] * (errors[t, d, p] * inverse[t, d, p] - along[p])
                    pull[u, p] -= 0.5 * (across[p] + inverse[t, d, p]) * load[u, p]
            for u in range(n):
                for v in range(n):
                    for p in range(LANES):
                        big[u, v, p] -= load[u, p] * pull[v, p] + pull[u, p] * load[v, p]


def _to_lanes(array: np.ndarray) -> np.ndarray:
    """(P, ...) as (groups, ..., LANES), padded with zeros."""
    padded = np.zeros((-(-len(array) // LANES) * LANES, *array.shape[1:]))
    padded[: len(array)] = array
    return np.moveaxis(padded.reshape(-1, LANES, *array.shape[1:]), 1, -1).copy()


def _from_lanes(array: np.ndarray, pixels: int) -> np.ndarray:
    return np.moveaxis(array, -1, 1).reshape(-1, *array.shape[1:-1])[:pixels]


def _prepare(
    model: tuple, y: np.ndarray, seen: np.ndarray, c: np.ndarray, room: int
) -> tuple[tuple, list[tuple], tuple]:
    _, channels, n = c.shape
    shapes = [(n,), (n, n), (channels, n), (channels,), (channels,)]
    lanes = (_to_lanes(y.swapaxes(1, 2)), _to_lanes(seen.swapaxes(1, 2)), _to_lanes(c))
    return (
        (*(np.array(x, dtype=float, order="C") for x in model[:4]), float(model[4])),
        list(zip(*lanes, strict=True)),
        tuple(np.zeros((room, *shape, LANES)) for shape in shapes),
    )


def log_densities(model: tuple, y: np.ndarray, seen: np.ndarray, c: np.ndarray) -> np.ndarray:
    """(P, T): log p(yₜ | earlier frames) of each pixel.

    `model` is one layer's (A, Q, μ, S, r); `y` and `seen` are (P, D, T) and `c` is (P, D, n).
    """
    model, groups, kept = _prepare(model, y, seen, c, 2)
    result = np.zeros((len(groups), y.shape[-1], LANES))
    for data, out in zip(groups, result, strict=True):
        _forward(model, data, kept, out)
    return _from_lanes(result, len(y))


def smooth(model: tuple, y: np.ndarray, seen: np.ndarray, c: np.ndarray) -> Smoothed:
    """Exact posterior moments of each pixel's states. Arguments as for `log_densities`."""
    pixels, channels, frames = y.shape
    n = c.shape[-1]
    model, groups, kept = _prepare(model, y, seen, c, frames)
    shapes = [(frames,), (frames, n), (channels, frames), (4 + channels, n, n)]
    density, mean, signal_var, covs = (np.zeros((len(groups), *s, LANES)) for s in shapes)
    for at, data in enumerate(groups):
        moments = (mean[at], *kept[1:])
        _forward(model, data, moments, density[at])
        _backward(model[0], data, moments, signal_var[at], covs[at])
    parts = (density.sum(axis=1), mean, signal_var, covs)
    return Smoothed(*(_from_lanes(part, pixels) for part in parts))
