"""What pairs of frames say about a flow that is nearly right, by Lucas and Kanade's method.

Whatever stands still, such as a river's bed or dirt on the lens, is taken out with the mean. The
noise of the score shows in its slowest cosine components over time. Frames are (row, col, time),
and the flow is known on a grid of points.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array

from ldt_ppl.maps.pooling import Evidence, dots, window_sum
from ldt_ppl.runtime.threads import map_blocks
from ldt_ppl.statespace.spectra import MOST_ALIKE

STEP = 3  # pixels between the points of the grid
BLURS = (0.7, 1.3, 3.0)  # pixels: fine detail lies below the first, and coarse between the others
REPLICATES = 10
DAMPING = 1e-3  # of the information: keeps a flow near its start along stripes, which hide it
SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class Detail(NamedTuple):
    values: np.ndarray  # (row, col, time)
    clear: np.ndarray  # (row, col), False where an edge has distorted them


class Match(NamedTuple):
    said: Evidence
    information: np.ndarray  # (row, col, 2, 2), in one value, by Whittle's likelihood
    alike: np.ndarray  # (row, col), the correlation of the frames once they are lined up


def details(series: np.ndarray, inside: np.ndarray) -> list[Detail]:
    """The fine and the coarse detail."""

    def blurred(sd: float) -> np.ndarray:
        sums = window_sum(series, sd)
        return np.divide(sums, window_sum(inside.astype("f"), sd)[..., None] + 1e-9, out=sums)

    fine, coarse = blurred(BLURS[0]), blurred(BLURS[1])
    np.subtract(series, fine, out=fine)
    coarse -= blurred(BLURS[2])
    return [
        Detail(x, ndimage.minimum_filter(inside, 2 * round(sd) + 5, mode="constant"))
        for x, sd in ((fine, BLURS[0]), (coarse, BLURS[2]))
    ]


def match(detail: Detail, pairs: np.ndarray, flow: np.ndarray, has: np.ndarray) -> Match:
    """Measure what frames say about the flow, at the points half their shift back and ahead.

    `pairs` is (time - lag,): whether each frame may be compared with the one `lag` later. The
    weights are Whittle's, from how alike the frames are, and are then scaled to the score's noise.
    """
    lag, grid = detail.values.shape[2] - len(pairs), np.moveaxis(np.indices(has.shape), 0, 2)
    # A quarter of a pixel off the grid, the errors of interpolation at the two ends cancel.
    grid = STEP * grid + (grid.sum(axis=2, keepdims=True) % 2 - 0.5) / 2
    ends = np.array([grid - lag * flow / 2, grid + lag * flow / 2])
    for at in np.moveaxis(ends, 3, 0).astype(int) + np.arange(2).reshape(2, 1, 1, 1, 1):
        has = has & detail.clear.flat[np.ravel_multi_index(at, detail.clear.shape, "clip")].all(0)
    count, ends = max(pairs.sum(), 1), ends[:, has]
    slow = np.arange(min(REPLICATES, detail.values.shape[2] // 2) + 1)
    cosines = np.cos(np.pi * np.outer((np.cumsum(pairs) - 0.5) / count, slow)) * pairs[:, None]
    cosines = (cosines * np.where(slow, 2**0.5, 1)).astype(np.float32)
    sums = np.zeros((*has.shape, 2, 3 + 2 * len(slow)), np.float32)
    if has.any():
        parts = map_blocks(lambda x: _compare(detail.values, ends[:, x], cosines), has.sum(), 256)
        sums[has] = np.concatenate(list(parts))
    product, energy = np.moveaxis(window_sum(sums[..., 0], 1), 2, 0)
    variance = energy / (window_sum(1.0 * has, 1) * count + 1e-30)
    alike = np.clip(product / (energy + 1e-30), 0.01, MOST_ALIKE)[..., None, None]
    weight = lag * alike / (1 - alike**2) / (variance + 1e-9)[..., None, None]
    crossed, own = np.split(sums[..., 3:], 2, axis=3)
    scores = weight * (crossed + alike * own) / 2
    # The product of the two frames' gradients is an information that noise doesn't inflate.
    information = lag * weight * (sums[..., 1:3] + sums[..., 1:3].mT) / 2
    sizes, axes = np.linalg.eigh(information[has])
    damping = DAMPING * sizes[:, 1:].clip(0)
    information[has] = axes * (sizes.clip(0) + damping)[:, None] @ axes.mT
    # Where the scene changes slowly, only the very slowest components have all of the noise.
    powers = np.einsum("...ik,...ik->...k", scores[..., 1:], scores[..., 1:])
    usual, slowest = (window_sum(x.mean(axis=2), 4) + 1e-9 for x in (powers, powers[..., :3]))
    variance = np.maximum(usual, slowest)  # equals the information, in theory
    noise = scores[..., 1:] * np.sqrt(variance / usual)[..., None, None]
    said = Evidence(scores[..., 0], information, noise.astype(np.float32))
    said = said.times(window_sum(said.weights, 4) / variance)
    return Match(said, information / count, alike[..., 0, 0])


def _compare(values: np.ndarray, ends: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """(point, 2, sum): products of the values and gradients at the two `ends`, over time.

    Each pair of frames is divided by its local contrast, so that a few bright things don't
    outweigh the rest. The first of the (pair, component) `cosines` is 1 for the pairs that count.
    """
    pairs, count = cosines[:, 0].copy(), cosines[:, 0].sum()
    # The mean holds what stands still, but also a part of what moves, without which the flow would
    # seem too fast. The slowest cosine is a like part of that, and takes its place.
    still = (pairs - cosines[:, 1]) / count
    a, b = _sample(values, ends[0])[..., : len(pairs)], _sample(values, ends[1])[..., -len(pairs) :]
    a, b = (x - (x @ still)[..., None] for x in (a, b))
    squares = a * a + b * b
    level, slope = squares[0], squares[1] + squares[2]
    contrast = sum(x * (count / (x @ pairs + 1e-12))[:, None] for x in (level, slope))
    weight = pairs / (contrast + 0.1)
    wa, wb = weight * a, weight * b
    sums = [
        np.array([dots(wa[0], b[0]), dots(weight, level) / 2])[..., None],
        dots(wa[1:, None], b[1:]).mT,
        (wa[0] * b[1:] - wb[0] * a[1:]) @ cosines,
        (wa[0] * a[1:] - wb[0] * b[1:]) @ cosines,
    ]
    return np.concatenate(sums, axis=2).swapaxes(0, 1)


def _sample(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(3, point, time): the cubic B-spline's value and two slopes, at (point, 2) places."""
    corners, parts = np.divmod(points.T, 1)
    powers = np.vander(parts.ravel(), 4, increasing=True).reshape(2, -1, 4)
    (u, v), (du, dv) = powers @ SPLINE, powers[..., :3] * [1, 2, 3] @ SPLINE[1:]
    weights = np.einsum("kpi,kpj->kpij", np.array([u, du, u], "f"), np.array([v, v, dv], "f"))
    rows, cols = corners.astype(int)[..., None] + np.arange(-1, 3)
    pixels = np.tile((rows[:, :, None] * values.shape[1] + cols[:, None]).ravel(), 3)
    flat, starts = values.reshape(-1, values.shape[2]), np.arange(0, pixels.size + 1, 16)
    spline = csr_array((weights.ravel(), pixels, starts), (3 * len(points), len(flat)))
    return (spline @ flat).reshape(3, len(points), -1)
