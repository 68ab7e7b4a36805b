"""The strongest peak in each pixel's spectrum, if it or its neighbours show one beyond chance.

Periodograms are taken at half steps of the Fourier transform, or a line might fall between two.
They are pooled in cells of 2×2 pixels, and in windows of such cells.
"""

import cv2
import numpy as np
from scipy import fft, special

from ldt_ppl.maps.pooling import window_sum
from ldt_ppl.runtime.threads import for_blocks
from ldt_ppl.statespace.rhythms import FALSE_ALARMS, FEWEST_CYCLES, FLANK, PROMINENCE
from ldt_ppl.statespace.spectra import FUNDAMENTAL

WIDTHS = (1, 3, 9)  # of the bands that are tested in a window, in whole steps
WINDOW = 1.25  # its sd, in cells
CAPPED = (
    3  # times their median: the most that a frequency beside a band counts, if it is a line too
)


def peaks(errors: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """(row, col): the frequency in cycles a frame, or NaN. Of like harmonics it is the lowest.

    `errors` are (row, col, time): each value less `memory` times the one before.
    """
    (rows, cols), frames = memory.shape, fft.next_fast_len(errors.shape[2])
    own = np.zeros((rows + rows % 2, cols + cols % 2, frames + 1), np.float32)
    power = np.empty((len(own) // 2, own.shape[1] // 2, frames + 1), np.float32)
    pairs = np.empty((*power.shape[:2], frames // 2), np.complex64)

    def transform(part: slice) -> None:
        waves, half = fft.rfft(errors[part], 2 * frames), slice(part.start // 2, -(-part.stop // 2))
        own[part, :cols] = np.abs(waves) ** 2
        power[half] = _cells(own[part])
        pairs[half] = _cells(waves[..., :-2:2] * waves[..., 2::2].conj())

    for_blocks(transform, rows, 4)
    memory = memory[::2, ::2]
    wide, linked, kept, total = (
        window_sum(x, WINDOW, step=2) for x in (power, pairs.view("f"), memory, memory**0)
    )
    window = wide, linked.view(pairs.dtype), kept / total
    found = np.any([_stand_out(*window, 16 * np.pi * WINDOW**2, x) for x in WIDTHS], axis=0)
    for axis, size in enumerate(memory.shape):  # a cell may lie between two windows
        before, after = np.arange(size) // 2, np.arange(1, size + 1) // 2
        found = found.take(before, axis) | found.take(after, axis)
    found |= _stand_out(power, pairs, memory, 4, 1)
    row, col, at = np.unravel_index(np.flatnonzero(found)[:, None], found.shape)
    around = power[row, col, at] + 4 * wide[(row + 1) // 2, (col + 1) // 2, at]
    pixel = (2 * row + [0, 0, 1, 1]) * own.shape[1] + 2 * col + [0, 1, 0, 1]
    strength = np.sqrt(own.reshape(-1, frames + 1)[pixel, at] * around)
    strength /= _gain(memory[row, col], at / (2 * frames))
    best = _lowest_harmonics(pixel.ravel(), at.repeat(4), strength.ravel(), own[..., 0].size)
    return best.reshape(own.shape[:2])[:rows, :cols] / (2 * frames)


def _lowest_harmonics(
    pixel: np.ndarray, at: np.ndarray, strength: np.ndarray, pixels: int
) -> np.ndarray:
    """From a list of peaks, where each pixel has its strongest, or a like one that divides it."""
    most, best = np.zeros(pixels, strength.dtype), np.full(pixels, np.nan)
    np.maximum.at(most, pixel, strength)
    top = (strength == most[pixel]) & (strength > 0)
    best[pixel[top]] = at[top]
    times = np.rint(best[pixel] / at).clip(2, 4)
    lower = (np.abs(best[pixel] / times - at) <= 1.5) & (strength > FUNDAMENTAL * most[pixel])
    np.minimum.at(best, pixel[lower], at[lower].astype(float))
    return best


def _cells(values: np.ndarray) -> np.ndarray:
    """Sums over 2×2 pixels."""
    for _ in range(2):
        values, odd = values[::2].copy(order="K"), values[1::2]
        values[: len(odd)] += odd
        values = values.swapaxes(0, 1)
    return values


def _gain(memory: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Of the filter that made the errors, in power."""
    return (1 - memory) ** 2 + 4 * memory * np.sin(np.pi * frequency) ** 2 + 1e-9


def _stand_out(
    power: np.ndarray, pairs: np.ndarray, memory: np.ndarray, pixels: float, width: int
) -> np.ndarray:
    """Find the bands of pooled periodograms that stand above those on both sides, by F tests.

    `pairs` are the pooled products of waves a whole step apart. A pool counts as so many of its
    `pixels` as would make those as alike as they are beside the band. Unequal weights give a longer
    tail than that count implies, so each gets one degree of freedom and not two.
    """
    frames, flat = power.shape[2] - 1, power.reshape(-1, power.shape[2])
    level, steps = FALSE_ALARMS / frames, width + 3 + 2 * np.arange(max(FLANK, 2 * width))
    least = max(PROMINENCE, special.fdtri(pixels * width, 2 * pixels * len(steps), 1 - level))
    band, stretch = (cv2.blur(flat, (size, 1)) for size in (2 * width - 1, len(steps)))
    tops = band == cv2.dilate(band, np.ones((1, 4 * width + 1), np.uint8))
    tops &= band > least * cv2.erode(stretch, np.ones((1, 2 * steps[2] + 1), np.uint8))
    tops[:, : 2 * int(max(FEWEST_CYCLES, 1.5 * width))] = tops[:, frames - 1 :] = False
    cell, at = np.divmod(np.flatnonzero(tops), frames + 1)
    sides = at[:, None] + np.array([-steps, steps])[:, None]
    usable = (sides >= 1) & (sides <= frames - 2)
    sides, here, counts = sides.clip(0, frames - 2), cell[:, None], usable.sum(axis=2)
    height, beside = band[cell, at], flat[here, sides] * usable
    most = CAPPED * np.take_along_axis(-np.sort(-beside), (counts[..., None] - 1) // 2, axis=2)
    beside, plain = np.minimum(beside, most), usable & (beside <= most)
    same = np.abs(pairs.reshape(len(flat), -1)[here, sides // 2]) ** 2
    chance = flat[here, sides // 2 * 2] * flat[here, sides // 2 * 2 + 2]
    same, chance = ((x * plain).sum(axis=(0, 2)) + 1e-30 for x in (same, chance))
    dof, real = np.clip(chance / same, 2, pixels), np.ones(len(cell), bool)
    floor = (beside.sum(axis=2) / np.maximum(counts, 1)).max(axis=0)
    # The filter makes a hump of a spectrum that only falls. So it is undone for a second test,
    # against the nearest lower frequencies alone, of which a slow band has few.
    gains = _gain(memory.ravel()[here], np.c_[at, sides[0, :, :3]] / (2 * frames))
    lower = np.minimum(counts[0], 3)
    below = np.vecdot(beside[0, :, :3], gains[:, :1] / gains[:, 1:]) / np.maximum(lower, 1)
    for noise, count, bar in ((floor, counts.sum(axis=0), level), (below, lower, level**0.5)):
        ratio = height / (noise + 1e-30)
        real &= ratio > PROMINENCE
        real[real] = special.fdtrc(dof[real] * width, (dof * count)[real], ratio[real]) < bar
    tops[cell, at] = real
    return tops.reshape(power.shape)
