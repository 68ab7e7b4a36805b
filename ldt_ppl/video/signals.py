"""Filters and correlations of (row, col, channel, time) series."""

import numpy as np
from scipy import ndimage

from ldt_ppl.video.grid import ends

TINY = 1e-12


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b).sum(axis=2)


def unit(series: np.ndarray, floor: float = 1e-3) -> np.ndarray:
    """Centre each series and scale it to length one.

    It stays shorter where the energy is below `floor` of its mean: the faint noise of a still pixel
    then correlates with nothing.
    """
    centred = series - series.mean(axis=-1, keepdims=True)
    energy = dot(centred, centred)
    centred /= np.sqrt(energy + floor * energy.mean() + TINY)[..., None, None]
    return centred


def tamed(series: np.ndarray) -> np.ndarray:
    """About the signed square root, so that a few large events don't decide a correlation."""
    size = np.abs(series)
    size += 0.02 * size.mean() + TINY
    return series / np.sqrt(size, out=size)


def new_in_time(series: np.ndarray) -> np.ndarray:
    """What the frame before doesn't predict, by a local autoregression of order one."""
    scaled = unit(series, 0.0)
    memory = ndimage.uniform_filter(dot(scaled[..., 1:], scaled[..., :-1]), 3)
    return series[..., 1:] - memory[..., None, None] * series[..., :-1]


def new_in_space(series: np.ndarray) -> np.ndarray:
    """What the neighbours don't share."""
    total = np.pad(series, [(1, 1), (1, 1), (0, 0), (0, 0)], "edge")
    total = total[:-2] + total[1:-1] + total[2:]
    return series - (total[:, :-2] + total[:, 1:-1] + total[:, 2:]) / 9


def correlation(a: np.ndarray, b: np.ndarray, offset: tuple[int, int]) -> np.ndarray:
    """Of unit series `a` with those of `b` that are `offset` further on; stored at the first."""
    here, there = ends(a.shape, offset)
    image = np.zeros(a.shape[:2], dtype=np.float32)
    image[here] = dot(a[here], b[there])
    return image


def autocorrelations(series: np.ndarray) -> np.ndarray:
    """(row, col, lag) of unit series, at lags 1 to 4."""
    return np.dstack([dot(series[..., lag:], series[..., :-lag]) for lag in range(1, 5)])


def around(edges: np.ndarray, offset: tuple[int, int], seen: np.ndarray) -> np.ndarray:
    """Each pixel's mean over its two `edges` along `offset`, of those that join `seen` pixels."""
    here, there = ends(seen.shape, offset)
    both = seen[here] & seen[there]
    total, count = np.zeros((2, *seen.shape), dtype=np.float32)
    for end in (here, there):
        total[end] += both * edges[here]
        count[end] += both
    usual = total.sum() / max(count.sum(), 1)
    return np.where(count > 0, total / np.maximum(count, 1), usual)
