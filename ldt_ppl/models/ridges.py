"""Moves that leave every fitted value alone, along ridges that no single conditional can follow.

    level    x → x + δ       mean → mean - c·δ
    shift    x → x + gδ      b → b - δc, for the loadings b on known signals g
    basis    x → Rx          c → R⁻ᵀc                A → RAR⁻¹     Q → RQRᵀ, and so μ and S
    scale    s → αs          r → r/α                 c → √α c      the basis R = I/√α

Each is a step of generalised Gibbs sampling on a group (Liu and Sabatti, 2000). δ has a Gaussian
conditional. R and α are proposed from what the priors of the pixels and of the covariances say of
them, and accepted by Metropolis's rule.
"""

from typing import NamedTuple

import numpy as np

from ldt_ppl.models.hierarchical.collapsed import PixelSums
from ldt_ppl.params import DYNAMICS
from ldt_ppl.statespace.conjugate import Priors, Rng, gaussian
from ldt_ppl.statespace.dynamics import (
    Dynamics,
    PathSums,
    first_and_later,
    first_scatter,
    step_scatter,
)
from ldt_ppl.statespace.linalg import floored

LEAST_SHARE = 0.01
T_DOF = 8.0


def draw_levels(dynamics: Dynamics, x: np.ndarray, edges: np.ndarray, rng: Rng) -> np.ndarray:
    """δ for each of the paths `x`, (P, T, n), when the means have a flat prior."""
    return draw_shifts(dynamics, x, np.ones((x.shape[1], 1)), edges, rng)[:, 0]


def draw_shifts(
    dynamics: Dynamics, x: np.ndarray, g: np.ndarray, edges: np.ndarray, rng: Rng
) -> np.ndarray:
    """(P, m, n): δ for x → x + gδ, when loadings on the (T, m) signals `g` have a flat prior."""
    (starts, later), p, a = first_and_later(edges, len(g)), dynamics.precisions, dynamics.transition
    first, now, before, pulled = g[starts], g[later], g[later - 1], p.state @ a
    errors = x[:, later] - x[:, later - 1] @ a.mT
    shift = first.T @ (x[:, starts] - dynamics.initial_mean[:, None]) @ p.initial
    shift += now.T @ errors @ p.state - before.T @ errors @ pulled
    signals = [first.T @ first, now.T @ now, -now.T @ before, -before.T @ now, before.T @ before]
    forms = [p.initial, p.state, pulled, pulled.mT, a.mT @ pulled]
    precision = np.einsum("sfg,spab->pfagb", signals, forms).reshape(len(x), shift[0].size, -1)
    return gaussian(precision, -shift.reshape(len(x), -1), rng).reshape(shift.shape)


class Proposal(NamedTuple):
    change: np.ndarray
    gain: np.ndarray  # (K,): the pixels' share of the log acceptance ratio, with the proposal's own


def _pull(dynamics: Dynamics, priors: Priors) -> tuple[np.ndarray, np.ndarray]:
    """Express the priors' pull on the basis as extra loadings: their number, (K,), and Σ c cᵀ.

    An inverse Wishart prior with a round scale weighs on the basis just as more loadings would.
    """
    count, gram = np.zeros(len(dynamics.transition)), np.zeros(dynamics.transition.shape)
    for name, inverse in zip(("state_cov", "initial_cov"), dynamics.precisions, strict=False):
        if prior := priors.get(name):
            count += prior.nu
            gram += np.einsum("kaa->k", prior.scale)[:, None, None] / gram.shape[-1] * inverse
    return count, gram


def propose_bases(
    dynamics: Dynamics, priors: Priors, gram: np.ndarray, n_series: np.ndarray, rng: Rng
) -> Proposal:
    """Propose a triangular change of basis R for each layer.

    `gram` is Σ c cᵀ over loadings with a standard normal prior, so the entries of its Cholesky
    factor are independent normal and χ variables. A random share of each one's variance is drawn
    afresh. A layer with too few series keeps its basis.
    """
    (count, more), n = _pull(dynamics, priors), gram.shape[-1]
    enough, eye = (n_series + count >= n)[:, None, None], np.eye(n)
    old = np.linalg.cholesky(np.where(enough, floored(gram + more, 0.0), eye))
    share = LEAST_SHARE ** (1 - rng.random((len(gram), 1)))
    dof = np.maximum(n_series + count, n)[:, None] - np.arange(n)
    kept = np.einsum("kaa->ka", old) ** 2 * rng.beta((1 - share) * dof / 2, share * dof / 2)
    below = rng.normal(np.sqrt(1 - share[..., None]) * old, np.sqrt(share[..., None]))
    new = np.tril(below, -1) + np.sqrt(kept + rng.chisquare(share * dof))[..., None] * eye
    bases = np.where(enough, np.linalg.solve(new.mT, old.mT), eye)
    back = np.linalg.inv(bases)
    traces = np.einsum("kaa->k", back.mT @ more @ back - more)
    return Proposal(bases, count * np.linalg.slogdet(bases)[1] + traces / 2)


def propose_scales(
    dynamics: Dynamics, priors: Priors, half_dof: float, sums: PixelSums, rng: Rng, waves: int = 0
) -> Proposal:
    """Propose a factor α, from a t distribution fitted to the density of log α.

    That log density is a·log α - b/α - cα. The loadings on the lines' `waves` stay as they are.
    """
    (count, more), pixels = _pull(dynamics, priors), np.maximum(sums.pixels, 1)
    b, c = half_dof * np.where(sums.pixels, sums.inverse_scale, 1), np.einsum("kaa->k", more) / 2
    held, squares = sums.beyond(n := more.shape[-1], n + waves)
    b, power = b + squares / 2, half_dof * pixels + held / 2
    a = count * n / 2 - power
    mode = 2 * b / (np.sqrt(a**2 + 4 * b * c) - a)
    sd, t = (b / mode + c * mode) ** -0.5, rng.standard_t(T_DOF, len(a))
    alpha = mode * np.exp(sd * t)
    odds = (T_DOF + 1) / 2 * np.log((T_DOF + t**2) / (T_DOF + (np.log(mode) / sd) ** 2))
    gain = odds - power * np.log(alpha) - b * (1 / alpha - 1)
    return Proposal(alpha, np.where(sums.pixels, gain, -np.inf))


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
    """By how much a change of basis raises the log density of the paths and the dynamics, (K,).

    The Jacobian is included.
    """
    n = bases.shape[-1]
    outers = (bases @ matrix @ bases.mT for matrix in sums[3:])
    turned = PathSums(sums.paths, sums.steps, np.matvec(bases, sums.first), *outers)
    powers = {"state_cov": n + 1, "initial_mean": 1, "initial_cov": n + 1}
    power = sums.paths + sums.steps + sum(powers.get(name, 0) for name in priors)
    after = _log_density(carried(dynamics, bases, priors), turned, priors)
    return after - _log_density(dynamics, sums, priors) + power * np.linalg.slogdet(bases)[1]
