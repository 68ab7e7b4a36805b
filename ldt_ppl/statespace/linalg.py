"""Small symmetric matrices, in batches.

LAPACK spends most of its time on overhead for matrices this small, so the Cholesky factors are
written out. For thousands of matrices the batch is the last axis, which Numba vectorises, and each
matrix is "packed": its lower triangle, row by row.
"""

from collections.abc import Iterable

import numpy as np

from ldt_ppl.runtime.compiling import kernel

TINY = 1e-15  # of a diagonal entry: only rounding can take a Cholesky pivot lower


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


@kernel(error_model="numpy", fastmath={"reassoc", "contract"})
def inverse_root(matrix: np.ndarray, ridge: float, root: np.ndarray) -> float:
    """Set `root` to L⁻¹, where LLᵀ = `matrix` + ridge·I, and return log|LLᵀ|."""
    n, log_det = len(matrix), 0.0
    for a in range(n):  # L, with its diagonal inverted
        for b in range(a + 1):
            total = matrix[b, a]
            for c in range(b):
                total -= root[a, c] * root[b, c]
            if b < a:
                root[a, b], root[b, a] = total * root[b, b], 0.0
            else:
                pivot = max(total, TINY * matrix[a, a]) + ridge
                root[a, a] = 1.0 / np.sqrt(pivot)
                log_det += np.log(pivot)
    for a in range(n):  # its inverse, in place
        for b in range(a):
            total = 0.0
            for c in range(b, a):
                total -= root[a, c] * root[c, b]
            root[a, b] = total * root[a, a]
    return log_det


@kernel()
def _inverse_roots(
    matrices: np.ndarray, ridge: float, roots: np.ndarray, log_dets: np.ndarray
) -> None:
    for m in range(len(matrices)):
        log_dets[m] = inverse_root(matrices[m], ridge, roots[m])


def inverse_roots(matrices: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """For each G of (B, n, n): triangular W with WᵀW = (G + ridge·I)⁻¹, and log|G + ridge·I|."""
    result = np.empty(matrices.shape), np.empty(len(matrices))
    _inverse_roots(np.require(matrices, float, ["C", "W"]), float(ridge), *result)
    return result


@kernel(error_model="numpy", fastmath={"reassoc", "contract"})
def back_substitute(lower: np.ndarray, x: np.ndarray) -> None:
    """Replace the vector `x` by L⁻ᵀx."""
    for a in range(len(x) - 1, -1, -1):
        value = x[a] = x[a] / lower[a, a]
        for b in range(a):
            x[b] -= lower[a, b] * value


def solve_normal(grams: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solve (B, n, n) normal equations. A tiny ridge settles directions that no data reach."""
    size = np.einsum("baa->b", grams)
    size = np.where(size > 0, size, 1.0)
    roots, _ = inverse_roots(grams / size[:, None, None], 1e-12)
    half = np.einsum("bac,bc->ba", roots, targets / size[:, None])
    return np.einsum("bac,ba->bc", roots, half)


def pack(matrices: np.ndarray) -> np.ndarray:
    """Symmetric (B, n, n) matrices as (n(n + 1)/2, B)."""
    return np.ascontiguousarray(matrices[:, np.tri(matrices.shape[1], dtype=bool)].T)


def unpack(packed: np.ndarray, n: int) -> np.ndarray:
    """The inverse of `pack`."""
    (a, b), result = np.tril_indices(n), np.empty((packed.shape[1], n, n))
    result[:, a, b] = result[:, b, a] = packed.T
    return result


@kernel()
def _at(a: int, b: int) -> int:
    """The place of entry (a, b) in a packed matrix, for a ≥ b."""
    return a * (a + 1) // 2 + b


@kernel()
def packed_outer(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Packed w v vᵀ, for (n, B) `vectors` and (B,) `weights`."""
    n, batch = vectors.shape
    result = np.empty((_at(n, 0), batch))
    for a in range(n):
        for b in range(a + 1):
            entry = result[_at(a, b)]
            for i in range(batch):
                entry[i] = weights[i] * vectors[a, i] * vectors[b, i]
    return result


@kernel(fastmath={"contract"}, inline="always")
def _subtract_product(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] -= left[i] * right[i]


@kernel(inline="always")
def _scale(values: np.ndarray, factors: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] *= factors[i]


@kernel(error_model="numpy", fastmath={"contract"})
def packed_cholesky(packed: np.ndarray, ridge: np.ndarray, n: int) -> np.ndarray:
    """Replace each matrix G by L, where LLᵀ = G + `ridge`, and return each log det LLᵀ.

    The diagonal of L is stored inverted. `ridge` is one packed matrix, and the sums are of order 1.
    """
    batch = packed.shape[1]
    log_dets, product = np.zeros(batch), np.ones(batch)
    for a in range(n):
        for b in range(a + 1):
            entry, added = packed[_at(a, b)], ridge[_at(a, b)]
            for i in range(batch):
                entry[i] += added
            for c in range(b):
                _subtract_product(entry, packed[_at(a, c)], packed[_at(b, c)])
            if b < a:
                _scale(entry, packed[_at(b, b)])
        diagonal = packed[_at(a, a)]
        for i in range(batch):
            diagonal[i] = 1.0 / np.sqrt(max(diagonal[i], TINY))
        _scale(product, diagonal)
        if a % 16 == 15 or a == n - 1:  # logarithms are slow, and 16 factors cannot overflow
            for i in range(batch):
                log_dets[i] -= 2.0 * np.log(product[i])
                product[i] = 1.0
    return log_dets


@kernel(fastmath={"contract"})
def packed_solve(factors: np.ndarray, x: np.ndarray, transposed: bool) -> None:
    """Replace (n, B) `x` by L⁻¹x or, if `transposed`, by L⁻ᵀx."""
    n = len(x)
    for step in range(n):
        a = n - 1 - step if transposed else step
        for c in range(a + 1, n) if transposed else range(a):
            _subtract_product(x[a], factors[_at(max(a, c), min(a, c))], x[c])
        _scale(x[a], factors[_at(a, a)])


@kernel(fastmath={"contract"})
def packed_inverse(factors: np.ndarray, n: int) -> np.ndarray:
    """Compute the packed Z = (LLᵀ)⁻¹.

    It solves LᵀZ = L⁻¹ from the last entry to the first, which needs only the diagonal of L⁻¹
    (Takahashi's recursion).
    """
    result = np.empty(factors.shape)
    for b in range(n - 1, -1, -1):
        diagonal = factors[_at(b, b)]
        for a in range(n - 1, b - 1, -1):
            entry = result[_at(a, b)]
            for i in range(len(entry)):
                entry[i] = diagonal[i] if a == b else 0.0
            for c in range(b + 1, n):
                _subtract_product(entry, factors[_at(c, b)], result[_at(max(a, c), min(a, c))])
            _scale(entry, diagonal)
    return result
