"""The pixels' means under local terms.

Each enters its neighbours' errors too, so given all else they are a Gaussian Markov field. Frames
of one age see it alike, and count through their average.

In a smooth texture the errors hardly show the field's long waves, which plain Gibbs sweeps would
take hundreds of turns to move. So the sweeps are overrelaxed (Adler, 1981).
"""

import numpy as np

from ldt_ppl.models.local import gaps
from ldt_ppl.models.local.stencil import reach_of
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.video.grid import OPENING, STENCIL

SWEEPS, OVERSHOOT = 8, 1.85  # 1 would be a plain Gibbs sweep
BLOCK = 4096  # series whose slopes are held at once


def still_filters(terms: np.ndarray) -> np.ndarray:
    """(layer, channel, down, right, age): what the errors make of a picture that never changes."""
    reach = reach_of(terms.shape[2])
    filters = np.zeros((*terms.shape[:2], 2 * reach + 1, 2 * reach + 1, OPENING + 1))
    filters[:, :, reach, reach] = 1.0
    lag, down, right = STENCIL[: terms.shape[2]].T
    by_age = np.moveaxis(terms[..., None] * (lag[:, None] <= np.arange(OPENING + 1)), 2, 0)
    np.subtract.at(filters.transpose(2, 3, 0, 1, 4), (reach + down, reach + right), by_age)
    return filters


@kernel(fastmath=True)
def _slopes(
    series: np.ndarray,
    ways: np.ndarray,
    roots: np.ndarray,
    layers: np.ndarray,
    taps: np.ndarray,
    gains: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the `series`, the whitened errors that its mean enters, and with what slopes."""
    (rows, cols, channels, ages), flat = roots.shape, roots.ravel()
    places = np.empty(len(series) * len(taps), np.uint32)
    slopes, ends, at = np.empty(len(places)), np.zeros(len(series) + 1, np.uintp), np.uintp(0)
    for i in range(len(series)):
        pixel, own = divmod(series[i], channels)
        row, col = divmod(pixel, cols)
        of_way = gains[ways[i], own]
        for k in range(np.uintp(len(taps))):
            r, c = row - taps[k, 1], col - taps[k, 2]
            if 0 <= r < rows and 0 <= c < cols and taps[k, 0] >= own:
                reader = np.uintp(r * cols + c)
                place = np.uintp(((r * cols + c) * channels + taps[k, 0]) * ages + taps[k, 3])
                places[at], slopes[at] = place, flat[place] * of_way[layers[reader], k]
                at += np.uintp(1)
        ends[i + 1] = at
    return places, slopes, ends


@kernel(fastmath=True, error_model="numpy")
def _overrelax(
    errors: np.ndarray, places: np.ndarray, slopes: np.ndarray, ends: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """The sum of each mean's moves, in one sweep for each row of `noise`. `errors` follow."""
    moved, sds = np.zeros(len(ends) - 1), np.empty(len(ends) - 1)
    for i in range(len(sds)):
        precision = 0.0
        for at in range(ends[i], ends[i + 1]):
            precision += slopes[at] ** 2
        sds[i] = 1 / np.sqrt(precision)
    for row in noise:
        for i in range(len(sds)):
            pull = 0.0
            for at in range(ends[i], ends[i + 1]):
                pull += slopes[at] * errors[places[at]]
            move = OVERSHOOT * pull * sds[i] + np.sqrt(OVERSHOOT * (2 - OVERSHOOT)) * row[i]
            move *= sds[i]
            for at in range(ends[i], ends[i + 1]):
                errors[places[at]] -= slopes[at] * move
            moved[i] += move
    return moved


def sweep(
    errors: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
    mix: np.ndarray,
    labels: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """How far the sweeps move the means, (M,), under a flat prior.

    The log density is -½ Σ weights · errors², both (row, col, channel, age). `noise` is (sweep, M).
    A series with no weight is never seen, and its own mean stays. A pixel's later channels move
    along as in `gaps.sweep`, unless one of them has to stay.
    """
    filters, roots, channels = still_filters(terms), np.sqrt(weights), errors.shape[2]
    taps = np.argwhere(filters.any(axis=0))  # channel, down, right, age
    gains = np.moveaxis(gaps.slopes(mix)[..., taps[:, 0]], 0, 2) * filters[:, *taps.T]
    taps[:, 1:3] -= filters.shape[2] // 2
    alive = weights[..., 0].reshape(-1, channels) > 0
    ways = np.logical_and.accumulate(alive[:, ::-1], axis=1)[:, ::-1].astype(np.intp)
    layers, whitened = np.maximum(labels.ravel(), 0).astype(np.uintp), (roots * errors).ravel()
    moved, series = np.zeros(alive.size), np.flatnonzero(alive)
    tables = roots, layers, np.ascontiguousarray(taps), np.ascontiguousarray(gains)
    for start in range(0, len(series), BLOCK):
        some = series[start : start + BLOCK]
        columns = _slopes(some, ways.take(some), *tables)
        moved[some] = _overrelax(whitened, *columns, noise.take(some, axis=1))
    along = gaps.directions(mix)[ways, np.arange(channels)]
    return np.vecmat(moved.reshape(alive.shape), along).ravel()
