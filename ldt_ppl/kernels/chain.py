"""The Gaussian conditional of state paths given their pixels: (15)-(21).

The pixels enter only as exp(hₜ·xₜ - xₜᵀJₜxₜ/2), so nothing here grows with their number. One
information filter runs from the last frame to the first and leaves the posterior as the Markov
chain of (16), which is then sampled, or averaged over, from first to last. It is FFBS with time
reversed, and equal to a block-tridiagonal Cholesky factorisation.
"""

from typing import NamedTuple

import numpy as np

from ldt_ppl.kernels.dynamics import Dynamics, Paths, restarts
from ldt_ppl.kernels.linalg import _inverse_root
from ldt_ppl.runtime.compiling import kernel


class Evidence(NamedTuple):
    shift: np.ndarray  # h (K, T, n)
    precision: np.ndarray  # J (K, T, n, n)

    def over(self, noise_var: np.ndarray) -> "Evidence":
        r = noise_var[:, None, None]
        return Evidence(self.shift / r, self.precision / r[..., None])


class Conditional(NamedTuple):
    """xₜ = gainₜ xₜ₋₁ + offsetₜ + rootₜᵀ εₜ, with standard normal εₜ."""

    gain: np.ndarray  # (K, T, n, n)
    offset: np.ndarray  # (K, T, n)
    root: np.ndarray  # (K, T, n, n)


@kernel(fastmath=True)
def _filter(
    a: np.ndarray,
    q_inv: np.ndarray,
    mu: np.ndarray,
    s_inv: np.ndarray,
    h: np.ndarray,
    j: np.ndarray,
    begins: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    paths, frames, n = h.shape
    gain, offset, root = np.zeros(j.shape), np.empty(h.shape), np.empty(j.shape)
    info, total, cov, work = np.empty((n, n)), np.empty((n, n)), np.empty((n, n)), np.empty((n, n))
    eta, carried = np.empty(n), np.empty(n)
    for k in range(paths if n else 0):
        pull = np.dot(q_inv[k], a[k])
        anchor = np.dot(s_inv[k], mu[k])
        for t in range(frames - 1, -1, -1):
            if t == frames - 1 or begins[t + 1]:
                total[:] = 0.0
                carried[:] = 0.0
            prior = s_inv[k] if begins[t] else q_inv[k]
            for u in range(n):
                eta[u] = h[k, t, u] + carried[u] + (anchor[u] if begins[t] else 0.0)
                for v in range(n):
                    info[u, v] = j[k, t, u, v] + 0.5 * (total[u, v] + total[v, u])
            for u in range(n):
                for v in range(n):
                    total[u, v] = info[u, v] + prior[u, v]
            _inverse_root(total, 0.0, work, root[k, t])
            np.dot(root[k, t].T, root[k, t], cov)
            np.dot(cov, eta, offset[k, t])
            if not begins[t]:
                np.dot(cov, pull, gain[k, t])
                # A product, where the usual form subtracts: it keeps its digits when Q is tiny.
                np.dot(info, a[k], work)
                np.dot(gain[k, t].T, work, total)
                np.dot(eta, gain[k, t], carried)
    return gain, offset, root


def condition(
    dynamics: Dynamics, evidence: Evidence, edges: np.ndarray | None = None
) -> Conditional:
    """The state starts again in each clip between the `edges`."""
    p = dynamics.precisions
    small = (dynamics.transition, p.state, dynamics.initial_mean, p.initial)
    arrays = [*(np.array(x, order="C") for x in small), *map(np.ascontiguousarray, evidence)]
    return Conditional(*_filter(*arrays, restarts(edges, evidence.shift.shape[1])))


@kernel(fastmath=True)
def sample(chain: Conditional, noise: np.ndarray) -> np.ndarray:
    """Turn (K, T, n) standard normal noise into a draw of the paths."""
    x = chain.offset.copy()
    paths, frames, n = x.shape
    for k in range(paths):
        for t in range(frames):
            for u in range(n):
                total = 0.0
                for v in range(n):
                    total += chain.root[k, t, v, u] * noise[k, t, v]
                    if t:
                        total += chain.gain[k, t, u, v] * x[k, t - 1, v]
                x[k, t, u] += total
    return x


def moments(chain: Conditional) -> Paths:
    cov = chain.root.mT @ chain.root
    lag_cov = np.empty_like(cov[:, 1:])
    for t in range(1, cov.shape[1]):
        lag_cov[:, t - 1] = chain.gain[:, t] @ cov[:, t - 1]
        cov[:, t] += lag_cov[:, t - 1] @ chain.gain[:, t].mT
    return Paths(sample(chain, np.zeros(chain.offset.shape)), cov, lag_cov)


def entropy(chain: Conditional) -> float:
    spread = np.log(np.einsum("ktaa->kta", chain.root))
    return float(spread.sum() + 0.5 * spread.size * np.log(2 * np.pi * np.e))


def with_moments(paths: Paths) -> Conditional:
    """The Markov chain that has these moments."""
    assert paths.cov is not None and paths.lag_cov is not None
    gain, offset, cov = np.zeros(paths.cov.shape), paths.mean.copy(), paths.cov.copy()
    gain[:, 1:] = paths.lag_cov @ np.linalg.pinv(paths.cov[:, :-1], hermitian=True)
    offset[:, 1:] -= np.matvec(gain[:, 1:], paths.mean[:, :-1])
    cov[:, 1:] -= gain[:, 1:] @ paths.lag_cov.mT
    values, vectors = np.linalg.eigh(cov)
    root = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT
    return Conditional(gain, offset, np.ascontiguousarray(root))
