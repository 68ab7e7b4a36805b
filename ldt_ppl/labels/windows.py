"""Exact draws of all the labels in a window at once, along the borders between layers.

Real footage has couplings and likelihoods of tens of nats, so single-site updates never move a
stretch of border to an equally likely place a few pixels away. But given the ring around a
narrow window, and a choice of two labels, the sites inside are a binary Markov chain in raster
order, whose state is the last `WIDTH + 1` of them. That is filtered forwards and drawn backwards.

Whether a window is drawn, and between which two labels, depends only on its ring, which the draw
leaves alone. So skipping the windows that no border crosses keeps the move exact.
"""

import numpy as np

from ldt_ppl.labels.potts import Field, obeying, spare_pixels
from ldt_ppl.runtime.compiling import kernel

WIDTH = 6  # the cost doubles with each site
LENGTHS = (12, 24, 48)  # of a window, in sites
NEVER = -1e30  # the logarithm of probability 0, kept finite
NEGLIGIBLE = 30.0  # nats
RING = -1  # the place in the chain of a site that is not in it


@kernel(fastmath=True)
def _draw_chain(gains: np.ndarray, bonds: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Draw bits with log p = Σ gainᵢ bᵢ - Σ bonds[i, k] [bᵢ ≠ bᵢ₋₁₋ₖ], from logistic `noise`.

    The last sites, as many as a site has bonds, must be sure to be 0.
    """
    count, memory = bonds.shape
    half = 1 << (memory - 1)  # the oldest bit of a state; the newest is 1
    filtered, cut = np.empty((count + 1, 2 * half)), np.zeros(half)
    filtered[0], filtered[0, 0] = NEVER, 0.0
    for i in range(count):
        for k in range(memory - 1):  # the cost of a 0, given the 1s among the newer bits
            for m in range(1 << k):
                cut[(1 << k) + m] = cut[m] + bonds[i, k]
        oldest, zero = bonds[i, memory - 1], min(-gains[i], 0.0)  # shifted, to keep precision
        one = min(gains[i], 0.0) - cut[half - 1]
        for m in range(half):
            for bit in range(2):
                low = filtered[i, m] - oldest * bit
                high = filtered[i, half + m] - oldest * (1 - bit)
                total = max(low, high) + (one + cut[m] if bit else zero - cut[m])
                if abs(low - high) < NEGLIGIBLE and low > NEVER / 2:
                    total += np.log1p(np.exp(-abs(low - high)))
                filtered[i + 1, 2 * m + bit] = total
    bits, state = np.empty(count, np.bool_), 0
    for i in range(count - 1, -1, -1):
        bits[i], m = state & 1, state >> 1
        odds = filtered[i, half + m] - filtered[i, m] + bonds[i, memory - 1] * (2 * bits[i] - 1)
        state = m + half * (odds > noise[i])
    return bits


@kernel()
def _draw_window(
    field: Field,
    table: np.ndarray,
    z: np.ndarray,
    sites: np.ndarray,
    pair: tuple[int, int],
    rng: np.random.Generator,
    place: np.ndarray,
    spare: np.ndarray,
) -> None:
    """In place, unless a layer can't `spare` what it would lose.

    `place` is `RING` before and after. A site whose data outweigh all its bonds is decided at once,
    and is part of the ring for the others.
    """
    (a, b), coupling, strides = pair, field.coupling, field.strides
    gains, old = np.full(len(sites) + WIDTH + 1, NEVER), np.empty(len(sites), z.dtype)
    count = 0
    for at, i in enumerate(sites):
        gain, most = table[b, i] + field.log_weights[b] - table[a, i] - field.log_weights[a], 0.0
        for e in range(len(strides)):
            most += coupling[i, e] + (coupling[i - strides[e], e] if i >= strides[e] else 0.0)
        old[at] = z[i]
        if abs(gain) > most + NEGLIGIBLE:
            z[i] = b if gain > 0 else a
        else:
            place[i], gains[count] = count, gain
            count += 1
    bonds = np.zeros((count + WIDTH + 1, WIDTH + 1))
    for i in sites:
        at = place[i]
        for e in range(0 if at == RING else len(strides)):
            for other, edge in ((i + strides[e], i), (i - strides[e], i - strides[e])):
                if edge >= 0 and coupling[edge, e] > 0.0:
                    if place[other] == RING:
                        gains[at] += coupling[edge, e] * (int(z[other] == b) - int(z[other] == a))
                    elif place[other] < at:
                        bonds[at, at - place[other] - 1] += coupling[edge, e]
    noise = np.empty(len(bonds))
    for at in range(len(noise)):
        uniform = rng.random()
        noise[at] = np.log(uniform / (1 - uniform))
    bits = _draw_chain(gains, bonds, noise)
    moved = 0  # from a to b
    for at, i in enumerate(sites):
        if place[i] != RING:
            z[i] = b if bits[place[i]] else a
            place[i] = RING
        moved += int(z[i] == b) - int(old[at] == b)
    if -max(spare[b], 0) <= moved <= max(spare[a], 0):
        spare[a], spare[b] = spare[a] - moved, spare[b] + moved
    else:
        for at, i in enumerate(sites):
            z[i] = old[at]


@kernel()
def _sweep(
    field: Field,
    table: np.ndarray,
    z: np.ndarray,
    grid: np.ndarray,
    length: int,
    spare: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """In place. `grid` holds the sites' indices, and the windows are tall in it."""
    rows, cols = grid.shape
    place, sites = np.full(len(z), RING), np.empty(WIDTH * length, np.int64)
    keys = np.empty(len(table))
    first_row, first_col = -int(rng.random() * length), -int(rng.random() * WIDTH)
    for top in range(first_row, rows, length):
        for left in range(first_col, cols, WIDTH):
            keys[:], a, b = 0.0, -1, -1  # the two labels of the ring that draw the highest keys
            for row in range(max(top - 1, 0), min(top + length + 1, rows)):
                for col in range(max(left - 1, 0), min(left + WIDTH + 1, cols)):
                    j = z[grid[row, col]]
                    within = top <= row < top + length and left <= col < left + WIDTH
                    if not within and j >= 0 and keys[j] == 0.0:
                        keys[j] = 1.0 + rng.random()
                        if a < 0 or keys[j] > keys[a]:
                            a, b = j, a
                        elif b < 0 or keys[j] > keys[b]:
                            b = j
            if b < 0:
                continue
            count = 0
            for row in range(max(top, 0), min(top + length, rows)):
                for col in range(max(left, 0), min(left + WIDTH, cols)):
                    sites[count] = i = grid[row, col]
                    count += z[i] == a or z[i] == b
            _draw_window(field, table, z, sites[:count], (a, b), rng, place, spare)


def window_sweep(
    field: Field, table: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Tile the (row, col) `labels` with tall or with wide windows, at random, and draw each."""
    grid, z = np.arange(labels.size).reshape(labels.shape), labels.flatten()
    _sweep(
        field,
        obeying(field, table),
        z,
        grid.T.copy() if rng.random() < 0.5 else grid,
        LENGTHS[rng.integers(len(LENGTHS))],
        spare_pixels(field, z),
        rng,
    )
    return z
