"""The few patterns that a whole layer shares, such as a flicker, and new strengths for them.

Patches are too small to hold these, and a short clip shows too few of their swings for an
autoregression. So their new strengths are the clip's own, convolved with noise: a Gaussian process
with the same spectra, and the same phases between patterns, which are what makes them travel.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage, signal

SHARE = 0.015  # of a layer's variance, and twice the share that noise would give one pattern
MOST = int(1 / SHARE)


def _even_noise(length: int, window: int, rng: np.random.Generator) -> np.ndarray:
    """White noise whose spectrum is nearly flat in every window too, and not only on average."""
    transform = signal.ShortTimeFFT(signal.windows.hann(window, sym=False), window // 4, fs=1)
    noise = rng.standard_normal(length)
    for _ in range(6):
        noise = transform.istft(np.exp(1j * np.angle(transform.stft(noise))), k1=length)
    return noise / noise.std()


class Shapes(NamedTuple):
    strengths: np.ndarray  # (time, shape), uncorrelated and of variance 1
    patterns: np.ndarray  # (shape, value)

    @classmethod
    def fit(cls, values: np.ndarray) -> "Shapes":
        """The leading principal components of centred (time, value) series."""
        frames, gram = len(values), (values @ values.T).astype(float)
        energy, vectors = linalg.eigh(gram, subset_by_index=(max(frames - MOST, 0), frames - 1))
        kept = vectors[:, energy > max(SHARE, 2 / frames) * np.trace(gram)]
        strengths = (kept * np.sqrt(frames)).astype(np.float32)
        return cls(strengths, strengths.T @ values / frames)

    def draw(self, frames: int, rng: np.random.Generator) -> np.ndarray:
        """(frames, shape) new strengths. A slow gain keeps the contrast of each stretch, as long
        as the clip, near the clip's own; a few Gaussian series would wax and wane."""
        clip, count = self.strengths.shape
        if not count:
            return np.empty((frames, 0), np.float32)
        kernel = self.strengths * np.sqrt(signal.windows.tukey(clip + 2)[1:-1, None])
        kernel -= kernel.mean(axis=0)
        noise = _even_noise(frames + 5 * clip, 2 * clip, rng)
        new = signal.fftconvolve(noise[:, None], kernel, "valid", axes=0)
        for _ in range(3):  # a gain that varies adds some contrast of its own
            mean, square = (ndimage.uniform_filter1d(x, clip, axis=0) for x in (new, new**2))
            new *= np.sqrt(ndimage.gaussian_filter1d(1 / (square - mean**2), clip / 4, axis=0))
        return new[2 * clip :][:frames].astype(np.float32)
