"""The evidence of motion, for what looks like the scene but moves otherwise.

A cell of 4 × 4 pixels is described by the log sizes of some predictors' errors: its layer's local
terms, and plain rivals such as a neighbour or the last frame moved by a pixel. One frame says
little, but an intruder departs from the usual the same way frame after frame, while the scene's
departures average out. So departures are summed along nine straight paths, of up to a pixel a
frame, and the largest Mahalanobis distance speaks for the cell. The covariances come from the
frames being watched, so they follow the weather.
"""

from collections import deque
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from ldt_ppl.camera.statistics import quantile
from ldt_ppl.monitoring.images import blurred, grown
from ldt_ppl.runtime.compiling import kernel

CELL, ERRORS = 4, 16
LANES = 32  # a loop over a multiple of so many values has no slow remainder
DELAY = 6  # later frames that are seen before a frame is judged
WEIGHTS = np.array([0.6, 1, 1, 0.7, 0.4], np.float32)  # of stretches of 4 frames, newest first
DETAIL = np.array([[0.5, -0.75, 0], [-0.75, 1, 0], [0, 0, 0]], np.float32)  # what neighbours miss
POOL, SURROUND = 1.0, 4.0  # sds, in cells
FLOOR = 0.5  # levels; errors smaller than this are all alike
RATE = 0.04  # how much of a cell's usual motion each pair of frames renews
FEWEST = 50  # cells, below which no covariance can be told
EVEN = 4.3  # a peak this many sds high is as likely an intruder as not
SLOPE = 2.0  # nats for each further sd
OUTLINE = 0.63  # of a peak's height
NOTHING = -9.0  # the log odds where there is nothing to judge by
TAME = 0.4  # of a departure's own size is added to its scale, so that a splash is no path
STILL = 0.65  # of the distance counts on the path that stays put, as the scene's own oddities do


class LocalTerms(NamedTuple):
    weights: np.ndarray  # (layer, offset)
    offsets: np.ndarray  # (offset, 3): frames back, rows down, columns right
    labels: np.ndarray  # (row, col), from 0


def describe(greys: list[np.ndarray], mean: np.ndarray, terms: LocalTerms) -> np.ndarray:
    """Each predictor's log error, as (cell row, cell col, predictor).

    It takes the last three frames, newest first, and their pixels' means.
    """
    reach = int(np.abs(terms.offsets[:, 1:]).max(initial=2))
    padded = np.empty((5, *np.add(mean.shape, 2 * reach)), np.float32)
    for image, out in zip([*(x - mean for x in greys), *greys[:2]], padded, strict=True):
        cv2.copyMakeBorder(image, reach, reach, reach, reach, cv2.BORDER_REFLECT, out)
    for grey in padded[3:]:
        grey[:] = cv2.filter2D(grey, -1, DETAIL)
    return cv2.log(_errors(padded, reach, terms) + FLOOR)


