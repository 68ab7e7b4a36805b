"""A gain and an offset for each frame: values ≈ gain · picture + offset.

The regression weights each pixel by how still it is once corrected, so a quiet wall outvotes a
fire. Values are (time, channel, pixel), with NaN where they are missing or clipped, and in units
of the span. Gains and offsets are (time, channel, 1).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ldt_ppl.camera.measures import average, quantile, ratio
from ldt_ppl.camera.shared import DISSENT, is_shared
from ldt_ppl.runtime.threads import map_tasks

ROUNDS = 6
FLOOR = 1e-3**2  # no pixel counts as stiller than this, about the rounding error of 8 bits
SLIGHT = 0.005  # of the brightness; a smaller change is left alone
CALMER = 3.0  # how many times less a fair part of the frame must vary once it is corrected
FAIR_PART = 0.1


class Exposure(NamedTuple):
    gain: np.ndarray
    offset: np.ndarray

    @classmethod
    def constant(cls, values: np.ndarray) -> "Exposure":
        return cls(np.ones((*values.shape[:2], 1)), np.zeros((*values.shape[:2], 1)))

    def of(self, picture: np.ndarray) -> np.ndarray:
        return self.gain * picture + self.offset


def find_exposure(values: np.ndarray, tiles: np.ndarray) -> Exposure | None:
    """The exposure of each frame beside the clip's usual one, if it clearly changes."""
    found, mean = None, average(values, 0)
    best = mean
    kinds = (False, True)  # an offset must earn its place against gain alone
    fits = list(map_tasks(partial(_fit, values), kinds))
    for with_offset, (exposure, picture) in zip(kinds, fits, strict=True):
        fitted = exposure.of(picture)
        before, after = (average((values - x) ** 2, 0) + FLOOR for x in (best, fitted))
        # Two free numbers can mimic any two flat regions; once gain is proved, they are safe.
        needed = CALMER / 2 if found else CALMER * (1 + with_offset)
        if (
            exposure.gain.min() > -0.1
            and _stands_out(mean, after, with_offset)
            and quantile((before / after).ravel(), 1 - FAIR_PART) > needed
            and _is_wide(fitted - best, picture)
            and is_shared(values - best, np.nan_to_num(fitted - best), np.fmax(after, FLOOR), tiles)
        ):
            found, best = exposure, fitted
    return found


def exposure_against(
    frame: np.ndarray, picture: np.ndarray, noise: np.ndarray, tiles: np.ndarray, expected: bool
) -> Exposure:
    """Of one (1, channel, pixel) frame. Unless a gain is `expected`, it must be a clear one."""
    found, best, noise = Exposure.constant(frame), picture, noise + FLOOR
    for with_offset in (False, True):
        if not _stands_out(picture, noise, with_offset):
            continue
        misfit = np.zeros_like(frame)
        for _ in range(2 * ROUNDS):  # what entered the scene soon loses its weight
            exposure = _regress(frame, picture, 1 / (4 * noise + misfit**2), with_offset)
            misfit = frame - exposure.of(picture)
        gained = average(np.log((noise + (frame - best) ** 2) / (noise + misfit**2)), (0, 1))
        by_tile = np.bincount(tiles, np.nan_to_num(gained)) / np.bincount(tiles)
        clear = (
            np.mean(by_tile > np.log(CALMER)) >= FAIR_PART
            and np.mean(by_tile < -0.1) <= DISSENT
            and _is_wide(exposure.of(picture) - best, picture)
        )
        if clear or (expected and not with_offset):
            found, best = exposure, exposure.of(picture)
    return found


def _fit(values: np.ndarray, with_offset: bool) -> tuple[Exposure, np.ndarray]:
    picture, seen = average(values, 0), ~np.isnan(values)
    known = np.where(seen, values, 0)
    weights = np.ones_like(picture)
    for _ in range(ROUNDS):
        gain, offset = _regress(values, picture, weights, with_offset)
        usual = np.median(gain, axis=0)
        gain = np.where(usual > 0, ratio(gain, usual), 1)
        offset = offset - gain * np.median(offset, axis=0)
        count = np.sum(seen * gain**2, axis=0)
        picture = np.sum(seen * gain * (known - offset), axis=0) / np.where(count, count, np.nan)
        noise = average((values - (gain * picture + offset)) ** 2, 0) + FLOOR
        weights = (quantile(noise, 0.1)[:, None] / noise) ** 2
    return Exposure(gain, offset), picture


def _regress(
    values: np.ndarray, picture: np.ndarray, weights: np.ndarray, with_offset: bool
) -> Exposure:
    change = values - picture
    unusable = np.isnan(change + weights)
    weights = np.where(unusable, 0, weights)
    change[unusable] = 0
    picture = np.nan_to_num(picture)
    total = weights.sum(axis=-1, keepdims=True)

    def mean(x: np.ndarray) -> np.ndarray:
        return ratio(np.vecdot(weights, x)[..., None], total)

    level, shift = (mean(picture), mean(change)) if with_offset else (0.0, 0.0)
    slope = (mean(picture * change) - level * shift) / (mean(picture**2) - level**2 + FLOOR)
    return Exposure(1 + slope, shift - slope * level)


def _stands_out(picture: np.ndarray, noise: np.ndarray, with_offset: bool) -> bool:
    """Whether there is a picture for a gain to act on. A pattern that rises and falls about
    nothing, or about a flat grey, is motion."""
    relief = picture - with_offset * average(picture, -1)[:, None]
    return bool(average(relief**2) > 25 * quantile(noise.ravel(), FAIR_PART))


def _is_wide(change: np.ndarray, picture: np.ndarray) -> bool:
    """Whether a change is more than slight, and reaches most of the frame."""
    size = np.nan_to_num(np.sqrt(average(change**2, (0, 1))))
    large = quantile(size, 0.9)
    bright = np.minimum(quantile(np.abs(picture).ravel(), 0.9), 2)
    return bool(large > SLIGHT * bright and quantile(size, 0.4) > 0.03 * large)
