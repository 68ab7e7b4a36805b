"""The Kalman filter and smoother of many pixels at once, each with a state path of its own.

Pixels lie along the last axis of every working array, `LANES` at a time, so each line of the
recursion is one vector operation. A pixel's channels are absorbed one after another. The smoother
carries the adjoints (ρ, N) of Bryson and Frazier and inverts nothing. With fₜ and Fₜ the filtered
moments, B = AFₜ and G = NB:

    x̂ₜ = fₜ + FₜAᵀρ        Vₜ = Fₜ - BᵀG        Cov(xₜ₊₁, xₜ) = AVₜ - QG
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ldt_ppl.kernels.lanes import LANES, load, store, zero, zeros

CEILING = 1e120  # on a state's variance: far above any data's, and its square is finite
kernel = njit(cache=True, nogil=True, error_model="numpy")


class Smoothed(NamedTuple):
    """Posterior moments of P pixels, with covariances summed over time: (44)-(50)."""

    log_likelihood: np.ndarray  # (P,)
    mean: np.ndarray  # (P, T, n)
    signal_var: np.ndarray  # (P, D, T), Var(c·xₜ)
    covs: np.ndarray  # (P, 4 + D, n, n): V₁, V_T, ΣVₜ, ΣGₜᵀ, then ΣVₜ where each channel is seen


@kernel
def _apply(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for u in range(len(out)):
        total = zero()
        for v in range(len(out)):
            total += load(matrix, (u, v)) * load(vector, (v,))
        store(out, (u,), total)


@kernel
def _product(left: np.ndarray, right: np.ndarray, out: np.ndarray, symmetric: bool) -> None:
    """out = left rightᵀ, two rows by two columns at a time, so that each load is used twice."""
    n = len(out)
    for a in range(0, n, 2):
        for b in range(0, a + 1 if symmetric else n, 2):
            a1, b1 = min(a + 1, n - 1), min(b + 1, n - 1)
            s00 = s01 = s10 = s11 = zero()
            for c in range(n):
                l0, l1 = load(left, (a, c)), load(left, (a1, c))
                r0, r1 = load(right, (b, c)), load(right, (b1, c))
                s00, s01, s10, s11 = s00 + l0 * r0, s01 + l0 * r1, s10 + l1 * r0, s11 + l1 * r1
            if symmetric and a == b:
                s01 = s10  # exactly symmetric: an unstable A would amplify any difference
            store(out, (a, b), s00)
            store(out, (a, b1), s01)
            store(out, (a1, b), s10)
            store(out, (a1, b1), s11)
            if symmetric:
                store(out, (b, a), s00)
                store(out, (b1, a), s01)
                store(out, (b, a1), s10)
                store(out, (b1, a1), s11)


@kernel
def _add(base: np.ndarray, factor: Any, matrix: np.ndarray, out: np.ndarray) -> None:
    """out = base + factor · matrix."""
    for u in range(len(out)):
        for v in range(len(out)):
            store(out, (u, v), load(base, (u, v)) + factor * load(matrix, (u, v)))


@kernel
def _rein_in(mean: np.ndarray, cov: np.ndarray, trace: np.ndarray) -> None:
    """Under an unstable A, a lane that observes nothing would overflow, and 0·∞ is NaN."""
    total = zero()
    for u in range(len(mean)):
        total += load(cov, (u, u))
    store(trace, (0,), total)
    for p in range(LANES):
        if trace[0, p] > CEILING:
            for u in range(len(mean)):
                mean[u, p] *= np.sqrt(CEILING / trace[0, p])
                for v in range(len(mean)):
                    cov[u, v, p] *= CEILING / trace[0, p]


@kernel
def _forward(model: tuple, data: tuple, kept: tuple, work: tuple, log_density: np.ndarray) -> None:
    """Filter one group of lanes. If `kept` has room for only two frames, they take turns."""
    a, _, q, mu, s, r = model
    y, seen, c = data
    means, covs, gains, inverse, errors = kept
    half, pull, spread = work[0][0], work[1][0], work[1][1]
    frames, channels, _ = y.shape
    n = len(a)
    for t in range(frames):
        at, before = t % len(means), (t - 1) % len(means)
        mean, cov = means[at], covs[at]
        if t:
            _apply(a, means[before], mean)
            _product(a, covs[before], half, False)
            _product(half, a, cov, True)
        for u in range(n):
            if not t:
                store(mean, (u,), mu[u])
            for v in range(n):
                store(cov, (u, v), load(cov, (u, v)) + q[u, v] if t else load(s, (u, v)))
        _rein_in(mean, cov, spread)
        for d in range(channels):
            _apply(cov, c[d], pull)
            signal_var, error = zero(), load(y, (t, d))
            for u in range(n):
                signal_var += load(c, (d, u)) * load(pull, (u,))
                error -= load(c, (d, u)) * load(mean, (u,))
            store(spread, (0,), signal_var)
            for p in range(LANES):
                spread[0, p] = max(spread[0, p], 0.0) + r
                log_density[t, p] -= 0.5 * seen[t, d, p] * np.log(2 * np.pi * spread[0, p])
            weight = load(seen, (t, d)) / load(spread, (0,))
            store(log_density, (t,), load(log_density, (t,)) - 0.5 * error * error * weight)
            store(inverse, (at, d), weight)
            store(errors, (at, d), error)
            for u in range(n):
                gain = load(pull, (u,)) * weight
                store(gains, (at, d, u), gain)
                store(mean, (u,), load(mean, (u,)) + gain * error)
                for v in range(n):
                    store(cov, (u, v), load(cov, (u, v)) - gain * load(pull, (v,)))


@kernel
def _backward(
    model: tuple, data: tuple, kept: tuple, work: tuple, signal_var: np.ndarray, sums: np.ndarray
) -> None:
    """Smooth one group of lanes. The filtered means in `kept` become the smoothed ones."""
    a, back = model[:2]
    _, seen, c = data
    means, covs, gains, inverse, errors = kept
    big, b, g, var = work[0][0], work[0][1], work[0][2], work[0][3]  # N, Bᵀ, Gᵀ and Vₜ
    rho, next_rho, pull = work[1][0], work[1][1], work[1][2]
    frames, channels, _ = seen.shape
    n = len(a)
    big[:], rho[:] = 0.0, 0.0
    for t in range(frames - 1, -1, -1):
        cov = covs[t]
        _product(cov, a, b, False)
        _product(b, big, g, False)
        _product(b, g, var, True)
        _add(cov, -1.0, var, var)
        for end, at in enumerate((0, frames - 1)):
            if t == at:
                _add(sums[end], 1.0, var, sums[end])
        _add(sums[2], 1.0, var, sums[2])
        _add(sums[3], 1.0, g, sums[3])
        for d in range(channels):
            _add(sums[4 + d], load(seen, (t, d)), var, sums[4 + d])
        _product(back, big, b, False)
        _product(b, back, big, True)
        _apply(back, rho, next_rho)
        rho, next_rho = next_rho, rho
        _apply(cov, rho, pull)
        for u in range(n):
            store(means, (t, u), load(means, (t, u)) + load(pull, (u,)))
        for d in range(channels - 1, -1, -1):
            _apply(var, c[d], next_rho)
            _apply(big, gains[t, d], pull)
            across = load(inverse, (t, d))
            along, variance = load(errors, (t, d)) * across, zero()
            for u in range(n):
                variance += load(c, (d, u)) * load(next_rho, (u,))
                across += load(gains, (t, d, u)) * load(pull, (u,))
                along -= load(gains, (t, d, u)) * load(rho, (u,))
            store(signal_var, (d, t), variance)
            for u in range(n):
                store(rho, (u,), load(rho, (u,)) + load(c, (d, u)) * along)
                store(pull, (u,), load(pull, (u,)) - 0.5 * across * load(c, (d, u)))
            for u in range(n):
                loading, pulled = load(c, (d, u)), load(pull, (u,))
                for v in range(n):
                    change = loading * load(pull, (v,)) + pulled * load(c, (d, v))
                    store(big, (u, v), load(big, (u, v)) - change)


def _to_lanes(array: np.ndarray) -> np.ndarray:
    """(P, ...) as (groups, ..., LANES), padded with zeros."""
    groups = -(-len(array) // LANES)
    padded, result = np.zeros((groups * LANES, *array.shape[1:])), zeros(groups, *array.shape[1:])
    padded[: len(array)] = array
    result[:] = np.moveaxis(padded.reshape(groups, LANES, *array.shape[1:]), 1, -1)
    return result


def _from_lanes(array: np.ndarray, pixels: int) -> np.ndarray:
    return np.moveaxis(array, -1, 1).reshape(-1, *array.shape[1:-1])[:pixels]


def _prepare(
    model: tuple, y: np.ndarray, seen: np.ndarray, c: np.ndarray, room: int
) -> tuple[tuple, list[tuple], tuple, tuple]:
    """The kernels' model, data for each group of lanes, moments to keep, and working space."""
    _, channels, n = c.shape
    a, q, mu, s, r = model
    shapes = [(n,), (n, n), (channels, n), (channels,), (channels,)]
    lanes = (_to_lanes(y.swapaxes(1, 2)), _to_lanes(seen.swapaxes(1, 2)), _to_lanes(c))
    return (
        (*(np.array(x, dtype=float, order="C") for x in (a, a.T, q, mu, s)), float(r)),
        list(zip(*lanes, strict=True)),
        tuple(zeros(room, *shape) for shape in shapes),
        (zeros(4, n, n), zeros(3, n)),
    )


