"""Series with gaps, each of which has a Gram matrix of its own: a sum over the frames that it sees.

`LANES` series go through the sum, its Cholesky factor and the solutions at once.
"""

import numpy as np

from ldt_ppl.kernels import lanes
from ldt_ppl.kernels.lanes import LANES, load, store
from ldt_ppl.kernels.products import CHUNK, add_products, multiply
from ldt_ppl.runtime.compiling import kernel

TINY = 1e-15  # only rounding can take a pivot lower
FORWARD, BACKWARD, BOTH = (True, False), (False, True), (True, True)


@kernel(error_model="numpy")
def _factor(packed: np.ndarray, n: int) -> None:
    """Cholesky in place, on a lower triangle stored row by row. The diagonal ends up inverted."""
    for a in range(n):
        row = a * (a + 1) // 2
        for b in range(a, n):
            other = b * (b + 1) // 2
            total = load(packed, (other + a,))
            for c in range(a):
                total -= load(packed, (other + c,)) * load(packed, (row + c,))
            store(packed, (other + a,), total)
        pivots = packed[row + a]
        for i in range(LANES):
            pivots[i] = 1.0 / np.sqrt(max(pivots[i], TINY))
        for b in range(a + 1, n):
            at = (b * (b + 1) // 2 + a,)
            store(packed, at, load(packed, at) * load(packed, (row + a,)))


@kernel()
def _substitute(packed: np.ndarray, x: np.ndarray, forward: bool, backward: bool) -> None:
    """x becomes L⁻¹x, then L⁻ᵀx."""
    n = len(x)
    for a in range(n if forward else 0):
        row, total = a * (a + 1) // 2, load(x, (a,))
        for c in range(a):
            total -= load(packed, (row + c,)) * load(x, (c,))
        store(x, (a,), total * load(packed, (row + a,)))
    for a in range(n - 1 if backward else -1, -1, -1):
        row = a * (a + 1) // 2
        value = load(x, (a,)) * load(packed, (row + a,))
        store(x, (a,), value)
        for c in range(a):
            store(x, (c,), load(x, (c,)) - load(packed, (row + c,)) * value)


@kernel()
def _solve(
    seen: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
    vectors: np.ndarray,
    places: np.ndarray,
    passes: tuple[bool, bool],
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
    log_dets: np.ndarray,
) -> None:
    (present, packed, x), n = room, vectors.shape[2]
    for start in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - start)
        for i in range(count):
            m = np.uintp(rows[start + i])
            for t in range(seen.shape[1]):
                present[t, i] = seen[m, t]
        multiply(terms, present, packed)
        _factor(packed, n)
        for i in range(count):
            product = 1.0
            for a in range(n):
                product *= packed[a * (a + 3) // 2, i]
                if a == n - 1 or product > 1e200:
                    log_dets[start + i] -= 2.0 * np.log(product)
                    product = 1.0
        for v in range(vectors.shape[1]):
            for i in range(count):
                for a in range(n):
                    x[a, i] = vectors[np.uintp(places[start + i]), v, a]
            _substitute(packed, x, passes[0], passes[1])
            for i in range(count):
                for a in range(n):
                    vectors[np.uintp(places[start + i]), v, a] = x[a, i]


class OwnGrams:
    """B = base + Σ second[t] over the frames in which a series is `seen`, for (T, n, n) `second`
    scaled so that B is at most I. With B = LLᵀ, `solve` applies L⁻¹, L⁻ᵀ or both."""

    def __init__(self, seen: np.ndarray, second: np.ndarray, base: np.ndarray) -> None:
        self.seen, self.n = np.require(seen, bool, ["C", "W"]), len(base)
        self.terms = np.concatenate([second, base[None]])[:, *np.tril_indices(self.n)].T.copy()

    def solve(
        self,
        rows: np.ndarray,
        vectors: np.ndarray,
        places: np.ndarray,
        passes: tuple[bool, bool] = BOTH,
    ) -> np.ndarray:
        """Overwrite `vectors[places]`, which is (rows, any, n), and return each log|B|."""
        log_dets = np.zeros(len(rows))
        room = tuple(lanes.zeros(size) for size in (*self.terms.shape[::-1], self.n))
        room[0][:] = 1.0  # the base always counts
        _solve(self.seen, rows, self.terms, vectors, places, passes, room, log_dets)
        return log_dets


@kernel()
def _add_unseen(
    seen: np.ndarray,
    loadings: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    chosen: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    for t in range(len(out)):
        count = 0
        for m in rows:
            chosen[count] = m
            count += not seen[m, t]
        add_products(loadings, loadings, weights, chosen[:count], room, out[t])


def unseen_products(
    seen: np.ndarray, loadings: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """(T, n, n): Σ w c cᵀ over those of `rows` that each frame does not see."""
    n = loadings.shape[1]
    out, room = lanes.wide(seen.shape[1], n, n), lanes.zeros(CHUNK)
    _add_unseen(np.require(seen, bool, ["C", "W"]), loadings, weights, rows, rows.copy(), room, out)
    return out[..., :n]
