"""Turn Gaussian values into ones spread like each pixel's own: bright streaks on dark water, or a
flame that is orange or absent, but never blue.

Any such curve adds fine detail. It is applied only as far as the clip has detail to spare.
"""

import numpy as np
from scipy import ndimage
from scipy.special import ndtr

KNOTS = np.linspace(-3, 3, 13, dtype=np.float32)  # in sds
SPARE = 1.1**2  # the most energy in differences, as a multiple of the clip's
REGION = 8.0  # pixels over which that is judged


def _roughness(video: np.ndarray) -> np.ndarray:
    """(2, row, col): the mean square of differences in space and in time, around each pixel."""
    down, across, onward = (
        np.mean(np.diff(video, axis=axis, append=video.take([-1], axis)) ** 2, axis=(0, 1))
        for axis in (2, 3, 0)
    )
    return ndimage.gaussian_filter(np.stack([down + across, onward]), REGION, axes=(1, 2))


class Tones:
    """A curve for each pixel and channel of a centred clip, tried out on some Gaussian frames."""

    def __init__(self, clip: np.ndarray, trial: np.ndarray) -> None:
        sd, weights = clip.std(axis=0), np.exp(-(KNOTS**2) / 2)
        self.per_step = 1 / np.maximum(sd * (KNOTS[1] - KNOTS[0]), 1e-20)
        ranks = np.rint(ndtr(KNOTS) * (len(clip) - 1)).astype(int)
        curves = np.sort(clip, axis=0)[ranks]
        curves -= np.average(curves, 0, weights)
        curves *= sd / np.sqrt(np.average(curves**2, 0, weights) + 1e-30)
        self.bends = curves - KNOTS[:, None, None, None] * sd
        wanted, plain, bent = (_roughness(x) for x in (clip, trial, self(trial)))
        share = np.maximum(SPARE * wanted - plain, 0) / np.maximum(bent - plain, 1e-20)
        self.bends *= np.sqrt(np.minimum(share.min(axis=0), 1))

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        last, size = len(KNOTS) - 1, self.per_step.size
        place = np.clip(frames * self.per_step + last / 2, 0, last - 1e-3)
        knot = place.astype(np.intp)
        index = knot * size + np.arange(size).reshape(self.per_step.shape)
        low, high = self.bends.take(index), self.bends.take(index + size)
        return (place - last / 2) / self.per_step + low + (place - np.floor(place)) * (high - low)
