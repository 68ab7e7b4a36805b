"""Small symmetric matrices, in batches."""

from collections.abc import Iterable

import numpy as np

from ldt_ppl.runtime.compiling import kernel


def outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[..., :, None] * right[..., None, :]


def mean_outer(weights: np.ndarray, vectors: Iterable[np.ndarray]) -> np.ndarray:
    """(K, n, n): the mean of v vᵀ under each row of (K, M) weights, with its own (M, n) vectors."""
    grams = np.stack([(v.T * w) @ v for v, w in zip(vectors, weights, strict=True)])
    return grams / np.maximum(weights.sum(axis=1), 1)[:, None, None]


def floored(matrices: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """Raise each matrix's eigenvalues to its floor: the likeliest covariance above that floor."""
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    lowest = np.maximum(np.asarray(floor)[..., None], 1e-12 * values[..., -1:])
    result = (vectors * np.maximum(values, lowest)[..., None, :]) @ vectors.mT
    return (result + result.mT) / 2


@kernel(fastmath=True)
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


@kernel()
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
