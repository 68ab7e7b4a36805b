"""Carry a Gaussian belief about the states into frames that follow."""

import numpy as np

from ldt_ppl.kernels.chain import Evidence
from ldt_ppl.kernels.dynamics import Dynamics, Paths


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
    dynamics: Dynamics, mean: np.ndarray, cov: np.ndarray, evidence: Evidence
) -> np.ndarray:
    """(K, T): log E[exp(h·x - xᵀJx/2)] in each next frame, given the evidence of those before."""
    result = np.empty(evidence.shift.shape[:2])
    for t in range(result.shape[1]):
        mean, cov = advance(dynamics, mean, cov)
        h, j = evidence.shift[:, t], evidence.precision[:, t]
        gap, widened = h - np.matvec(j, mean), np.eye(mean.shape[1]) + cov @ j
        cov = np.linalg.solve(widened, cov)
        step = np.matvec(cov, gap)
        quadratic = np.vecdot(h + gap, mean) + np.vecdot(gap, step)
        result[:, t] = 0.5 * (quadratic - np.linalg.slogdet(widened)[1])
        mean, cov = mean + step, (cov + cov.mT) / 2
    return result
