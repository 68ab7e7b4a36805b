"""Carry a Gaussian belief about the states into frames that follow."""

import numpy as np

from ldt_ppl.kernels.chain import Evidence
from ldt_ppl.kernels.dynamics import Dynamics, Paths
from ldt_ppl.kernels.linalg import outer


def advance(dynamics: Dynamics, mean: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a = dynamics.transition
    return np.matvec(a, mean), a @ cov @ a.mT + dynamics.state_cov


def propagate(dynamics: Dynamics, mean: np.ndarray, cov: np.ndarray, frames: int) -> Paths:
    """The moments of the next states, from (K, n) and (K, n, n) moments of the last one."""
    moments = []
    for _ in range(frames):
        mean, cov = advance(dynamics, mean, cov)
        moments.append((mean, cov))
    return Paths(*(np.stack(parts, axis=1) for parts in zip(*moments, strict=True)))


def log_normalizers(
    dynamics: Dynamics,
    last: tuple[np.ndarray, np.ndarray],
    evidence: Evidence,
    unsure: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Both (K, T): log E[exp((h·x - xᵀJx/2)/f)] in each next frame, given the evidence of those
    before; and f, by which the noise variance grows because the pixels' means and loadings are
    estimates. With `unsure` = (their variance, their covariance), f = 1 + that + E[xᵀ this x]."""
    (mean, cov), (result, factors) = last, np.empty((2, *evidence.shift.shape[:2]))
    for t in range(result.shape[1]):
        mean, cov = advance(dynamics, mean, cov)
        f = factors[:, t] = (
            1 + unsure[0] + np.sum(unsure[1] * (cov + outer(mean, mean)), axis=(1, 2))
        )
        h, j = evidence.shift[:, t] / f[:, None], evidence.precision[:, t] / f[:, None, None]
        gap, widened = h - np.matvec(j, mean), np.eye(mean.shape[1]) + cov @ j
        cov = np.linalg.solve(widened, cov)
        step = np.matvec(cov, gap)
        quadratic = np.vecdot(h + gap, mean) + np.vecdot(gap, step)
        result[:, t] = 0.5 * (quadratic - np.linalg.slogdet(widened)[1])
        mean, cov = mean + step, (cov + cov.mT) / 2
    return result, factors
