"""Pixels whose loadings and scale are random, and integrate out given the states.

    s ~ InverseGamma(ν/2, ν/2)     c | s ~ N(0, s I)     yₜ = c·xₜ + √(s r) wₜ

With X the (T, n) states, y is multivariate t with scale XXᵀ + rI. Let WᵀW = (XᵀX + rI)⁻¹ and
u = WXᵀy. By Woodbury's identity its quadratic form is δ = (|y|² - |u|²)/r, and

    s | y ~ InverseGamma((ν + T)/2, (ν + δ)/2)          c | s, y ~ N(Wᵀu, s r WᵀW).

With E[X] and E[XᵀX] in place of X and XᵀX, the same formulas give the variational factors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ldt_ppl.kernels import layered
from ldt_ppl.kernels.chain import Evidence
from ldt_ppl.kernels.dynamics import Paths
from ldt_ppl.kernels.linalg import inverse_roots
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.threads import for_blocks
from ldt_ppl.video.series import Series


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

    def squares(self, paths: Paths) -> np.ndarray:
        """Σ |y - Xc|² / s for each layer."""
        fitted = np.einsum("ktab,ktab->k", self.precision, paths.second)
        return self.energy - 2 * np.einsum("kta,kta->k", self.shift, paths.mean) + fitted


def pixel_sums(
    series: Series, probs: np.ndarray, inverse_scales: np.ndarray, loadings: list[np.ndarray]
) -> PixelSums:
    """Sums for (K, N) label probabilities, and known scales and loadings in each layer."""
    weights = probs * inverse_scales
    evidence, gram = layered.evidence(series, weights, loadings)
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


@kernel(fastmath=True)
def _squared_norms(u: np.ndarray) -> np.ndarray:
    rows, k, n = u.shape
    result = np.empty((k, rows))
    for m in range(rows):
        for j in range(k):
            total = 0.0
            for a in range(n):
                total += u[m, j, a] * u[m, j, a]
            result[j, m] = total
    return result


@kernel(fastmath=True)
def by_layer(vectors: np.ndarray, layers: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply each row by its layer's matrix, a run of equal layers at a time; -1 copies it."""
    result = np.empty_like(vectors)
    start = 0
    while vectors.size and start < len(layers):
        stop = start + 1
        while stop < len(layers) and layers[stop] == layers[start]:
            stop += 1
        if layers[start] >= 0:
            np.dot(vectors[start:stop], matrices[layers[start]], result[start:stop])
        else:
            result[start:stop] = vectors[start:stop]
        start = stop
    return result


