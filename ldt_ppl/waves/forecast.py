"""Forecasts from the patches' waves, with intervals from the errors that they make within the clip.

A backtest sees what a formula leaves out: the error of each pixel's mean and sd, heavy tails, and
whatever else is wrong with the model. It keeps the waves of the whole clip, and takes the means
and sds from the frames before its own start.
"""

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from ldt_ppl.waves.patches import Patchwork

STARTS = 5  # backtests
HORIZON = 24  # the most frames that one of them looks ahead
NEIGHBOURHOOD = 4.0  # pixels: half of a pixel's variance is taken from so far around it
LEVEL = 0.9  # the interval that an sd stands for


def _spread(video: np.ndarray, labels: np.ndarray, floor: float) -> np.ndarray:
    """Each pixel's sd. A short clip says little of it, so its layer's pixels nearby have a say."""
    variance = np.mean(video**2, axis=0)
    for layer in np.unique(labels):
        inside = labels == layer
        total, count = (
            ndimage.gaussian_filter(x, NEIGHBOURHOOD, axes=(-2, -1))[..., inside]
            for x in (variance * inside, inside * 1.0)
        )
        variance[:, inside] = (variance[:, inside] + total / count) / 2
    return np.sqrt(variance + floor)


def _bound(sizes: np.ndarray, prob: float) -> float:
    """What a share `prob` of them stay within. With too few to tell, a standard normal's."""
    sizes = sizes[np.isfinite(sizes)]
    enough = len(sizes) * min(prob, 1 - prob) >= 2
    return float(np.quantile(sizes, prob) if enough else ndtri(0.5 + prob / 2))


class Forecaster:
    """For a video whose gaps are filled. Variances count as at least `floor`."""

    def __init__(
        self,
        video: np.ndarray,
        ages: np.ndarray,
        seen: np.ndarray,
        labels: np.ndarray,
        floor: float,
    ) -> None:
        self.video, self.ages, self.labels, self.floor = video, ages, labels, floor
        self.patchwork, self.spread = Patchwork(video, ages, labels), _spread(video, labels, floor)
        frames = len(video)
        horizon = min(max(frames // 4, 1), HORIZON)
        starts = np.linspace(frames // 2, frames - max(horizon // 2, 1), STARTS).round()
        tests = [self._backtest(seen, int(start), horizon) for start in np.unique(starts)]
        self.misses = np.stack(tests, axis=1)
        # (horizon + 1, layer): sds in units of `spread`. The last is for a forecast of the mean.
        bounds = [
            [_bound(misses[..., labels == layer], LEVEL) for layer in range(labels.max() + 1)]
            for misses in self.misses
        ]
        self.sizes = np.maximum.accumulate(bounds) / ndtri(0.5 + LEVEL / 2)

    def _after(self, past: np.ndarray, ahead: int) -> np.ndarray:
        return self.patchwork.forecast(past[-1 - self.ages[len(past) - 1] :], ahead)

    def _backtest(self, seen: np.ndarray, start: int, horizon: int) -> np.ndarray:
        """The size of the errors in each frame from `start` on, and then of the last of those
        frames itself, in units of `_spread`. NaN where nothing was seen."""
        mean, span = self.video[:start].mean(axis=0), slice(start, start + horizon)
        past, actual = self.video[:start] - mean, self.video[span] - mean
        actual[~seen[span]] = np.nan
        actual[self.ages[span] <= np.arange(len(actual))] = np.nan  # a later clip
        misses = np.full((horizon + 1, *mean.shape), np.nan, np.float32)
        misses[: len(actual)] = actual - self._after(past, len(actual))
        misses[-1] = actual[-1]
        return np.abs(misses) / _spread(past, self.labels, self.floor)

    def moments(self, ahead: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of the next frames. Beyond the backtests, errors grow like a random
        walk's until they are those of the mean."""
        tested, limit = self.sizes[:-1], self.sizes[-1]
        growth = np.sqrt(np.arange(1, ahead + 1) / len(tested))[:, None]
        sizes = np.minimum(tested[-1] * growth, limit)
        sizes[: len(tested)] = tested[:ahead]
        # As in `least_shares`: `spread` already counts what surprised a backtest of still pixels.
        sizes = np.minimum(sizes, np.sqrt(len(self.video)) / ndtri(0.5 + LEVEL / 2))
        variance = (sizes[:, None, self.labels] * self.spread) ** 2
        return self._after(self.video, ahead), np.maximum(variance, self.floor)

    def half_width(self, prob: float) -> float:
        """In sds. Errors have heavier tails than a Gaussian, so each level has its own quantile."""
        misses = self.misses[:-1] / np.maximum(self.sizes[:-1, None, None, self.labels], 1e-20)
        at_level = _bound(misses, LEVEL) / ndtri(0.5 + LEVEL / 2)
        return _bound(misses, prob) / at_level if at_level else float(ndtri(0.5 + prob / 2))
