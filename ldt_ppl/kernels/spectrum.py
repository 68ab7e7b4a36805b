"""What a layer's dynamics look like in frequency, and a version of them that cannot explode."""

import numpy as np

from ldt_ppl.kernels.dynamics import Dynamics
from ldt_ppl.kernels.linalg import floored


def power(dynamics: Dynamics, gram: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """(K, F): the spectral density of c·xₜ, averaged over loadings with E[c cᵀ] = `gram`.
    Frequencies are in cycles per frame."""
    turn = np.exp(2j * np.pi * frequencies + 1e-9)  # off the circle, where A may have eigenvalues
    response = np.linalg.inv(
        turn[:, None, None] * np.eye(gram.shape[-1]) - dynamics.transition[:, None]
    )
    return np.einsum(
        "kab,kfab->kf", gram, response @ dynamics.state_cov[:, None] @ response.mT.conj()
    ).real


def stationary(dynamics: Dynamics, spread: np.ndarray) -> Dynamics:
    """Dynamics close to the given ones whose states keep the second moment `spread` for ever.

    In the basis where `spread` is the identity, one step turns it into M = AAᵀ + Q. Following
    each step with M^(-1/2) turns it back. That leaves stationary dynamics as they are, and it
    neither damps a clean oscillation nor lets anything grow.
    """
    root = np.linalg.cholesky(floored(spread, 1e-9 * np.einsum("kaa->k", spread)))
    a, q, _, _ = dynamics.in_basis(np.linalg.inv(root)).arrays()
    q = floored(q, 1e-9)
    values, vectors = np.linalg.eigh(floored(a @ a.mT + q, 0.0))
    back = vectors / np.sqrt(values)[:, None] @ vectors.mT
    eye = np.broadcast_to(np.eye(a.shape[-1]), a.shape)
    a, q, mu, s = (
        Dynamics(back @ a, back @ q @ back, np.zeros(a.shape[:2]), eye).in_basis(root).arrays()
    )
    return Dynamics(a, floored(q, 0.0), mu, s)


def stabilized(dynamics: Dynamics, spread: np.ndarray, among: np.ndarray | bool = True) -> Dynamics:
    """The given dynamics, made `stationary` in those layers where they would explode."""
    unstable = among & (np.abs(np.linalg.eigvals(dynamics.transition)).max(axis=1) > 1)
    pairs = zip(stationary(dynamics, spread).arrays(), dynamics.arrays(), strict=True)
    return Dynamics(*(np.ascontiguousarray(np.where(unstable, a.T, b.T).T) for a, b in pairs))