@kernel(fastmath=True)
def _perturb(
    u: np.ndarray, layers: np.ndarray, scales: np.ndarray, r: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row from N(u, s r I), or from the prior, N(0, s I), in layer -1."""
    result = np.empty((len(u), u.shape[2]))
    for m in range(len(layers)):
        j = layers[m]
        spread = np.sqrt(scales[m] * (r[j] if j >= 0 else 1.0))
        for a in range(result.shape[1]):
            result[m, a] = spread * rng.standard_normal() + (u[m, j, a] if j >= 0 else 0.0)
    return result


def whitening(
    paths: Paths, r: np.ndarray, frames: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Each layer's W, and log|XᵀX/r + I|."""
    roots, log_det = inverse_roots(paths.gram(frames) / r[:, None, None], 1.0)
    return roots / np.sqrt(r)[:, None, None], log_det


class Collapsed:
    """Every pixel's marginal likelihood, and its posterior of (s, c), in every layer."""

    def __init__(self, series: Series, paths: Paths, noise_var: np.ndarray, dof: float) -> None:
        self.series, self.paths, self.dof = series, paths, dof
        self.noise_var = r = np.array(noise_var, dtype=float)
        k, _, n = paths.mean.shape
        rows = len(series.count)
        self.roots, log_det = whitening(paths, r, series.present)
        whitened = paths.mean @ self.roots.mT
        x = layered.side_by_side(whitened)
        self.u = np.empty((rows, k, n))
        explained = np.empty((k, rows))
        log_dets = log_det[:, None] * series.complete

        def shared(rows: slice) -> None:
            u = self.u[rows]
            if series.values.ndim == 2:
                np.matmul(series.values[rows], x, out=u.reshape(len(u), k * n))
            else:
                np.matmul(series.values[:, rows], whitened, out=u.swapaxes(0, 1))
            explained[:, rows] = _squared_norms(self.u[rows])

        def own(part: slice) -> None:
            rows = series.gappy[part]
            for j in range(k):
                roots, log_dets[j, rows] = self._own_roots(rows, j)
                u = np.einsum("mab,mb->ma", roots, series.values[rows] @ paths.mean[j])
                self.u[rows, j], explained[j, rows] = u, np.vecdot(u, u)

        for_blocks(shared, rows)
        for_blocks(own, len(series.gappy), 256)
        count = series.per_pixel(series.count)
        delta = series.per_pixel(np.maximum(series.energy - explained, 0.0)) / r[:, None]
        self.shape, self.rate = (dof + count) / 2, (dof + delta) / 2  # of s: (N,) and (K, N)
        constants = gammaln((dof + np.arange(count.max() + 1)) / 2) - gammaln(dof / 2)
        self.table = (
            (constants + dof / 2 * np.log(dof / 2))[count.astype(np.intp)]
            - 0.5 * (series.per_pixel(log_dets) + np.log(2 * np.pi * r)[:, None] * count)
            - self.shape * np.log(self.rate)
        )

    def _own_roots(self, rows: np.ndarray, j: int) -> tuple[np.ndarray, np.ndarray]:
        r = self.noise_var[j]
        roots, log_dets = inverse_roots(self.series.own_grams(rows, self.paths.second[j] / r), 1.0)
        roots /= np.sqrt(r)
        return roots, log_dets

    def _unwhiten(self, u: np.ndarray, layers: np.ndarray) -> np.ndarray:
        """Wᵀu for each series, with the W of its layer."""
        result = by_layer(u, layers, self.roots)

        def own(part: slice) -> None:
            block = self.series.gappy[part]
            for j in range(len(self.roots)):
                rows = block[layers[block] == j]
                result[rows] = np.einsum("mab,ma->mb", self._own_roots(rows, j)[0], u[rows])

        for_blocks(own, len(self.series.gappy), 256)
        return result

    def mean_loadings(self, j: int) -> np.ndarray:
        """(M, n): the posterior mean of c for a pixel in layer j."""
        return self._unwhiten(self.u[:, j].copy(), np.full(len(self.u), j, np.int8))

    def loading_covs(self, rows: np.ndarray, j: int) -> np.ndarray:
        """Cov(c | s) / s for some series in layer j."""
        roots = self._own_roots(rows, j)[0]
        return self.noise_var[j] * roots.mT @ roots

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Scales (N,) and loadings (M, n) given labels; from the prior where nothing is seen."""
        inside = labels >= 0
        rate = np.where(inside, self.rate[labels, np.arange(len(labels))], self.dof / 2)
        scales = rate / rng.standard_gamma(np.where(inside, self.shape, self.dof / 2))
        layers = series_layers(self.series, labels)
        whitened = _perturb(self.u, layers, self.series.per_series(scales), self.noise_var, rng)
        return scales, self._unwhiten(whitened, layers)

    def expected_sums(self, probs: np.ndarray) -> PixelSums:
        """The sums, averaged over q(z) and the posterior of (s, c) given z."""
        series = self.series
        means = [self.mean_loadings(j) for j in range(len(probs))]
        sums = pixel_sums(series, probs, self.shape / self.rate, means)
        for j, w in enumerate(series.per_series(probs)):
            cov = (w @ series.complete) * self.noise_var[j] * self.roots[j].T @ self.roots[j]
            sums.precision[j, series.present] += cov
            sums.gram[j] += cov
            members = series.gappy[w[series.gappy] > 0]
            for start in range(0, len(members), 1024):
                rows = members[start : start + 1024]
                covs = w[rows, None, None] * self.loading_covs(rows, j)
                sums.precision[j] += np.tensordot(series.seen[rows].astype(float), covs, (0, 0))
                sums.gram[j] += covs.sum(axis=0)
        return sums


def series_layers(series: Series, labels: np.ndarray) -> np.ndarray:
    """(M,) the layer of each series, or -1 for one that is never seen."""
    return np.where(series.count > 0, series.per_series(labels), np.int8(-1))


def expansion(sums: PixelSums) -> tuple[np.ndarray, np.ndarray]:
    """PX-EM: fit c ~ N(0, sΣ) and s ~ α·InverseGamma, then fold Σ and α back into the model.

    Returns the change of state basis and the factor on the noise variance, α. One imaginary
    series per state dimension, at the old values, keeps both regular in a tiny layer; it only
    shortens the step.
    """
    n = sums.gram.shape[-1]
    cov = (sums.gram + n * np.eye(n)) / (sums.series + n)[:, None, None]
    alpha = (sums.pixels + max(n, 1)) / (sums.inverse_scale + max(n, 1))
    values, vectors = np.linalg.eigh(cov)
    spread = np.sqrt(alpha[:, None] * np.maximum(values, 1e-12 * values[:, -1:]))
    return (vectors * spread[:, None, :]) @ vectors.mT, alpha
