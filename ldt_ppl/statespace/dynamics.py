"""The prior of a state path, x₁ ~ N(μ, S) and xₜ₊₁ ~ N(A xₜ, Q), and its M-step."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ldt_ppl.statespace.linalg import floored, inverse_roots, outer

UNNEEDED = 2.0  # times the floor of Q


class Precisions(NamedTuple):
    state: np.ndarray  # Q⁻¹
    initial: np.ndarray  # S⁻¹
    state_log_det: np.ndarray  # log|Q|
    initial_log_det: np.ndarray  # log|S|


@dataclass(frozen=True)
class Dynamics:
    transition: np.ndarray  # A (K, n, n)
    state_cov: np.ndarray  # Q (K, n, n)
    initial_mean: np.ndarray  # μ (K, n)
    initial_cov: np.ndarray  # S (K, n, n)

    @classmethod
    def none(cls, k: int) -> "Dynamics":
        """Of states that have no dimensions."""
        return cls(*(np.empty((k, *(0,) * axes)) for axes in (2, 2, 1, 2)))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.transition, self.state_cov, self.initial_mean, self.initial_cov

    @cached_property
    def precisions(self) -> Precisions:
        q, q_log_det = inverse_roots(np.array(self.state_cov, order="C"), 0.0)
        s, s_log_det = inverse_roots(np.array(self.initial_cov, order="C"), 0.0)
        return Precisions(q.mT @ q, s.mT @ s, q_log_det, s_log_det)

    def take(self, layers: np.ndarray | list[int]) -> "Dynamics":
        return Dynamics(*(array[layers] for array in self.arrays()))

    def in_basis(self, basis: np.ndarray) -> "Dynamics":
        """The dynamics of `basis @ x`."""
        return Dynamics(
            basis @ self.transition @ np.linalg.inv(basis),
            basis @ self.state_cov @ basis.mT,
            np.matvec(basis, self.initial_mean),
            basis @ self.initial_cov @ basis.mT,
        )


class PathSums(NamedTuple):
    """Expected sums over state paths, per layer: (22), and (54) for the ALDT."""

    paths: np.ndarray  # (K,) number of paths
    steps: np.ndarray  # (K,) number of transitions
    first: np.ndarray  # Σ x₁
    first_outer: np.ndarray  # Σ x₁ x₁ᵀ
    before: np.ndarray  # Σ xₜ₋₁ xₜ₋₁ᵀ
    after: np.ndarray  # Σ xₜ xₜᵀ
    cross: np.ndarray  # Σ xₜ xₜ₋₁ᵀ


def add_up[S: tuple](sums: Sequence[S]) -> S:
    """Add named tuples of arrays, field by field."""
    kind: Callable[..., S] = type(sums[0])
    return kind(*(sum(field) for field in zip(*sums, strict=True)))


def average[S: tuple](sums: Sequence[S]) -> S:
    kind: Callable[..., S] = type(sums[0])
    return kind(*(field / len(sums) for field in add_up(sums)))


@dataclass(frozen=True)
class Paths:
    """What is known of the states: one draw of them, or a Gaussian's moments."""

    mean: np.ndarray  # (K, T, n)
    cov: np.ndarray | None = None  # (K, T, n, n)
    lag_cov: np.ndarray | None = None  # (K, T - 1, n, n), Cov(xₜ₊₁, xₜ)

    @classmethod
    def none(cls, k: int, frames: int) -> "Paths":
        return cls(np.empty((k, frames, 0)))

    @cached_property
    def second(self) -> np.ndarray:
        """E[xₜ xₜᵀ], (K, T, n, n)."""
        product = outer(self.mean, self.mean)
        return product if self.cov is None else product + self.cov

    def gram(self, frames: np.ndarray | slice) -> np.ndarray:
        """E[xₜ xₜᵀ] summed over the given frames, (K, n, n)."""
        x = self.mean[:, frames]
        product = x.mT @ x
        return product if self.cov is None else product + self.cov[:, frames].sum(axis=1)

    def in_basis(self, basis: np.ndarray) -> "Paths":
        turn = basis[:, None]
        covs = (None if c is None else turn @ c @ turn.mT for c in (self.cov, self.lag_cov))
        return Paths(self.mean @ basis.mT, *covs)

    def sums(self, edges: np.ndarray | None = None) -> PathSums:
        """Each clip between the `edges` is a path of its own."""
        x, (starts, later) = self.mean, first_and_later(edges, self.mean.shape[1])
        first, before, after = (x.take(at, axis=1) for at in (starts, later - 1, later))
        outers = [first.mT @ first, before.mT @ before, after.mT @ after, after.mT @ before]
        covs = (
            (self.cov, starts),
            (self.cov, later - 1),
            (self.cov, later),
            (self.lag_cov, later - 1),
        )
        for total, (cov, at) in zip(outers, covs, strict=True):
            if cov is not None:
                total += cov[:, at].sum(axis=1)
        ones = np.ones(len(x))
        return PathSums(len(starts) * ones, len(later) * ones, first.sum(axis=1), *outers)


