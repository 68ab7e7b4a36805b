"""Small symmetric matrices, in batches."""

import numpy as np
from numba import njit


def transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[..., :, None] * right[..., None, :]


def floored(matrices: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """Raise each matrix's eigenvalues to its floor: the likeliest covariance above that floor."""
    values, vectors = np.linalg.eigh((matrices + transposed(matrices)) / 2)
    lowest = np.maximum(np.asarray(floor)[..., None], 1e-12 * values[..., -1:])
    result = (vectors * np.maximum(values, lowest)[..., None, :]) @ transposed(vectors)
    return (result + transposed(result)) / 2


@njit(cache=True, nogil=True, fastmath=True)
def _inverse_root(matrix: np.ndarray, ridge: float, lower: np.ndarray, root: np.ndarray) -> float:
    n = len(matrix)
    log_det = 0.0
    for a in range(n):
        for b in range(a):
            total = matrix[a, b]
            for c in range(b):
                total -= lower[a, c] * lower[b, c]
            lower[a, b] = total * root[b, b]
        total = matrix[a, a]
        for c in range(a):
            total -= lower[a, c] * lower[a, c]
        pivot = max(total, 1e-15 * matrix[a, a]) + ridge  # only rounding can take it lower
        log_det += np.log(pivot)
        scale = 1.0 / np.sqrt(pivot)
        for b in range(n):
            root[a, b] = 0.0
        for c in range(a):
            factor = -scale * lower[a, c]
            for b in range(c + 1):
                root[a, b] += factor * root[c, b]
        root[a, a] = scale
    return log_det


@njit(cache=True, nogil=True)
def inverse_roots(matrices: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """For each G of (B, n, n): triangular W with WᵀW = (G + ridge·I)⁻¹, and log|G + ridge·I|."""
    roots = np.empty(matrices.shape)
    log_dets = np.empty(len(matrices))
    lower = np.empty(matrices.shape[1:])
    for b in range(len(matrices)):
        log_dets[b] = _inverse_root(matrices[b], ridge, lower, roots[b])
    return roots, log_dets


def solve_normal(grams: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solve (B, n, n) normal equations. A tiny ridge settles directions that no data reach."""
    size = np.einsum("baa->b", grams)
    size = np.where(size > 0, size, 1.0)
    roots, _ = inverse_roots(grams / size[:, None, None], 1e-12)
    half = np.einsum("bac,bc->ba", roots, targets / size[:, None])
    return np.einsum("bac,ba->bc", roots, half)