def log_densities(model: tuple, y: np.ndarray, seen: np.ndarray, c: np.ndarray) -> np.ndarray:
    """(P, T): log p(yₜ | earlier frames) of each pixel.

    `model` is one layer's (A, Q, μ, S, r); `y` and `seen` are (P, D, T) and `c` is (P, D, n).
    """
    model, groups, kept, work = _prepare(model, y, seen, c, 2)
    result = zeros(len(groups), y.shape[-1])
    for data, out in zip(groups, result, strict=True):
        _forward(model, data, kept, work, out)
    return _from_lanes(result, len(y))


def smooth(model: tuple, y: np.ndarray, seen: np.ndarray, c: np.ndarray) -> Smoothed:
    """Exact posterior moments of each pixel's states. Arguments as for `log_densities`."""
    pixels, channels, frames = y.shape
    n = c.shape[-1]
    model, groups, kept, work = _prepare(model, y, seen, c, frames)
    shapes = [(frames,), (frames, n), (channels, frames), (4 + channels, n, n)]
    density, signal_var, covs = (zeros(*shapes[i]) for i in (0, 2, 3))
    # One allocation: the allocator then keeps its pages for the next block, instead of faulting.
    sizes = [math.prod(shape) for shape in shapes]
    result, edges = np.empty((len(groups), LANES, sum(sizes))), np.cumsum(sizes)[:-1]
    for data, out in zip(groups, result, strict=True):
        density[:] = covs[:] = 0.0
        _forward(model, data, kept, work, density)
        _backward(model, data, kept, work, signal_var, covs)
        parts = [part.reshape(-1, LANES) for part in (density, kept[0], signal_var, covs)]
        np.concatenate(parts, out=out.T)
    flat = np.split(result.reshape(-1, sum(sizes))[:pixels], edges, axis=1)
    density, *moments = (x.reshape(pixels, *shape) for x, shape in zip(flat, shapes, strict=True))
    return Smoothed(density.sum(axis=1), *moments)
