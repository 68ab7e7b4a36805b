"""Moves that leave every fitted value alone, along ridges that no single conditional can follow.

    level    x → x + δ       mean → mean - c·δ
    basis    x → Rx          c → R⁻ᵀc                A → RAR⁻¹     Q → RQRᵀ, and so μ and S
    scale    s → αs          r → r/α                 c → √α c      the basis R = I/√α

Each is a step of generalised Gibbs sampling on a group (Liu and Sabatti, 2000). δ has a Gaussian
conditional. R and α are drawn from what the thousands of pixels' priors say of them, and the few
other factors, which hardly vary over that range, accept or reject them.
"""

import numpy as np

from ldt_ppl.kernels.conjugate import Priors, Rng, gaussian, wishart_root
from ldt_ppl.kernels.dynamics import (
    Dynamics,
    PathSums,
    first_and_later,
    first_scatter,
    step_scatter,
)
from ldt_ppl.params import DYNAMICS


def draw_levels(dynamics: Dynamics, x: np.ndarray, edges: np.ndarray, rng: Rng) -> np.ndarray:
    """δ for each of the paths `x`, (P, T, n), when the means have a flat prior."""
    (starts, later), p = first_and_later(edges, x.shape[1]), dynamics.precisions
    leak = np.eye(x.shape[-1]) - dynamics.transition
    errors = x[:, later].sum(axis=1) - np.matvec(dynamics.transition, x[:, later - 1].sum(axis=1))
    first = x[:, starts].sum(axis=1) - len(starts) * dynamics.initial_mean
    precision = len(starts) * p.initial + len(later) * leak.mT @ p.state @ leak
    shift = np.matvec(p.initial, first) + np.matvec(leak.mT @ p.state, errors)
    return gaussian(precision, -shift, rng)


def propose_bases(gram: np.ndarray, n_series: np.ndarray, rng: Rng) -> np.ndarray:
    """The triangular R that gives `gram`, Σ c cᵀ over loadings with a standard normal prior, a
    fresh draw of its Wishart distribution. A layer with too few series keeps its basis."""
    n = gram.shape[-1]
    enough = (n_series >= n)[:, None, None]
    lower = np.linalg.cholesky(np.where(enough, gram, np.eye(n)))
    fresh = wishart_root(np.maximum(n_series, n), n, rng)
    return np.where(enough, np.linalg.solve(fresh.mT, lower.mT), np.eye(n))


def propose_scales(dof: float, pixels: np.ndarray, inverse_sum: np.ndarray, rng: Rng) -> np.ndarray:
    """α for each layer, from the prior of its scales. `inverse_sum` is Σ 1/s over its pixels."""
    gammas = rng.standard_gamma(np.maximum(pixels, 1) * dof / 2)
    return np.where(pixels > 0, dof / 2 * inverse_sum / gammas, 1.0)


def _log_density(dynamics: Dynamics, sums: PathSums, priors: Priors) -> np.ndarray:
    """(K,): of the paths, and of the dynamics that have priors."""
    p = dynamics.precisions
    total = -0.5 * (
        np.sum(p.state * step_scatter(sums, dynamics.transition), axis=(1, 2))
        + np.sum(p.initial * first_scatter(sums, dynamics.initial_mean), axis=(1, 2))
        + sums.steps * p.state_log_det
        + sums.paths * p.initial_log_det
    )
    for name in (name for name in DYNAMICS if name in priors):
        total += priors[name].log_density(getattr(dynamics, name))
    return total


def carried(dynamics: Dynamics, bases: np.ndarray, priors: Priors) -> Dynamics:
    """Only the parameters that are ours to draw follow the states into a new basis."""
    turned = dynamics.in_basis(bases)
    return Dynamics(*(getattr(turned if name in priors else dynamics, name) for name in DYNAMICS))


def log_ratio(dynamics: Dynamics, sums: PathSums, bases: np.ndarray, priors: Priors) -> np.ndarray:
    """(K,): by how much a change of basis raises the density of the paths and the dynamics,
    Jacobian included."""
    n = bases.shape[-1]
    outers = (bases @ matrix @ bases.mT for matrix in sums[3:])
    turned = PathSums(sums.paths, sums.steps, np.matvec(bases, sums.first), *outers)
    powers = {"state_cov": n + 1, "initial_mean": 1, "initial_cov": n + 1}
    power = sums.paths + sums.steps + sum(powers.get(name, 0) for name in priors)
    after = _log_density(carried(dynamics, bases, priors), turned, priors)
    return after - _log_density(dynamics, sums, priors) + power * np.linalg.slogdet(bases)[1]
