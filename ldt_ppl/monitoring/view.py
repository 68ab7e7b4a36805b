"""How the camera shows the usual picture in one frame: where it points, and in what light.

Both are judged on a sparse grid of pixels, each weighted by how still it usually is, and with a
heavy-tailed loss, so that neither waves nor an intruder have much say.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ldt_ppl.monitoring.images import moved, slopes_at

SAMPLES = 1500
CLEARLY = 0.85  # a shift must cut the mismatch to this share
GAINS = (0.2, 5.0)  # anything beyond is no change of exposure: the lens is covered, say
ROUNDS = 4
RIDGE = np.diag([1, 1e-4, 3e3, 3e3, 1, 1])  # prior precisions of the terms of `_find_view`


class View(NamedTuple):
    expected: np.ndarray  # (channel, row, col): the picture as this frame should show it
    gain: np.ndarray  # (channel, 1, 1)


def aligned(
    frame: np.ndarray, picture: np.ndarray, noise: np.ndarray, reach: int
) -> tuple[tuple[int, int], np.ndarray, View]:
    """By how many whole pixels, down and right, the frame shows the picture moved; the frame moved
    back; and its view. `noise` is each pixel's variance, and is not finite where it has no say."""
    down, right = _find_shift(frame, picture, noise, reach)
    frame = moved(frame, -down, -right, np.nan)
    return (down, right), frame, _find_view(frame, picture, noise)


def _grid(noise: np.ndarray, samples: int, margin: int) -> tuple[np.ndarray, np.ndarray]:
    step = max(1, round(np.sqrt(noise.size / samples)))
    rows, cols = np.nonzero(np.isfinite(noise[margin:-margin:step, margin:-margin:step]))
    return margin + step * rows, margin + step * cols


def _level_and_spread(values: np.ndarray) -> tuple[float, float]:
    low, middle, high = np.sort(values)[np.arange(1, 4) * len(values) // 4]
    return middle, high - low + 5


def _find_shift(
    frame: np.ndarray, picture: np.ndarray, noise: np.ndarray, reach: int
) -> tuple[int, int]:
    rows, cols = _grid(noise, SAMPLES // 3, reach)
    if len(rows) < 50:
        return 0, 0
    windows = sliding_window_view(frame.mean(axis=0), (2 * reach + 1,) * 2)
    found = windows[rows - reach, cols - reach].reshape(len(rows), -1)
    usual, seen = picture[:, rows, cols].mean(axis=0), ~np.isnan(found)
    if len(some := found.ravel()[::23][seen.ravel()[::23]]) < 50:
        return 0, 0
    # Matching the quartiles undoes a change of exposure, whatever the shift.
    (old, old_spread), (new, new_spread) = _level_and_spread(usual), _level_and_spread(some)
    found -= (np.clip(new_spread / old_spread, *GAINS) * (usual - old) + new)[:, None]
    found *= found
    found /= found + (4 * noise[rows, cols] + 100)[:, None]
    cost = (np.fmax(found, 0).sum(axis=0) + 5) / (seen.sum(axis=0) + 5)
    best = int(cost.argmin())
    if cost[best] > CLEARLY * cost[len(cost) // 2]:
        return 0, 0
    down, right = divmod(best, 2 * reach + 1)
    return down - reach, right - reach


def _find_view(frame: np.ndarray, picture: np.ndarray, noise: np.ndarray) -> View:
    """Regress each channel on the picture: a gain that may slope across the frame, an offset, and
    a shift of a fraction of a pixel."""
    unchanged = View(picture, np.ones((len(frame), 1, 1), np.float32))
    rows, cols = _grid(noise + frame[0], SAMPLES, 1)
    darkest, brightest = np.fmin.reduce(frame, (1, 2)), np.fmax.reduce(frame, (1, 2))
    if len(rows) < 20 or np.all(darkest == brightest):
        return unchanged
    down, across = (np.linspace(-1, 1, size, dtype=np.float32) for size in noise.shape)
    usual, seen = picture[:, rows, cols].astype(float), frame[:, rows, cols]
    terms = np.stack(
        [usual, np.ones_like(usual), usual * down[rows], usual * across[cols]]
        + list(slopes_at(picture, rows, cols)),
        axis=1,
    )
    # Clipped values say nothing about the gain, and neither do they follow it.
    free = (seen > darkest[:, None]) & (seen < brightest[:, None])
    change, variance = seen - usual, noise[rows, cols]
    misfit = change - usual * _median(change / np.maximum(usual, 20))
    for _ in range(ROUNDS):
        weights = free / (variance + _median(misfit**2) + misfit**2)
        weighted = terms * weights[:, None]
        normal = weighted @ terms.swapaxes(1, 2) + RIDGE
        # Where the scene moves more than its picture varies, the picture can't tell the gain.
        normal[:, 0, 0] += 0.3 * weights @ variance
        fitted = np.linalg.solve(normal, weighted @ change[..., None])
        misfit = change - (fitted.swapaxes(1, 2) @ terms)[:, 0]
    gain, offset, tilt, lean, *shift = fitted.astype(np.float32).swapaxes(0, 1)[..., None]
    gain = gain + 1
    if not GAINS[0] < gain.mean() < GAINS[1]:
        return unchanged
    expected = (gain + tilt * down[:, None]) + lean * across
    expected *= picture
    expected += offset
    expected[:, 1:-1] += shift[0] / 2 * (picture[:, 2:] - picture[:, :-2])
    expected[..., 1:-1] += shift[1] / 2 * (picture[..., 2:] - picture[..., :-2])
    for channel, low, high in zip(expected, darkest, brightest, strict=True):
        channel.clip(low, high, out=channel)
    return View(expected, np.clip(gain, *GAINS))


def _median(values: np.ndarray) -> np.ndarray:
    return np.sort(values)[:, values.shape[1] // 2, None]
