"""The joint posterior of a clip's gaps under the local model, with all else fixed.

The whitened errors are linear in the gaps, e + Jg, so the gaps are Gaussian with precision JᵀJ.
Their mean solves a least-squares problem, and the same problem with white noise in place of e
gives a draw about that mean. Conjugate gradients solve several of these at once. Unlike a sweep,
they also settle a wide hole or a whole missing frame in few steps.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from ldt_ppl.models.local.gaps import Holes, directions, slopes
from ldt_ppl.models.local.state import Filled, LocalTheta
from ldt_ppl.video.grid import STENCIL

LANES = 8  # problems solved at once
STEPS, TOLERANCE = 300, 3e-4
BLOCK = 16_384  # gaps


def _readers(filled: Filled, theta: LocalTheta, labels: np.ndarray, holes: Holes) -> tuple:
    """Find the errors that depend on each gap.

    Returns their flat indices, and their slopes along the directions of `gaps.sweep`, both (gap,
    reader).
    """
    rows, cols, channels, frames = filled.video.shape
    pixel, own = np.divmod(holes.series[:, None, None], channels)
    lag, down, right = np.r_[[(0, 0, 0)], STENCIL[: theta.terms.shape[2]]].T
    row, col, time = pixel // cols - down, pixel % cols - right, holes.time[:, None, None] + lag
    end = filled.edges[np.searchsorted(filled.edges, holes.time + 1)][:, None, None]
    there = (row >= 0) & (row < rows) & (col >= 0) & (col < cols) & (time < end)
    reader, d = (row * cols + col) * there, np.arange(channels)[:, None]
    mix = slopes(theta.mix)[labels[reader], holes.alone[:, None, None] * 1, own, d]
    terms = np.insert(-theta.terms, 0, 1.0, axis=2)[labels[reader], d, np.arange(len(lag))]
    index = (reader * channels + d) * frames + time * there
    return index.reshape(len(index), -1), (mix * terms * there).reshape(len(index), -1)


def _solve(transposed: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    """(JᵀJ)⁻¹ `right`, by conjugate gradients in each column."""
    result, residual, direction = np.zeros_like(right), right.copy(), right.copy()

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("gl,gl->l", a, b) + np.float32(1e-30)

    size = first = dot(right, right)
    for _ in range(STEPS):
        image = transposed @ (transposed.T @ direction)
        step = size / dot(direction, image)
        result += step * direction
        residual -= step * image
        before, size = size, dot(residual, residual)
        if (size <= TOLERANCE**2 * first + 1e-20).all():
            break
        direction *= size / before
        direction += residual
    return result


class GapField:
    """The joint Gaussian posterior of the gaps, expanded about their values in `filled`.

    Its (M, T) `errors`, net of the states' part, have these (M, T) sds. An error that does not
    count has an infinite one. Gaps are in the order of `filled.holes`.
    """

    def __init__(
        self,
        filled: Filled,
        theta: LocalTheta,
        labels: np.ndarray,
        errors: np.ndarray,
        sds: np.ndarray,
    ) -> None:
        self.filled, holes, blocks, units = filled, filled.holes, [], []
        for start in range(0, len(holes.time), BLOCK):
            some = Holes(*(x[start : start + BLOCK] for x in holes))
            index, gains = _readers(filled, theta, labels, some)
            gains /= sds.take(index)
            units.append(1 / np.linalg.norm(gains, axis=1, keepdims=True))
            used = gains != 0
            data, ends = (gains * units[-1])[used], np.r_[0, used.sum(axis=1).cumsum()]
            parts = data.astype(np.float32), index[used].astype(np.int32), ends.astype(np.int32)
            blocks.append(sparse.csr_array(parts, (len(index), sds.size)))
        self.units = np.concatenate(units)  # each gap's sd given all others; JᵀJ has diagonal 1
        whole, read = sparse.vstack(blocks, "csr"), np.zeros(sds.size, bool)
        read[whole.indices] = True
        renumbered = (np.cumsum(read, dtype=np.int32) - 1)[whole.indices]
        self.transposed = sparse.csr_array((whole.data, renumbered, whole.indptr))
        self.read, self.sds = np.flatnonzero(read), sds
        self.errors = self._whitened(errors)

    def _whitened(self, errors: np.ndarray) -> np.ndarray:
        return (errors.take(self.read) / self.sds.take(self.read)).astype(np.float32)

    def _values(self, moves: np.ndarray, unmix: np.ndarray) -> np.ndarray:
        """Turn moves along the directions of `gaps.sweep` into changes of the gaps themselves.

        The later channels of a gap that moves alone are the next gaps at its pixel and time.
        """
        holes, result = self.filled.holes, moves.copy()
        own, key = (
            holes.series % len(unmix),
            holes.series * self.filled.video.shape[-1] + holes.time,
        )
        for step in range(1, len(unmix)):
            g = np.flatnonzero(holes.alone & (own + step < len(unmix)))
            later = np.searchsorted(key, key[g] + step * self.filled.video.shape[-1])
            result[later] += unmix[own[g] + step, own[g]][:, None] * moves[g]
        return result

    def _changes(self, moves: np.ndarray) -> np.ndarray:
        return self._values(moves * self.units, directions(self.filled.mix)[1].T)

    def _pulls(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.transposed @ rng.standard_normal((len(self.errors), count), np.float32)

    def mean(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """(G,) the posterior mean or, with `rng`, a draw."""
        right = -self.transposed @ self.errors[:, None] + (self._pulls(1, rng) if rng else 0)
        return self.filled.gaps + self._changes(_solve(self.transposed, right))[:, 0]

    def squared_changes(self, errors: Iterable[np.ndarray]) -> np.ndarray:
        """(G,): the mean square of the gaps' answers to these (M, T) changes of the errors."""
        right = self.transposed @ np.column_stack([self._whitened(x) for x in errors])
        return np.mean(self._changes(_solve(self.transposed, right)) ** 2, axis=1)

    def variance(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Each gap's variance, (G,): Var(g | others) + Var(E[g | others]).

        The first term is exact, and the second is taken from draws.
        """
        total = self._values(self.units**2, directions(self.filled.mix)[1].T ** 2)
        rounds = draws // LANES
        for _ in range(rounds):
            right = self._pulls(LANES, rng)
            means = self._changes(_solve(self.transposed, right) - right)
            total += np.mean(means**2, axis=1, keepdims=True) / rounds
        return total[:, 0]
