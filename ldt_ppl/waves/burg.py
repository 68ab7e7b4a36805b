"""Local terms for one patch, fitted anew for each spatial frequency.

A filter that is the same at every pixel acts on each plane wave alone, so in the Fourier domain
local terms are one complex autoregression in time for each wave:

    D[t, k] = Σₗ a[l, k] D[t - l, k] + noise.

The phase of a is the wave's drift. The model's θ ties all the a together, and is fitted to the
next value, which the finest waves dominate. It leaves the long ones almost free, and they may die
at once or explode. Here each wave has its own a, from Burg's method, which is always stable.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

SIDE = 48  # of a patch, in pixels
ORDER = 4  # frames of memory
WHITE = 1e-4  # the share of a wave's power that counts as unpredictable, whatever the clip shows


def _pooled(half: np.ndarray) -> np.ndarray:
    """Sum over neighbouring frequencies, in the half plane that `rfft2` keeps."""
    mirrored = np.roll(half[..., ::-1, [1, -2]], 1, axis=-2).conj()
    wide = np.concatenate([mirrored[..., :1], half, mirrored[..., 1:]], axis=-1)
    rows = wide[..., :-2] + 2 * half + wide[..., 2:]
    return np.roll(rows, 1, axis=-2) + 2 * rows + np.roll(rows, -1, axis=-2)


def _reflections(waves: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Burg's partial autocorrelations. Each is below 1 in modulus, which is what stable means."""
    order = int(np.clip(len(waves) // 4, 1, ORDER))
    result = np.empty((order, *waves.shape[1:]), waves.dtype)
    forward = backward = waves
    least = 2 * WHITE * _energy(waves) + 1e-20
    for lag in range(order):
        forward, backward = forward[1:], backward[:-1]
        if (joins := ages[lag + 1 :, None, None, None] <= lag).any():
            forward, backward = forward * ~joins, backward * ~joins
        cross = _pooled((forward * backward.conj()).sum(axis=0))
        result[lag] = k = 2 * cross / _pooled(_energy(forward) + _energy(backward) + least)
        if lag + 1 < order:
            forward, backward = forward - k * backward, backward - k.conj() * forward
    return result


def _energy(waves: np.ndarray) -> np.ndarray:
    parts = waves.view(np.float32)
    squares = np.einsum("t...,t...->...", parts, parts)
    return squares[..., ::2] + squares[..., 1::2]


def _recoloured(matrix: np.ndarray, video: np.ndarray) -> np.ndarray:
    return (matrix @ video.reshape(*video.shape[:2], -1)).reshape(video.shape)


class Waves(NamedTuple):
    """A stationary Gaussian video, SIDE pixels square, with independent principal colours."""

    colours: np.ndarray  # (channel, colour), orthogonal
    power: np.ndarray  # (colour, SIDE, SIDE/2 + 1); its mean over all waves is the variance
    reflections: np.ndarray  # (order, colour, SIDE, SIDE/2 + 1), complex

    @classmethod
    def fit(cls, video: np.ndarray, ages: np.ndarray, taper: np.ndarray) -> "Waves":
        """From centred float32 frames, of at most SIDE pixels a side, seen through `taper`."""
        video = video * (taper / np.linalg.norm(taper))
        flat = video.reshape(*video.shape[:2], -1)
        colours = np.linalg.eigh((flat @ flat.mT).sum(axis=0))[1]
        waves = fft.rfft2(_recoloured(colours.T, video), (SIDE, SIDE))
        return cls(colours, _energy(waves) / len(video), _reflections(waves, ages))

    def coefficients(self, order: int = ORDER) -> np.ndarray:
        """a for the best prediction from the last `order` frames, the oldest first (Levinson)."""
        a = self.reflections[:0]
        for k in self.reflections[:order]:
            a = np.concatenate([k[None], a - k * a[::-1].conj()])
        return a

    def unpredictable(self, order: int = ORDER) -> np.ndarray:
        """The power that this prediction leaves."""
        return self.power * np.prod(1 - np.abs(self.reflections[:order]) ** 2, axis=0)

    def variance(self) -> np.ndarray:
        """(channel,)"""
        total = 2 * self.power.sum(axis=(1, 2)) - self.power[..., [0, -1]].sum(axis=(1, 2))
        return self.colours**2 @ total / SIDE**2

    def sharpened(self) -> "Waves":
        """A window spreads each wave's power to its neighbours, once in the fit and again when
        a draw is blended in. This takes back about as much."""
        return self._replace(power=self.power * (16 * self.power / (_pooled(self.power) + 1e-30)))

    def without_noise(self) -> "Waves":
        """Noise that is white in space and time is unpredictable in every wave alike, so the
        most predictable waves bound it."""
        noise = np.quantile(self.unpredictable(), 0.25, axis=(1, 2), keepdims=True)
        return self._replace(power=np.maximum(self.power - noise, 0).astype(np.float32))

    def forecast(self, past: np.ndarray, ahead: int) -> np.ndarray:
        """The expected frames after `past`, of its size."""
        past = past[-len(self.reflections) :]
        waves = np.zeros((len(past) + ahead, *self.power.shape), np.complex64)
        waves[: len(past)] = fft.rfft2(_recoloured(self.colours.T, past), (SIDE, SIDE))
        return self._frames(self._driven(waves, len(past))[len(past) :], past.shape[2:])

    def draw(self, frames: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """New frames, stationary from the first. The noise is uniform, which is quicker to draw
        than Gaussian noise; a pixel sums so many waves that it is Gaussian all the same."""
        noise = rng.random((frames, *self.power.shape, 2), np.float32) - np.float32(0.5)
        waves = noise.view(np.complex64)[..., 0]
        waves[..., [0, -1]] *= 2**0.5  # `irfft2` drops half of the power in these columns
        order = len(self.reflections)
        for t in range(min(order, frames)):
            waves[t] *= SIDE * np.sqrt(6 * self.unpredictable(t))
            waves[t] += (self.coefficients(t) * waves[:t]).sum(axis=0)
        waves[order:] *= SIDE * np.sqrt(6 * self.unpredictable())
        return self._frames(self._driven(waves, order), shape)

    def _driven(self, waves: np.ndarray, start: int) -> np.ndarray:
        """Add its prediction to each frame from `start` on, in place."""
        a = self.coefficients(start)
        for t in range(start, len(waves)):
            waves[t] += (a * waves[t - len(a) : t]).sum(axis=0)
        return waves

    def _frames(self, waves: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        frames = fft.irfft2(waves, (SIDE, SIDE), overwrite_x=True)
        return _recoloured(self.colours, frames)[..., : shape[0], : shape[1]]
