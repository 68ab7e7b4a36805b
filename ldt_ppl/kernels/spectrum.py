"""What a layer's dynamics look like in frequency, and a version of them that cannot explode."""

import numpy as np

from ldt_ppl.kernels.dynamics import Dynamics
from ldt_ppl.kernels.linalg import floored

MAX_GAIN = 0.995


def power(dynamics: Dynamics, gram: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """(K, F): the spectral density of c·xₜ, averaged over loadings with E[c cᵀ] = `gram`.
    Frequencies are in cycles per frame."""
    turn = np.exp(2j * np.pi * frequencies)[:, None, None] * np.eye(gram.shape[-1])
    response = np.linalg.pinv(turn - dynamics.transition[:, None])
    return np.einsum(
        "kab,kfbc,kcd,kfad->kf", gram, response, dynamics.state_cov, response.conj()
    ).real


def stationary(dynamics: Dynamics, spread: np.ndarray) -> Dynamics:
    """Dynamics close to the given ones whose states keep the covariance `spread` for ever.

    In the basis where `spread` is the identity, a stationary process has A Aᵀ + Q = I, so the
    singular values of A are below one. Those that aren't are cut back, and Q makes up the rest.
    """
    spread = floored(spread, 1e-9 * np.einsum("kaa->k", spread))
    root = np.linalg.cholesky(spread)
    left, gains, right = np.linalg.svd(np.linalg.solve(root, dynamics.transition @ root))
    a = (left * np.minimum(gains, MAX_GAIN)[:, None]) @ right
    eye = np.broadcast_to(np.eye(a.shape[-1]), a.shape)
    return Dynamics(a, eye - a @ a.mT, np.zeros(a.shape[:2]), eye).in_basis(root)
