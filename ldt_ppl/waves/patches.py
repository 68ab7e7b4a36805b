"""A video as overlapping patches, each within one layer and with its own waves.

So a layer may flow in different directions in different places. No patch reads another, so their
sum is stable, whatever the borders between layers look like.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ldt_ppl.runtime.threads import map_blocks
from ldt_ppl.waves.burg import ORDER, SIDE, Waves

RAMP = 6  # pixels over which a layer fades in: a hard edge would look like fine grain
SLIGHT = 0.2  # a patch is dropped if it has no weight above this; every pixel has one above 1/2


class Patch(NamedTuple):
    where: tuple  # an index into (..., row, col)
    weight: np.ndarray  # at each pixel, the squares of all patches' weights sum to 1
    taper: np.ndarray


def _windows(length: int) -> list[tuple[slice, np.ndarray]]:
    """Sine windows along one axis that overlap by at least half. Their squares sum to 1."""
    count = int(np.ceil(2 * length / SIDE))
    starts = np.linspace(-SIDE / 4, length - 3 * SIDE / 4, count).round().astype(int)
    phase = (np.arange(length) + 0.5 - starts[:, None]) / SIDE
    windows = np.where((phase > 0) & (phase < 1), np.sin(np.pi * phase), 0)
    windows /= np.linalg.norm(windows, axis=0)
    spans = [slice(max(start, 0), start + SIDE) for start in starts]
    return [(span, window[span]) for span, window in zip(spans, windows, strict=True)]


def _layout(labels: np.ndarray) -> Iterator[Patch]:
    for layer in np.unique(labels[labels >= 0]):
        inside = labels == layer
        depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
        ramp = np.sin(np.pi / 2 * np.minimum(depth / RAMP, 1))
        for rows, down in _windows(labels.shape[0]):
            for cols, across in _windows(labels.shape[1]):
                weight = np.outer(down, across) * inside[rows, cols]
                if weight.max() > SLIGHT:
                    yield Patch((..., rows, cols), weight, weight * ramp[rows, cols])


def cover(labels: np.ndarray) -> list[Patch]:
    patches, total = list(_layout(labels)), np.where(labels >= 0, 0.0, 1.0)
    for patch in patches:
        total[patch.where] += patch.weight**2
    return [
        Patch(where, (weight / np.sqrt(total[where])).astype(np.float32), taper.astype(np.float32))
        for where, weight, taper in patches
    ]


class Patchwork:
    """Fitted to a centred float32 video."""

    def __init__(self, video: np.ndarray, ages: np.ndarray, labels: np.ndarray) -> None:
        self.patches, self.frame_shape = cover(labels), video.shape[1:]

        def fit(i: int) -> Waves:
            return Waves.fit(video[self.patches[i].where], ages, self.patches[i].taper)

        self.waves = list(self._each(fit))

    def forecast(self, past: np.ndarray, ahead: int) -> np.ndarray:
        """The expected frames after `past`, which is all of one clip."""

        def part(i: int) -> np.ndarray:
            where, weight, _ = self.patches[i]
            return self.waves[i].forecast(past[-ORDER:][where] * (weight > 0), ahead) * weight**2

        return self._sum(part, ahead)

    def draw(self, frames: int, noise: bool, rng: np.random.Generator) -> np.ndarray:
        """New frames, in which each value has variance 1, or less without its `noise`."""
        generators = rng.spawn(len(self.patches))

        def part(i: int) -> np.ndarray:
            waves, weight = self.waves[i], self.patches[i].weight
            gain = weight / np.sqrt(waves.sharpened().variance() + 1e-30)[:, None, None]
            waves = waves if noise else waves.without_noise()
            return waves.sharpened().draw(frames, weight.shape, generators[i]) * gain

        return self._sum(part, frames)

    def _each[R](self, function: Callable[[int], R]) -> Iterator[R]:
        return map_blocks(lambda block: function(block.start), len(self.patches), 1)

    def _sum(self, part: Callable[[int], np.ndarray], frames: int) -> np.ndarray:
        total = np.zeros((frames, *self.frame_shape), np.float32)
        for patch, values in zip(self.patches, self._each(part), strict=True):
            total[patch.where] += values
        return total