def restarts(edges: np.ndarray | None, frames: int) -> np.ndarray:
    """(T,) bool: a clip begins here. Without `edges` there is one clip."""
    begins = np.zeros(frames, bool)
    begins[0 if edges is None else edges[:-1]] = True
    return begins


def first_and_later(edges: np.ndarray | None, frames: int) -> tuple[np.ndarray, np.ndarray]:
    begins = restarts(edges, frames)
    return begins.nonzero()[0], (~begins).nonzero()[0]


def simulate(dynamics: Dynamics, noise: np.ndarray, edges: np.ndarray | None = None) -> np.ndarray:
    """Turn (K, T, n) standard normal noise into state paths."""
    starts, later = first_and_later(edges, noise.shape[1])
    x = noise @ np.linalg.cholesky(dynamics.state_cov).mT
    x[:, starts] = (
        dynamics.initial_mean[:, None]
        + noise[:, starts] @ np.linalg.cholesky(dynamics.initial_cov).mT
    )
    for t in later:
        x[:, t] += np.matvec(dynamics.transition, x[:, t - 1])
    return x


def step_scatter(sums: PathSums, transition: np.ndarray) -> np.ndarray:
    mixed = transition @ sums.cross.mT
    carried = transition @ sums.before @ transition.mT
    return sums.after - mixed - mixed.mT + carried


def first_scatter(sums: PathSums, mean: np.ndarray) -> np.ndarray:
    mixed = outer(sums.first, mean)
    centre = sums.paths[:, None, None] * outer(mean, mean)
    return sums.first_outer - mixed - mixed.mT + centre


def log_density(dynamics: Dynamics, sums: PathSums) -> float:
    """The (expected) log prior density of the paths behind `sums`."""
    p = dynamics.precisions
    n = dynamics.transition.shape[-1]
    total = (
        np.vdot(p.state, step_scatter(sums, dynamics.transition))
        + np.vdot(p.initial, first_scatter(sums, dynamics.initial_mean))
        + sums.steps @ (p.state_log_det + n * np.log(2 * np.pi))
        + sums.paths @ (p.initial_log_det + n * np.log(2 * np.pi))
    )
    return -0.5 * float(total)


def maximize(
    old: Dynamics,
    sums: PathSums,
    fixed: Collection[str],
    occupied: np.ndarray,
    floors: tuple[float, float],
) -> Dynamics:
    """The updates of A, Q, μ and S in (36) and (74).

    Q and S use the long forms of (60) and (67), which hold whether or not A and μ are at their
    maxima. `floors` bound their eigenvalues. The floor of S never lifts it above its last value,
    so the update cannot lower the Q function. Layers that are not `occupied`, or have next to no
    paths in their sums, stay as they were.
    """
    if not old.transition.size:
        return old
    occupied = occupied & (sums.paths > 1e-12)
    sums = PathSums(*(field[occupied] for field in sums))
    a, q, mu, s = old.take(occupied).arrays()
    if "transition" not in fixed:
        # A state that is no more than the floor's noise would get ever larger coefficients.
        before = floored(sums.before, UNNEEDED * floors[0] * sums.steps)
        a = sums.cross @ np.linalg.pinv(before, rtol=1e-13, hermitian=True)
    if "state_cov" not in fixed:
        q = floored(step_scatter(sums, a) / sums.steps[:, None, None], floors[0])
    if "initial_mean" not in fixed:
        mu = sums.first / sums.paths[:, None]
    if "initial_cov" not in fixed:
        floor = np.clip(np.linalg.eigvalsh(s)[:, 0], *floors)
        s = floored(first_scatter(sums, mu) / sums.paths[:, None, None], floor)
    new = Dynamics(*(array.copy() for array in old.arrays()))
    for array, update in zip(new.arrays(), (a, q, mu, s), strict=True):
        array[occupied] = update
    return new
