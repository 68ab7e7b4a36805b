"""Is this colour usual here? The evidence of each pixel alone, which reads no neighbours, and so
never comes to expect an intruder.

The background is a Student t about the usual picture, or the same in shadow. An intruder has any
colour, and more likely one that the foreground has lately had.
"""

from functools import reduce
from math import lgamma, log, pi, sqrt

import numpy as np

from ldt_ppl.monitoring.images import blurred, slopes
from ldt_ppl.monitoring.view import View

DOF = 6
LIGHT = 0.03  # the sd of a pixel's own light, as a share of its brightness
SHADOW_SHARE, SHADOW_DEPTH, SHADOW_SD = 0.05, 0.3, 0.15
BORROWED = 0.5  # of its neighbours' covariance is added to a pixel's own: leaves sway further
JITTER = 0.1  # the variance of a pixel's position
RATE = 0.02  # how much of the picture each frame renews
OUTLIER = 16.0  # a squared distance beyond this widens the covariance no further
REFRESH = 8  # frames between factorisations
BINS, LOWEST, WIDTH = 20, -32, 16  # of each channel, in the table of intruders' colours
COLOUR_MEMORY = 0.9
RECENT = 0.5


class Appearance:
    """Each pixel's mean (channel, row, col) and covariance (channel, channel, row, col)."""

    def __init__(self, picture: np.ndarray, cov: np.ndarray, floor: float) -> None:
        self._known = ~np.isnan(cov[0, 0])
        self.picture, self.cov, self.floor = picture, np.nan_to_num(cov), floor
        self._any_colour = _broad_table(picture[:, self._known], cov[..., self._known])
        self._recent = np.zeros_like(self._any_colour)
        self._updates = 0
        self._factorise()

    def _factorise(self) -> None:
        channels = len(self.picture)
        self.noise = np.where(self._known, np.trace(self.cov) / channels + self.floor**2, np.inf)
        cov = self.cov + BORROWED * blurred(self.cov, 1.5)
        for direction in (*slopes(self.picture) * JITTER**0.5, LIGHT * self.picture):
            cov += direction[:, None] * direction
        for c in range(channels):
            cov[c, c] += self.floor**2
        self._root = _cholesky(cov)
        self._log_volume = sum(np.log(self._root[c, c]) for c in range(channels))

    def evidence(self, frame: np.ndarray, view: View) -> np.ndarray:
        """(row, col) log likelihood ratios of intruder to background, for a finite frame."""
        channels, widening = len(frame), max(float(view.gain.mean()), 1.0)
        white = _solve(self._root, (frame - view.expected) / widening)
        light = _solve(self._root, view.expected / widening)
        self._distance = np.square(white).sum(axis=0)
        # A shadow moves the mean and adds variance along the light, which is a rank-one update.
        along, length = (white * light).sum(axis=0), np.square(light).sum(axis=0)
        stretch = 1 + SHADOW_SD**2 * length
        shaded = self._distance + SHADOW_DEPTH * (2 * along + SHADOW_DEPTH * length)
        shaded -= SHADOW_SD**2 * (along + SHADOW_DEPTH * length) ** 2 / stretch
        power = -(DOF + channels) / 2
        density = (1 - SHADOW_SHARE) * _tail(self._distance, power)
        density += SHADOW_SHARE * _tail(shaded, power) / np.sqrt(stretch)
        volume = channels * log(widening * sqrt(DOF * pi)) + lgamma(DOF / 2) - lgamma(-power)

        bins = np.clip((frame - LOWEST) / WIDTH, 0, BINS - 1).astype(np.int32)
        self._bins = reduce(lambda index, channel: index * BINS + channel, bins)
        recent = self._recent + 200 * self._any_colour
        shares = (1 - RECENT) * self._any_colour + RECENT * recent / recent.sum()
        intruder = np.log(shares / WIDTH**channels).astype(np.float32)
        return intruder[self._bins] - np.log(density) + self._log_volume + volume

    def learn(
        self, frame: np.ndarray, view: View, foreground: np.ndarray, weight: np.ndarray
    ) -> None:
        """Take in the frame that `evidence` last saw, each pixel with a weight of about 0 to 1."""
        counts = np.bincount(self._bins[foreground], minlength=len(self._recent))
        self._recent = COLOUR_MEMORY * self._recent + counts + 1e-9 * self._any_colour
        change = (frame - view.expected) / view.gain
        self.picture = self.picture + RATE * weight * change
        self._updates += 1
        if self._updates % 2:
            change *= np.sqrt(OUTLIER / np.maximum(self._distance, OUTLIER))
            self.cov += RATE * np.minimum(weight, 1) * (change[:, None] * change - self.cov + 1e-6)
        if self._updates % REFRESH == 0:
            self._factorise()


def _tail(distance: np.ndarray, power: float) -> np.ndarray:
    return np.exp(power * np.log1p(np.clip(distance, 0, 1e6) / DOF))


def _broad_table(colours: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """The share of an unknown intruder's pixels in each bin: like the scene's, but more widely."""
    channels = len(colours)
    spread = np.cov(colours, bias=True) + cov.mean(axis=2)
    centres = LOWEST + WIDTH * (np.indices((BINS,) * channels).reshape(channels, -1) + 0.5)
    centres -= colours.mean(axis=1, keepdims=True)
    scale = 1.5 * spread + 100 * np.eye(channels)
    table = (1 + np.sum(centres * np.linalg.solve(scale, centres), 0) / 4) ** (-2 - channels / 2)
    return table / table.sum()


def _cholesky(cov: np.ndarray) -> np.ndarray:
    """Of every pixel at once, which is far quicker than LAPACK on each small matrix."""
    root = np.zeros_like(cov)
    for i in range(len(cov)):
        for j in range(i + 1):
            rest = cov[i, j] - (root[i, :j] * root[j, :j]).sum(axis=0)
            root[i, j] = np.sqrt(np.maximum(rest, 1e-2)) if i == j else rest / root[j, j]
    return root


def _solve(root: np.ndarray, values: np.ndarray) -> np.ndarray:
    """root⁻¹ values at every pixel, in place."""
    for i in range(len(values)):
        for j in range(i):
            values[i] -= root[i, j] * values[j]
        values[i] /= root[i, i]
    return values
