"""Pixels whose loadings and scale are random, and integrate out given the states.

    s ~ InverseGamma(ν/2, ν/2)     c | s ~ N(0, s I)     yₜ = c·xₜ + √(s r) wₜ

With X the (T, n) states, y is multivariate t with scale XXᵀ + rI. Let WᵀW = (XᵀX + rI)⁻¹ and
u = WXᵀy. By Woodbury's identity its quadratic form is δ = (|y|² - |u|²)/r, and

    s | y ~ InverseGamma((ν + T)/2, (ν + δ)/2)          c | s, y ~ N(Wᵀu, s r WᵀW).

A series may have a weight τₜ on each value, which divides that value's noise variance; a gap has
weight 0. Its own W is then L⁻¹W, where LLᵀ = W(Σ τₜ xₜxₜᵀ + rI)Wᵀ. The table leaves out ½ Σ log τₜ,
which is the same in every layer.

With E[X] and E[XᵀX] in place of X and XᵀX, the same formulas give the variational factors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ldt_ppl.labels.potts import RULED_OUT
from ldt_ppl.models import layered
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.threads import for_blocks, map_blocks
from ldt_ppl.statespace import linalg
from ldt_ppl.statespace.chain import Evidence
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.series import Series

BLOCK = 4096  # series in one task
BATCH = 240  # series whose own Gram matrices are factored together: these stay in the cache


class PixelSums(NamedTuple):
    """Expected sums over each layer's pixels: all that the state step and the M-step need."""

    shift: np.ndarray  # Σ c yₜ / s, (K, T, n)
    precision: np.ndarray  # Σ c cᵀ / s over the series seen in each frame, (K, T, n, n)
    gram: np.ndarray  # Σ c cᵀ / s, (K, n, n)
    energy: np.ndarray  # Σ |y|² / s
    inverse_scale: np.ndarray  # Σ 1 / s
    values: np.ndarray  # how many values, series and pixels were seen
    series: np.ndarray
    pixels: np.ndarray

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.shift, self.precision)

    def beyond(self, first: int, last: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The number of loadings from `first` up to `last` in each layer, and their Σ c² / s."""
        squares = np.einsum("kaa->ka", self.gram)[:, first:last]
        return self.series * squares.shape[1], squares.sum(axis=1)

    def squares(self, paths: Paths) -> np.ndarray:
        """Σ |y - Xc|² / s for each layer."""
        fitted = np.einsum("ktab,ktab->k", self.precision, paths.second)
        return self.energy - 2 * np.einsum("kta,kta->k", self.shift, paths.mean) + fitted


def pixel_sums(
    series: Series, probs: np.ndarray, inverse_scales: np.ndarray, loadings: list[np.ndarray]
) -> PixelSums:
    """Sums for (K, N) label probabilities, and known scales and loadings in each layer."""
    evidence, gram = layered.evidence(series, probs * inverse_scales, loadings)
    return _with_counts(series, probs, inverse_scales, evidence, gram)


def _with_counts(
    series: Series,
    probs: np.ndarray,
    inverse_scales: np.ndarray,
    evidence: Evidence,
    gram: np.ndarray,
) -> PixelSums:
    weights = probs * inverse_scales
    alive = series.per_pixel((series.count > 0).astype(float))
    return PixelSums(
        *evidence,
        gram=gram,
        energy=np.vecdot(weights, series.per_pixel(series.energy)),
        inverse_scale=weights @ np.minimum(alive, 1.0),
        values=probs @ series.per_pixel(series.count),
        series=probs @ alive,
        pixels=probs @ np.minimum(alive, 1.0),
    )


@kernel(fastmath=True, error_model="numpy")
def _tabulate(
    u: np.ndarray,
    slots: np.ndarray,
    energy: np.ndarray,
    count: np.ndarray,
    layers: tuple[np.ndarray, np.ndarray, np.ndarray, float],
    gap_log_dets: np.ndarray,
    start: int,
    stop: int,
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    """Compute the rate of s and the log density, for some pixels.

    `slots` and `gap_log_dets` hold only theirs.
    """
    (_, rows, n), (r, log_det, constants, dof), (rate, table) = u.shape, layers, out
    channels = rows // rate.shape[1]
    per_value = np.log(2 * np.pi * r)
    for s in range(len(slots)):
        for i in range(start, stop):
            j = slots[s, i - start]
            if j < 0:
                continue
            left = seen = logs = 0.0
            for m in range(i * channels, (i + 1) * channels):
                explained = 0.0
                for a in range(n):
                    explained += u[s, m, a] ** 2
                left += max(energy[min(j, len(energy) - 1), m] - explained, 0.0)
                logs += (count[m] > 0) * log_det[j] + gap_log_dets[s, m - start * channels]
                seen += count[m]
            rate[j, i] = (left / r[j] + dof) / 2
            logs += seen * per_value[j] + (dof + seen) * np.log(rate[j, i])
            table[j, i] = constants[int(seen)] - logs / 2


def _present(layers: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(layers.ravel().astype(np.intp) + 1)[1:])


def by_layer(vectors: np.ndarray, layers: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply each row by its layer's matrix; -1 copies it."""
    result = np.array(vectors, dtype=float, order="C")
    for j in _present(layers) if result.size else ():
        rows = np.flatnonzero(layers == j)
        result[rows] = result.take(rows, axis=0) @ matrices[j]
    return result


@kernel()
def _add_noise(u: np.ndarray, sds: np.ndarray, rng: np.random.Generator) -> None:
    """Numba draws three times as fast as NumPy does from the same generator."""
    for m in range(len(u)):
        for a in range(u.shape[1]):
            u[m, a] += sds[m] * rng.standard_normal()


def whitening(
    paths: Paths, r: np.ndarray, frames: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Each layer's W, and log|XᵀX/r + I|."""
    roots, log_det = linalg.inverse_roots(paths.gram(frames) / r[:, None, None], 1.0)
    return roots / np.sqrt(r)[:, None, None], log_det


class Collapsed:
    """Every pixel's marginal likelihood and posterior of (s, c), in each layer that reaches it."""

    def __init__(self, series: Series, paths: Paths, noise_var: np.ndarray, dof: float) -> None:
        self.series, self.paths, self.dof = series, paths, (dof := float(dof))
        self.noise_var = r = np.array(noise_var, dtype=float)
        k, _, n = paths.mean.shape
        rows = len(series.count)
        self.roots, log_det = whitening(paths, r, series.present)
        slots, self.slot = series.reach_of(k)
        whitened = (paths.mean @ self.roots.mT).astype(series.values.dtype)
        self.u = np.zeros((len(slots), rows, n))
        self._gappy = series.gappy if n else series.gappy[:0]
        if len(self._gappy):
            self._second = [linalg.pack(x) for x in paths.in_basis(self.roots).second]
            self._ridge = linalg.pack(r[:, None, None] * self.roots @ self.roots.mT).T.copy()
        count = series.per_pixel(series.count)
        self.shape, self.rate = (dof + count) / 2, np.ones((k, len(count)))  # of s
        self.table = np.full_like(self.rate, RULED_OUT)
        counts = np.arange(count.max() + 1)
        constants = gammaln((dof + counts) / 2) - gammaln(dof / 2) + dof / 2 * np.log(dof / 2)
        given = series.energy.reshape(-1, rows), series.count, (r, log_det, constants, dof)

        def block(pixels: slice) -> None:
            part = slice(pixels.start * series.channels, pixels.stop * series.channels)
            here, gappy = np.ascontiguousarray(slots[:, pixels]), self._gappy_in(part)
            log_dets = np.zeros((len(slots), part.stop - part.start))
            for j in _present(here) if n else ():
                own = series.per_series(here[s := self.slot[j]] == j)
                at = part.start + np.flatnonzero(own)
                if 3 * len(at) > len(own):  # cheaper than to gather them
                    u = series.of_layer(j)[part] @ whitened[j]
                    np.copyto(self.u[s, part], u, where=own[:, None])
                else:
                    self.u[s, at] = series.of_layer(j)[at] @ whitened[j]
                for some, factors, logs in self._factors(j, gappy[own[gappy - part.start]]):
                    _solve(factors, self.u[s], some, transposed=False)
                    log_dets[s, some - part.start] = logs
            out = self.rate, self.table
            _tabulate(self.u, here, *given, log_dets, pixels.start, pixels.stop, out)

        for_blocks(block, len(count), BLOCK // series.channels)

    def _gappy_in(self, part: slice) -> np.ndarray:
        return self._gappy[slice(*self._gappy.searchsorted([part.start, part.stop]))]

    def _factors(self, j: int, gappy: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Batches of these series, with their packed factors L in layer j and log|LLᵀ|."""
        for start in range(0, len(gappy), BATCH):
            rows = gappy[start : start + BATCH]
            packed = self._second[j] @ self.series.seen[rows].astype(float, copy=False).T
            yield rows, packed, linalg.packed_cholesky(packed, self._ridge[j], self.u.shape[2])

    def mean_loadings(self, labels: np.ndarray | int) -> np.ndarray:
        """(M, n): the posterior mean of c for pixels in these layers; 0 in layer -1."""
        layers = self.series.per_series(np.broadcast_to(labels, self.series.n_pixels))
        result = np.empty_like(self.u[0])

        def block(part: slice) -> None:
            result[part] = self._unwhitened(self._own(layers, part), layers, part)

        for_blocks(block, len(result), BLOCK)
        return result

    def _own(self, layers: np.ndarray, part: slice) -> np.ndarray:
        """The u of some series in their own layers, or 0."""
        (slots, rows, n), own = self.u.shape, layers[part]
        at = self.slot.take(own) * rows + np.arange(part.start, part.stop)
        u = self.u.reshape(slots * rows, n).take(at, axis=0)
        u[own < 0] = 0.0
        return u

    def _unwhitened(self, u: np.ndarray, layers: np.ndarray, part: slice) -> np.ndarray:
        """Wᵀu for some series, with the W of their own layer and gaps. It overwrites `u`."""
        gappy = self._gappy_in(part)
        for j in _present(layers[gappy]):
            for rows, factors, _ in self._factors(j, gappy[layers[gappy] == j]):
                _solve(factors, u, rows - part.start, transposed=True)
        return by_layer(u, layers[part], self.roots)

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw the scales (N,) and the loadings (M, n) from p(s, c | z, x, y).

        Where nothing is seen, that is the prior. Each block has a random stream of its own.
        """
        series, seed = self.series, rng.integers(2**63, size=2)
        layers, scales = series_layers(series, labels), np.empty(len(labels))
        loadings, r = np.empty_like(self.u[0]), np.r_[self.noise_var, 1.0]

        def block(pixels: slice) -> None:
            own, z = np.random.Generator(np.random.SFC64([*seed, pixels.start])), labels[pixels]
            shape, rate = self.shape[pixels].copy(), self.rate[z, np.r_[pixels]]
            shape[z < 0] = rate[z < 0] = self.dof / 2
            scales[pixels] = rate / own.standard_gamma(shape)
            if loadings.size:
                part = slice(pixels.start * series.channels, pixels.stop * series.channels)
                u = self._own(layers, part)
                _add_noise(u, np.sqrt(series.per_series(scales[pixels]) * r[layers[part]]), own)
                loadings[part] = self._unwhitened(u, layers, part)

        for_blocks(block, len(labels), BLOCK // series.channels)
        return scales, loadings

    def expected_sums(self, probs: np.ndarray) -> PixelSums:
        """The sums, averaged over q(z) and the posterior of (s, c) given z."""
        series, inverse_scales, n = self.series, self.shape / self.rate, self.u.shape[2]
        # Sum in the whitened basis, in which a complete series has mean u and covariance s r I.
        complete = series.complete
        weights, w = series.per_series(probs * inverse_scales), series.per_series(probs)
        u = [self.u[s] for s in self.slot]
        (shift, precision), gram = layered.series_evidence(series, weights * complete, u)
        cov = (self.noise_var * (w @ complete))[:, None, None] * np.eye(n)
        precision += cov[:, None] * series.present[:, None, None]
        gram += cov
        for j in range(len(probs) if len(self._gappy) else 0):
            own_shift, second = self._gappy_sums(j, w[j], weights[j])
            shift[j] += own_shift
            precision[j] += second[:-1]
            gram[j] += second[-1]
        roots = self.roots
        evidence = Evidence(shift @ roots, roots.mT[:, None] @ precision @ roots[:, None])
        return _with_counts(series, probs, inverse_scales, evidence, roots.mT @ gram @ roots)

    def _gappy_sums(self, j: int, probs: np.ndarray, weights: np.ndarray) -> tuple:
        """Sum the expected statistics of layer j's series that have gaps.

        With v = W⁻ᵀc they are Σ E[τₜ v yₜ / s], (T, n), and Σ E[τₜ v vᵀ / s] for each frame and
        then without τₜ, (T + 1, n, n). `weights` are `probs` times E[1/s].
        """
        series, n, members = self.series, self.u.shape[2], self._gappy[probs[self._gappy] > 0]

        def block(part: slice) -> np.ndarray:
            total = np.zeros((n + len(self._ridge[j]), series.n_frames + 1))
            for rows, factors, _ in self._factors(j, members[part]):
                mean = np.ascontiguousarray(self.u[self.slot[j], rows].T)
                linalg.packed_solve(factors, mean, True)
                second = linalg.packed_inverse(factors, n)
                second *= self.noise_var[j] * probs[rows]
                second += linalg.packed_outer(mean, weights[rows])
                total[:n, :-1] += (mean * weights[rows]) @ series.of_layer(j)[rows]
                total[n:, :-1] += second @ series.seen[rows]
                total[n:, -1] += second.sum(axis=1)
            return total

        total = sum(map_blocks(block, len(members), 4 * BATCH), block(slice(0)))
        return total[:n, :-1].T, linalg.unpack(total[n:], n)


def _solve(factors: np.ndarray, vectors: np.ndarray, rows: np.ndarray, transposed: bool) -> None:
    """Apply L⁻¹, or L⁻ᵀ, to some rows of `vectors`, in place."""
    x = np.ascontiguousarray(vectors.take(rows, axis=0).T)
    linalg.packed_solve(factors, x, transposed)
    vectors[rows] = x.T


def series_layers(series: Series, labels: np.ndarray) -> np.ndarray:
    """(M,) the layer of each series, or -1 for one that is never seen."""
    return np.where(series.count > 0, series.per_series(labels), np.int16(-1))


def expansion(sums: PixelSums, n: int, dof: float) -> tuple[np.ndarray, np.ndarray]:
    """PX-EM: fit c ~ N(0, sΣ) and s ~ α·InverseGamma, then fold Σ and α back into the model.

    Returns the change of state basis and the factor on the noise variance, α. One imaginary
    series per state dimension, at the old values, keeps both regular in a tiny layer; it only
    shortens the step. Loadings after the first `n` belong to no state, and keep their variance.
    """
    cov = (sums.gram[:, :n, :n] + n * np.eye(n)) / (sums.series + n)[:, None, None]
    count, squares = sums.beyond(n)
    alpha = (sums.pixels + max(n, 1) + count / dof) / (
        sums.inverse_scale + max(n, 1) + squares / dof
    )
    values, vectors = np.linalg.eigh(cov)
    spread = np.sqrt(alpha[:, None] * np.maximum(values, 1e-12 * values[:, -1:]))
    return (vectors * spread[:, None, :]) @ vectors.mT, alpha
