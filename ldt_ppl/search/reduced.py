"""A small, complete copy of the video, in units that don't depend on its gain or offset."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ldt_ppl.runtime.threads import for_blocks
from ldt_ppl.search.gaps import fill_gaps
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.signals import TINY, dot

MAX_PIXELS = 14_000
MAX_VALUES = 1_700_000  # per channel; a longer clip is sampled in stretches
MAX_FRAMES = 1000
STRETCH = 60
WELL_SEEN = 0.85  # of the usual share of values
STILL = 0.15  # of the root mean square change between frames: a pixel with a lower sd is still
THIN = 5  # pixels


@dataclass(frozen=True)
class Reduced:
    series: np.ndarray  # (row, col, channel, time) float32, centred, with the gaps filled
    level: np.ndarray  # (row, col, channel): the mean over time
    seen: np.ndarray  # (row, col) bool: the pixel has enough values of its own


def step_of(shape: tuple[int, ...], most: int = MAX_PIXELS) -> int:
    """A reduced pixel is the mean of step × step pixels of a frame of this shape."""
    step = 1
    while -(-shape[0] // step) * -(-shape[1] // step) > most:
        step += 1
    return step


def enlarged(image: np.ndarray, shape: tuple[int, ...], most: int = MAX_PIXELS) -> np.ndarray:
    """A (..., row, col) image of the reduced video, at the `shape` of the video's frames."""
    rows, cols = (np.arange(size) // step_of(shape, most) for size in shape)
    return image[..., rows[:, None], cols]


def reduce_video(footage: Footage) -> Reduced:
    step = step_of(footage.inside.shape)
    rows, cols = footage.inside.shape
    mean = footage.pixel_mean.reshape(rows, cols, -1)
    inside = footage.inside[..., None]
    area = _shrink(1.0 * inside, step)
    level = _shrink(np.where(inside, mean - mean[footage.inside].mean(axis=0), 0), step)
    level /= np.sqrt(footage.variance) * np.maximum(area, 1)

    times = _choose_frames(footage, min(MAX_VALUES // area.size, MAX_FRAMES))
    series = np.moveaxis(block_means(footage, times, step), 0, -1).copy()
    seen = _well_seen(np.mean(~np.isnan(series), axis=(2, 3)))
    fill_gaps(series)
    series -= series.mean(axis=-1, keepdims=True)
    filled = nearest(seen)
    return Reduced(_with_even_stillness(series[filled]), level[filled], seen)


def _with_even_stillness(series: np.ndarray) -> np.ndarray:
    """Fade what all but stands still into white noise, of one strength everywhere.

    A codec leaves each still area a faint pattern of its own, which would pass for a texture.
    """
    change = np.diff(series)
    floor = STILL**2 * np.vdot(change, change) / max(change.size, 1) + TINY
    variance = ndimage.uniform_filter(dot(series, series), 3) / series[0, 0].size
    faded = 1 / (1 + (np.maximum(variance, 0) / floor) ** 3)
    still = faded > 0.01
    share = faded[still, None, None].astype(np.float32)
    noise = np.random.default_rng(0).standard_normal(series[still].shape, np.float32)
    noise -= noise.mean(axis=-1, keepdims=True)
    series[still] = np.sqrt(1 - share) * series[still] + np.sqrt(share * floor) * noise
    return series


def block_means(footage: Footage, times: np.ndarray, step: int) -> np.ndarray:
    """Average these frames over step × step pixels, as (time, row, col, channel) float32.

    They are centred, in units of the video's standard deviation, and NaN where no pixel is seen.
    """
    shape, sd = (*footage.inside.shape, -1), np.sqrt(footage.variance)
    mean = np.where(footage.inside[..., None], footage.pixel_mean.reshape(shape), np.nan)
    area = _shrink(np.ones(mean.shape), step)
    means = np.empty((len(times), *area.shape), np.float32)

    def block(part: slice) -> None:
        for time, out in zip(times[part], means[part], strict=True):
            frame, count = footage.video[time].reshape(shape) - mean, area
            if step > 1 and (missing := np.isnan(frame)).any():
                frame[missing], count = 0, area - _shrink(missing, step)
                count[count == 0] = np.nan
            np.divide(_shrink(frame, step), sd * count, out=out)

    for_blocks(block, len(times), 16)
    return means


def _well_seen(share: np.ndarray) -> np.ndarray:
    """Mark the pixels that have values, less thin strips with far fewer than is usual.

    The filled gaps of a ragged edge would pass for a texture. A wider area has only itself to go
    by.
    """
    poor = (share > 0) & (share < WELL_SEEN * np.median(share[share > 0]))
    return (share > 0) & ~(poor & ~ndimage.binary_opening(poor, np.ones((THIN + 1,) * 2)))


def nearest(seen: np.ndarray) -> tuple[np.ndarray, ...]:
    """An index that replaces each pixel with the nearest one that is `seen`."""
    return tuple(ndimage.distance_transform_edt(~seen, return_distances=False, return_indices=True))


def _shrink(image: np.ndarray, step: int) -> np.ndarray:
    """Sums over blocks of step × step pixels."""
    for _ in range(2 if step > 1 else 0):
        total = image[::step].astype(float)
        for k in range(1, step):
            total[: len(image[k::step])] += image[k::step]
        image = total.swapaxes(0, 1)
    return image


def _choose_frames(footage: Footage, most: int) -> np.ndarray:
    """The frames that hold data or, if they are too many, evenly spread stretches of them."""
    times = np.flatnonzero(footage.present)
    stretches = max(most // STRETCH, 2)
    if len(times) <= max(most, stretches * STRETCH):
        return times
    starts = np.linspace(0, len(times) - STRETCH, stretches).astype(int)
    return times[(starts[:, None] + np.arange(STRETCH)).ravel()]
