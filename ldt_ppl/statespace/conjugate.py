"""The conjugate priors of the parameters, and draws from their conditionals.

Each prior's arrays have the shape of its parameter, layers first. Its `log_density` is for each
layer, up to a constant. With no data, `draw` draws from the prior.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.statespace.dynamics import Dynamics, PathSums, first_scatter, step_scatter
from ldt_ppl.statespace.linalg import back_substitute, inverse_root, inverse_roots
from ldt_ppl.statespace.stable import draw_stable

type Rng = np.random.Generator
type Priors = Mapping[str, Any]  # by the name of the parameter


def gaussian(precision: np.ndarray, shift: np.ndarray, rng: Rng) -> np.ndarray:
    """Draws from exp(shift·v - vᵀ precision v / 2), for (..., m, m) and (..., m)."""
    lower = np.linalg.cholesky(precision)
    pulled = shift + np.matvec(lower, rng.standard_normal(shift.shape))
    return np.linalg.solve(precision, pulled[..., None])[..., 0]


class Flat(NamedTuple):
    center: np.ndarray


class Normal(NamedTuple):
    mu: np.ndarray
    sigma: np.ndarray

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return -0.5 * (((value - self.mu) / self.sigma) ** 2).reshape(len(value), -1).sum(axis=1)

    def given(self, value: np.ndarray, rng: Rng) -> "Normal":
        return self

    def joined(self, precision: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self.sigma.reshape(shift.shape) ** -2.0
        diagonal = own[..., None] * np.eye(shift.shape[-1])
        return precision + diagonal, shift + own * self.mu.reshape(shift.shape)

    def draw(self, precision: np.ndarray, shift: np.ndarray, old: np.ndarray, rng: Rng) -> Any:
        """Given the likelihood of the flattened entries, in the form that `gaussian` takes."""
        return gaussian(*self.joined(precision, shift), rng).reshape(old.shape)


class Student(NamedTuple):
    """A multivariate t for each layer: a normal prior whose variances share one random factor."""

    nu: np.ndarray  # (K,)
    sigma: np.ndarray

    def given(self, value: np.ndarray | None, rng: Rng) -> Normal:
        """The normal prior at a draw of that factor, given a value or none."""
        sigma = self.sigma.reshape(len(self.nu), -1)
        z = sigma[:, :0] if value is None else value.reshape(sigma.shape) / sigma
        factor = (self.nu + np.vecdot(z, z)) / rng.chisquare(self.nu + z.shape[1])
        return Normal(0 * self.sigma, (self.sigma.T * np.sqrt(factor)).T)


class Stable(Normal):
    """Truncated to matrices whose eigenvalues lie inside the unit circle."""

    def draw(self, precision: np.ndarray, shift: np.ndarray, old: np.ndarray, rng: Rng) -> Any:
        return draw_stable(*self.joined(precision, shift), old, rng)


class InverseGamma(NamedTuple):
    alpha: np.ndarray
    beta: np.ndarray
    lower: np.ndarray

    def log_density(self, value: np.ndarray) -> np.ndarray:
        density = -(self.alpha + 1) * np.log(value) - self.beta / value
        return np.where(value >= self.lower, density, -np.inf)

    def draw(self, count: Any, squares: Any, rng: Rng) -> np.ndarray:
        shape, rate = self.alpha + count / 2, self.beta + np.maximum(squares, 0) / 2
        tops = np.divide(rate, self.lower, out=np.full(rate.shape, np.inf), where=self.lower > 0)
        gammas = [_gamma_below(*pair, rng) for pair in zip(shape, tops, strict=True)]
        return np.maximum(rate / gammas, self.lower)


def _gamma_below(shape: float, top: float, rng: Rng) -> float:
    """Draw a standard gamma variable, given that it is below `top`.

    A still layer puts that so far out in the tail that the distribution function underflows. There
    the tangent of the log density is an envelope for rejection.
    """
    if (mass := gammainc(shape, top)) > 1e-50 or shape <= 1 + top:
        return gammaincinv(shape, mass * (1 - rng.random()))
    while True:
        short = rng.standard_exponential() / (shape - 1 - top)  # as a share of `top`
        if short < 1 and rng.standard_exponential() > -(shape - 1) * (np.log1p(-short) + short):
            return top * (1 - short)


class InverseWishart(NamedTuple):
    nu: np.ndarray  # (K,)
    scale: np.ndarray

    def log_density(self, value: np.ndarray) -> np.ndarray:
        roots, log_det = inverse_roots(value, 0.0)
        trace = (roots @ self.scale * roots).sum(axis=(1, 2))
        return -0.5 * ((self.nu + value.shape[-1] + 1) * log_det + trace)

    def draw(self, count: Any, scatter: Any, rng: Rng) -> np.ndarray:
        half = _wishart_roots(np.asarray(self.nu + count, float), self.scale + scatter, rng)
        return half @ half.mT


@kernel()
def _wishart_roots(nu: np.ndarray, scale: np.ndarray, rng: Rng) -> np.ndarray:
    """Triangular roots of inverse Wishart draws, by Bartlett's decomposition.

    The precision is (BW)ᵀBW, with WᵀW the inverse of the `scale`, and B random.
    """
    n, result = scale.shape[1], np.zeros(scale.shape)
    root, lower = np.empty((n, n)), np.empty((n, n))
    for k in range(len(scale)):
        inverse_root(scale[k], 0.0, root)
        for a in range(n):
            length = np.sqrt(2 * rng.standard_gamma((nu[k] - n + 1 + a) / 2))
            for b in range(a + 1):
                lower[a, b] = length * root[a, b]
            for c in range(a):
                normal = rng.standard_normal()
                for b in range(c + 1):
                    lower[a, b] += normal * root[c, b]
            result[k, a, a] = 1.0
            back_substitute(lower, result[k, a, : a + 1])
    return result


def draw_dynamics(old: Dynamics, sums: PathSums, priors: Priors, rng: Rng) -> Dynamics:
    """Those of A, Q, μ and S that have priors, each in turn given the paths and the others."""
    new, (k, n) = old, old.initial_mean.shape
    if prior := priors.get("transition"):
        inverse = old.precisions.state
        precision = np.einsum("kac,kbd->kabcd", inverse, sums.before).reshape(k, n * n, n * n)
        shift = (inverse @ sums.cross).reshape(k, -1)
        new = replace(new, transition=prior.draw(precision, shift, old.transition, rng))
    if prior := priors.get("state_cov"):
        scatter = step_scatter(sums, new.transition)
        new = replace(new, state_cov=prior.draw(sums.steps, scatter, rng))
    if prior := priors.get("initial_mean"):
        inverse = old.precisions.initial
        given = sums.paths[:, None, None] * inverse, np.matvec(inverse, sums.first)
        new = replace(new, initial_mean=prior.draw(*given, old.initial_mean, rng))
    if prior := priors.get("initial_cov"):
        scatter = first_scatter(sums, new.initial_mean)
        new = replace(new, initial_cov=prior.draw(sums.paths, scatter, rng))
    return new