@kernel(fastmath=True)
def _errors(padded: np.ndarray, reach: int, terms: LocalTerms) -> np.ndarray:
    """Their mean sizes in each whole cell. Those of the local terms are from one row of it.

    `padded` holds three frames less their means, and then the fine detail of two.
    """
    (weights, offsets, labels), flat, (_, height, down) = terms, padded.ravel(), padded.shape
    rows, cols, back = labels.shape[0] // CELL, labels.shape[1] // CELL, height * down
    out, width = np.empty((rows, cols, ERRORS), np.float32), cols * CELL
    sums, left = np.empty((ERRORS, width), np.float32), np.empty(width + LANES, np.float32)
    for row in range(rows):
        sums[:] = 0
        for r in range(CELL * row, CELL * row + CELL):
            x = (r + reach) * down + reach
            fine = x + 3 * back
            for k in range(3):
                _add_sizes(sums, k, flat, x, x + (back, -1, -down)[k], 1.0)
            _add_sizes(sums, 3, flat, x, x, 0.0)
            _add_sizes(sums, 4, flat, fine, fine, 0.0)
            for i in range(width):
                slope = _at(flat, x + i) - _at(flat, x + i - 1)
                sums[5, i] += abs(slope - _at(flat, x + i - down) + _at(flat, x + i - down - 1))
            for k in range(9):
                before = fine + back + (k // 3 - 1) * down + k % 3 - 1
                _add_sizes(sums, 6 + k, flat, fine, before, 0.8)
        own, x, first = labels[CELL * row + 1], (CELL * row + 1 + reach) * down + reach, 0
        for end in range(1, width + 1):
            if end == width or own[end] != own[first]:  # a run of one layer
                left[:] = 0
                for k in range(len(offsets)):
                    b = x + first + offsets[k, 0] * back + offsets[k, 1] * down + offsets[k, 2]
                    weight = weights[own[first], k]
                    for i in range(-((first - end) // LANES) * LANES):
                        left[i] += weight * _at(flat, b + i)
                for i in range(first, end):
                    sums[15, i] = CELL * abs(_at(flat, x + i) - left[i - first])
                first = end
        for col in range(cols):
            for k in range(ERRORS):
                i = CELL * col
                total = sums[k, i] + sums[k, i + 1] + sums[k, i + 2] + sums[k, i + 3]
                out[row, col, k] = total * np.float32(1 / CELL**2)
    return out


@kernel(inline="always")
def _at(flat: np.ndarray, place: int) -> float:
    """An unsigned index needs no check for wrapping around, and so can be vectorised."""
    return flat[np.uintp(place)]


@kernel(fastmath=True)
def _add_sizes(sums: np.ndarray, k: int, flat: np.ndarray, a: int, b: int, gain: float) -> None:
    """Add to `sums[k]` the errors of predicting the values from `a` on by those from `b` on."""
    for i in range(sums.shape[1]):
        sums[k, i] += abs(flat[np.uintp(a + i)] - np.float32(gain) * flat[np.uintp(b + i)])


@kernel(fastmath=True)
def _path_sizes(stretches: np.ndarray) -> np.ndarray:
    """The largest mean square along any path, of (stretch, row, col, error) departures."""
    (count, rows, cols, _), flat = stretches.shape, stretches.ravel()
    out, total = np.zeros((rows, cols), np.float32), np.empty(cols * ERRORS, np.float32)
    for row, down, right in np.ndindex(rows, 3, 3):
        total[:] = 0
        for k in range(count):
            r, shift = row + (k - 1) * (down - 1), (k - 1) * (right - 1) * ERRORS
            source, to = (k * rows + r) * len(total) + max(shift, 0), max(-shift, 0)
            for i in range(len(total) - abs(shift) if 0 <= r < rows else 0):
                total[np.uintp(to + i)] += WEIGHTS[k] * flat[np.uintp(source + i)]
        share = np.float32((STILL if down == right == 1 else 1) / ERRORS)
        for col in range(cols):
            size = np.float32(0)
            for i in range(ERRORS):
                size += total[np.uintp(col * ERRORS + i)] ** 2
            out[row, col] = max(out[row, col], share * size)
    return out


class _Whitener:
    """Follows the covariance about 0 of (row, col, error) vectors."""

    def __init__(self, ridge: float) -> None:
        self._ridge, self._cov, self._count = ridge * np.eye(ERRORS), 0.0, 0

    def __call__(self, vectors: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
        cells = np.flatnonzero(ordinary)
        sample, self._count = (
            vectors.reshape(-1, ERRORS)[cells[:: 1 + len(cells) // 800]],
            self._count + 1,
        )
        rate = max(min(len(cells) / 2000, 0.3), 1 / self._count)
        self._cov += rate * (sample.T @ sample / len(sample) - self._cov)
        return np.linalg.inv(np.linalg.cholesky(self._cov + self._ridge)).T.astype(np.float32, "C")


class Motion:
    """Takes each frame's description. `odds` are then the cells' for the frame `DELAY` earlier.

    It works on pairs of frames. `usual` holds the descriptions of some training frames, with NaN
    where a cell was hidden.
    """

    def __init__(self, usual: np.ndarray) -> None:
        typical = quantile(usual, 0.5, 0)
        self._usual = np.where(np.isnan(typical), np.nanmean(typical, axis=(0, 1)), typical)
        self._scale = np.ones(usual.shape[1:3], np.float32)
        self._whiten, self._whiten_path = _Whitener(3e-4), _Whitener(0.02)
        self._counted = self._ordinary = np.zeros(usual.shape[1:3], bool)
        self._learned = 0
        self.restart()

    def restart(self) -> None:
        self._pair: list[np.ndarray | None] = []
        self._departures = deque([0 * self._usual] * (n := 2 * len(WEIGHTS)), n)
        self.odds = np.full_like(self._scale, NOTHING)

    def add(self, errors: np.ndarray | None, counted: np.ndarray) -> None:
        """Only `counted` cells are judged, and those that are not suspect are also learned."""
        self._pair.append(errors)
        if len(self._pair) < 2:
            return
        seen, self._pair = [x for x in self._pair if x is not None], []
        ordinary, departure = counted & ~grown(self.odds > 0, 2), np.zeros_like(self._usual)
        if seen and ordinary.sum() >= FEWEST:
            self._counted, self._ordinary, self._learned = counted, ordinary, self._learned + 1
            departure = self._departure((seen[0] + seen[-1]) / 2 - self._usual)
        self._departures.appendleft(departure)
        stretches = np.empty((len(WEIGHTS), *departure.shape), np.float32)
        for (newer, older), out in zip(batched(self._departures, 2), stretches, strict=True):
            np.add(newer, older, out=out)
        self.odds = self._odds(stretches)

    def _departure(self, errors: np.ndarray) -> np.ndarray:
        weight, rate = self._counted.astype(np.float32), self._ordinary.astype(np.float32)
        errors *= weight[..., None]
        self._usual += (RATE * rate)[..., None] * errors
        # What a whole area does at once, as in a gust or at a codec's key frame, is no evidence.
        share = weight / (blurred(weight, SURROUND) + 1e-6)
        errors -= blurred(errors, SURROUND) * share[..., None]
        pooled = cv2.GaussianBlur(errors, (3, 3), POOL, borderType=cv2.BORDER_CONSTANT)
        departure = pooled @ self._whiten(pooled, self._ordinary)
        size = np.einsum("rck,rck->rc", departure, departure) / ERRORS
        nearby = blurred(np.minimum(size, 3 * self._scale) * weight, 1.5)
        nearby /= blurred(weight, 1.5) + 1e-6
        self._scale += max(RATE, 1 / (self._learned + 2)) * rate * (nearby + 0.05 - self._scale)
        return departure / np.sqrt(self._scale + TAME * size)[..., None]

    def _odds(self, stretches: np.ndarray) -> np.ndarray:
        """A peak decides whether something is there, and its height where that ends."""
        if not stretches[1].any():
            return np.full_like(self._scale, NOTHING)
        whiten = self._whiten_path(np.tensordot(WEIGHTS, stretches, 1), self._ordinary)
        stretches = (stretches.reshape(-1, ERRORS) @ whiten).reshape(stretches.shape)
        score = np.log(_path_sizes(stretches) + 0.1) * (counted := self._counted)
        score -= blurred(score, 6) / (blurred(counted, 6) + 1e-6)
        ordered = np.sort(score[counted])
        low, middle, high = ordered[len(ordered) * np.arange(1, 4) // 4].tolist()
        score = (score - middle) / max((high - low) / 1.35, 0.15) * counted
        peak = cv2.dilate(score, np.ones((5, 5), np.uint8))
        return SLOPE * np.minimum(peak - EVEN, score - OUTLINE * np.maximum(peak, EVEN))
