"""Pooling what each pixel says with what its neighbours say.

A pixel gives a score and an information about its own value, as for a step of Newton's method. A
plane is fitted to them in Gaussian windows of several sizes, and each pixel takes the window with
the least estimated error. Each pixel also gives replicates of its score's noise. They pass through
the same fit, so the sds hold even if neighbours share their noise.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

POWERS = ((0, 0), (1, 0), (0, 1))  # of the row and the column, in a plane
RIDGE = 1e-3  # of the information: holds a slope that a window says nothing about
CHANCE = 1.5  # two windows may differ by this many times their variance before it counts as bias
BLOCK = 16  # rows or columns that are summed at once
COUPLING = 0.4  # nats for each of eight neighbours that agrees

type Blocks = list[tuple[slice, slice, np.ndarray]]  # the rows, columns and values of a matrix


class Evidence(NamedTuple):
    """What each pixel says of its d values, near the ones that it was asked about."""

    score: np.ndarray  # (row, col, d)
    information: np.ndarray  # (row, col, d, d)
    noise: np.ndarray  # (row, col, d, replicate), distributed like the score at the true values

    @property
    def weights(self) -> np.ndarray:
        return np.einsum("...ii", self.information)

    def plus(self, other: "Evidence") -> "Evidence":
        return Evidence(*map(np.add, self, other))

    def times(self, weights: np.ndarray) -> "Evidence":
        return Evidence(*((x.T * weights.T).T.astype(x.dtype) for x in self))


def window_sum(
    values: np.ndarray, sd: float, powers: tuple[int, int] = (0, 0), step: int = 1
) -> np.ndarray:
    """Sum over a window in the first two axes, with weights that total 1 far from the edge.

    Each value is also multiplied by these `powers` of its distance in sds. The windows lie `step`
    pixels apart, from the first pixel to the last or just beyond.
    """
    sides = zip(values.shape, powers, strict=False)
    return _multiply(values, [_bell(size, sd, power, step) for size, power in sides])


def window_mean(values: np.ndarray, weights: np.ndarray, sd: float) -> np.ndarray:
    """The same as a weighted mean, which is 0 where the window holds no weight."""
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - 2)).astype(values.dtype)
    total = window_sum(weights, sd)
    return window_sum(values * weights, sd) / np.where(total > 0, total, 1)


def enlarged(values: np.ndarray, step: int, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate values that lie `step` pixels apart, to a picture of this `shape`."""
    return values if step == 1 else _multiply(values, [_tent(size, step) for size in shape[:2]])


@lru_cache(256)
def _bell(size: int, sd: float, power: int, step: int) -> Blocks:
    away = (np.arange(size) - np.arange(0, size + step - 1, step)[:, None]) / sd
    return _blocks(np.exp(-(away**2) / 2) * (np.abs(away) <= 3) / (2.5 * sd) * away**power)


@lru_cache(64)
def _tent(size: int, step: int) -> Blocks:
    away = (np.arange(size)[:, None] - np.arange(0, size + step - 1, step)) / step
    return _blocks(np.maximum(1 - np.abs(away), 0))


def _blocks(banded: np.ndarray) -> Blocks:
    found = []
    for at in range(0, len(banded), BLOCK):
        rows = slice(at, min(at + BLOCK, len(banded)))
        used = banded[rows].any(axis=0)
        cols = slice(used.argmax(), len(used) - used[::-1].argmax())
        found.append((rows, cols, banded[rows, cols].copy()))
    return found


def _multiply(values: np.ndarray, matrices: list[Blocks]) -> np.ndarray:
    """Apply a matrix along each of the first two axes, which is quicker than SciPy's filters."""
    x = np.ascontiguousarray(values).reshape(1, len(values), -1)
    for axis, blocks in enumerate(matrices):
        x = x.reshape(x.shape[1], values.shape[1], -1) if axis else x
        given, x = x, np.empty((len(x), blocks[-1][0].stop, x.shape[2]), x.dtype)
        for rows, cols, block in blocks:
            np.matmul(block.astype(x.dtype), given[:, cols], out=x[:, rows])
    return x.reshape(*x.shape[:2], *values.shape[2:])


def _plane(at: np.ndarray, said: Evidence, sd: float) -> tuple[np.ndarray, np.ndarray]:
    """The height at each pixel of the plane through its window, and that height's noise."""
    if not sd:
        own = np.einsum("...ii->...i", said.information) + 1e-30
        return at + said.score / own, said.noise / own[..., None].astype(np.float32)
    d, step = at.shape[-1], round(sd)
    sums = {
        (a + c, b + e): window_sum(said.information, sd, (a + c, b + e), step)
        for i, (a, b) in enumerate(POWERS)
        for c, e in POWERS[i:]
    }
    normal = np.block([[sums[a + c, b + e] for c, e in POWERS] for a, b in POWERS])
    ridge = np.einsum("...ii", sums[0, 0])[..., None] * np.repeat([1e-9, RIDGE, RIDGE], d) + 1e-6
    height = np.linalg.inv(normal + ridge[..., None] * np.eye(3 * d))[..., :d, :]
    shift = said.score + np.einsum("...ij,...j", said.information, at)
    pulls, noise = (
        np.concatenate([window_sum(x, sd, p, step) for p in POWERS], axis=2)
        for x in (shift, said.noise)
    )
    heights = np.matvec(height, pulls), height.astype(np.float32) @ noise
    return enlarged(heights[0], step, at.shape), enlarged(heights[1], step, at.shape)


def pooled(
    at: np.ndarray, said: Evidence, windows: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Better (row, col, d) values than `at`, and their sds. `windows` are increasing sds in pixels.

    A window's bias shows in what it differs from the others by, beyond their noise. Each is twice
    as wide as the one before, and has about three times its bias where the values bend.
    """
    weights, dof = said.weights, said.noise.shape[-1]
    values, noises = zip(*(_plane(at, said, sd) for sd in windows), strict=True)
    apart = np.zeros((len(windows) + 1, *at.shape))  # from the next smaller window
    for i, sd in enumerate(windows[1:], 1):
        change = noises[i] - noises[i - 1]
        chance = dots(change, change) / dof
        beyond = window_mean((values[i] - values[i - 1]) ** 2 - CHANCE * chance, weights, sd)
        apart[i] = np.sqrt(np.maximum(beyond, 0))
    bias = np.maximum(1.5 * np.cumsum(apart[:-1], axis=0), apart[1:] / 2)
    bias[0] *= bool(windows[0])
    errors = bias**2 + [dots(x, x) / max(dof - 2, 1) for x in noises]  # as for Student's t
    errors[np.array([(window_sum(weights, sd) if sd else weights) <= 0 for sd in windows])] = np.inf
    best = errors.sum(axis=-1, keepdims=True).argmin(axis=0)
    return np.choose(best, values), np.sqrt(np.choose(best, errors))


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Like `np.vecdot` for real arrays, and twice as quick on a short last axis."""
    return np.einsum("...i,...i", a, b)


def members(log_odds: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """Decide which pixels have what a window around them was found to have.

    It is mean field, from the `log_odds` of their own values and an Ising prior. A window alone
    would give every region a halo.
    """
    spins, odds = possible.astype(np.float32) * 2 - 1, log_odds.astype(np.float32)
    for _ in range(12):
        around = cv2.boxFilter(spins, -1, (3, 3), None, (-1, -1), False, cv2.BORDER_CONSTANT)
        spins = np.where(possible, np.tanh((odds + COUPLING * (around - spins)) / 2), -1)
    return spins > 0
