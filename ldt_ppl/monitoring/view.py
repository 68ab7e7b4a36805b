"""Follow the camera: where it points, and in what light it shows the usual picture."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ldt_ppl.camera.exposure import regress_on_picture
from ldt_ppl.camera.shake import whole_shift
from ldt_ppl.camera.statistics import quantile
from ldt_ppl.monitoring.images import moved, slopes
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.memo import Memo

SIDE = 28  # about this many pixels squared are regressed
CLEARLY = 0.7  # a shift must cut the mismatch to this share
GAINS = (0.1, 10.0)  # anything beyond is no change of light: the lens is covered, say
TILT_PRECISION = 3e3  # of the prior on the gain's slope across the frame
SLOWLY = 0.8  # of a change in the mean is followed at a time, if the picture doesn't show
SWING = 0.4  # of the values' sd: by so much the mean swings in an unchanged light
WORSE, OLD = 0.1, 16  # the rise in the mean log misfit, and the frames, that call for a new state
CONTRAST = 200.0  # the picture's variance over the misfit's lower quartile, if it shows clearly


class Picture(NamedTuple):
    """What a frame is compared with."""

    mean: np.ndarray  # (channel, row, col)
    slopes: np.ndarray  # (axis, channel, row, col)
    noise: np.ndarray  # (row, col) variances; not finite where a pixel has no say


class View:
    """The camera's state, which changes only if the new one explains most of the picture.

    `reach` is how many pixels the camera may move, and `dark` the level of no light, if known.
    """

    def __init__(self, channels: int, floor: float, reach: int, dark: float | None) -> None:
        self._floor, self._reach, self._dark = floor, reach, dark
        self.shift, self._age, self._misfit = (0, 0), OLD - 1, np.inf
        # The gain, the offset, and the gain's slopes down, across and with the level;
        # then a fractional shift.
        self._terms = np.zeros((7, channels, 1), np.float32)
        self._terms[0] = 1
        self.gain, self._memo = 1.0, Memo()

    def steadied(self, frame: np.ndarray, picture: Picture, hidden: np.ndarray) -> np.ndarray:
        """The frame as it would be in the picture's own place and light.

        `hidden` pixels have no say. The state is estimated again if it fits worse, or is old.
        """
        grid, places, some = _grid(*frame.shape[1:])
        few = self._memo("few", [picture], lambda: Picture(*(x[grid].copy() for x in picture)))
        if np.count_nonzero(hidden[grid]) < 0.8 * few.noise.size:
            few = few._replace(noise=np.where(hidden[grid], np.inf, few.noise))

        def sample(shift: tuple[int, int]) -> np.ndarray:
            return moved(frame, -shift[0], -shift[1], np.nan)[grid].copy()

        def misfit() -> float:
            errors = _steadied(self._terms, sample(self.shift), *few[:2], *some) - few.mean
            errors = np.square(errors).sum(axis=0) / few.noise
            errors = errors[np.isfinite(errors + few.noise)]
            return float(np.log(errors + 0.2).sum() / max(errors.size, 1))

        self._age += 1
        if (worse := misfit() > self._misfit + WORSE) or self._age >= OLD:
            terms, share, sure = self._regress(sample(self.shift), few, some)
            detailed = few.mean[0].var() > 0.3 * quantile(few.noise.ravel(), 0.5)
            if (worse and not sure and detailed) or np.abs(terms[5:]).mean(
                axis=1
            ).max() > 0.4 * self.gain:
                grey, usual = frame.mean(axis=0), picture.mean.mean(axis=0)
                noise = np.where(hidden & (hidden.mean() < 0.8), np.inf, picture.noise + 25)
                shift = whole_shift(grey, usual, noise, self._reach, CLEARLY)
                if shift != self.shift:
                    other, better, sure = self._regress(sample(shift), few, some)
                    if better > share + 0.05 or (sure and better >= share) or shift == (0, 0):
                        self.shift, terms = shift, other
            self._terms, self.gain, self._age = terms, float(terms[0].mean()), 0
            self._misfit = min(misfit(), self._misfit + WORSE)
        frame = moved(frame, -self.shift[0], -self.shift[1], np.nan)
        steady = _steadied(self._terms, frame, *picture[:2], *places)
        if self.gain > 1.05:  # what should be brighter than the camera can show is as expected
            clipped = frame == np.fmax.reduce(frame, (1, 2), keepdims=True)
            np.maximum(steady, picture.mean, out=steady, where=clipped)
        return steady

    def _regress(
        self, frame: np.ndarray, picture: Picture, places: list[np.ndarray]
    ) -> tuple[np.ndarray, float, bool]:
        """Regress some rows and columns of a frame, at these `places`, on the usual picture.

        Returns new terms or the last ones, the share of the picture that they explain, and whether
        the frame shows the picture clearly.
        """
        rows, cols = np.nonzero(np.isfinite(picture.noise + frame[0]))
        if len(rows) < 20:
            return self._terms, 0.0, False
        values, usual, slope, noise = (x[..., rows, cols] for x in (frame, *picture))

        def misfit(terms: np.ndarray) -> np.ndarray:
            steady = _steadied(terms, frame, *picture[:2], *places)[:, rows, cols]
            return np.square(steady - usual).mean(axis=0)

        def explained(terms: np.ndarray) -> float:
            near = misfit(terms) < 9 * noise + (self._floor / terms[0].mean()) ** 2
            return float(np.average(near, weights=noise**-0.5))

        # Light multiplies. That gives the gain even where the picture is too flat to show it.
        dark, ratio = self._dark or 0.0, 1.0
        level = float(usual.mean()) - dark
        if lit := self._dark is not None and level > 5 * self._floor:
            ratio = (np.median(values) - dark) / max(np.median(usual) - dark, self._floor)
            ratio = float(np.clip(ratio, GAINS[0] / 2, 2 * GAINS[1]))
        ends = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        unclipped = np.where((values > ends[0]) & (values < ends[1]), values, np.nan)
        more = [
            (usual * x, TILT_PRECISION) for x in (places[0][rows], places[1][cols], usual / 128 - 1)
        ]
        more += [(x, 1.0) for x in slope]
        terms = ratio * regress_on_picture((unclipped - dark) / ratio + dark, usual, noise, more)
        terms = terms.astype(np.float32, order="C")
        terms[1] += dark * (1 - ratio)
        contrast = np.cov(usual.mean(axis=0), aweights=1 / noise, ddof=0)
        sure = terms[0].min() > 0 and contrast > CONTRAST * np.quantile(misfit(terms), 0.25)
        if not sure:  # only what is beyond the scene's own swings is followed, and slowly
            most = 2.5 * np.sqrt(noise)
            errors = ((values - dark) / self.gain + dark - usual).mean(axis=0).clip(-most, most)
            bias, luck = errors.mean(), SWING * errors.std()
            ratio = self.gain * (1 + SLOWLY * bias * (abs(bias) > luck) / level) if lit else 1
            terms[:], terms[0], terms[1] = 0, ratio, dark * (1 - ratio)
        last, share = explained(self._terms), explained(terms)
        if GAINS[0] < terms[0].mean() < GAINS[1] and share > max(0.5, last - 0.02):
            return terms, share, sure
        return self._terms, last, False


@lru_cache(8)
def _grid(rows: int, cols: int) -> tuple[tuple, list[np.ndarray], list[np.ndarray]]:
    """The index of the pixels to regress, the places of all rows and columns, and of theirs."""
    every = slice(int(min(rows, cols) > 2), None, max(round((rows * cols) ** 0.5 / SIDE), 1))
    places = [np.arange(1 - n, n, 2, dtype=np.float32) / n for n in (rows, cols)]
    return (..., every, every), places, [x[every].copy() for x in places]


@kernel(fastmath={"arcp", "contract"}, error_model="numpy")
def _steadied(
    terms: np.ndarray,
    frame: np.ndarray,
    usual: np.ndarray,
    slope: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
) -> np.ndarray:
    out = np.empty_like(frame)
    for d, row in np.ndindex(frame.shape[:2]):
        gain, offset, tilt, lean, bend, lower, further = terms[:, d, 0]
        for i in range(frame.shape[2]):
            x = usual[d, row, i]
            more = (tilt * down[row] + lean * across[i] + bend * (x / np.float32(128)) - bend) * x
            more += offset + lower * slope[0, d, row, i] + further * slope[1, d, row, i]
            out[d, row, i] = (frame[d, row, i] - more) / gain
    return out


def steadied_clip(frames: np.ndarray, floor: float, reach: int, dark: float | None) -> np.ndarray:
    """(time, channel, row, col) frames, each in the place and the light of their median."""
    steady = frames
    for _ in range(2):
        mean = quantile(steady, 0.5, 0)
        noise = 2 * quantile(np.square(steady - mean).mean(axis=1), 0.5, 0) + floor**2
        mean = np.nan_to_num(mean, nan=np.nanmean(mean))
        view, picture = View(len(mean), floor, reach, dark), Picture(mean, slopes(mean), noise)
        steady = np.array([view.steadied(frame, picture, np.isnan(noise)) for frame in frames])
    return steady
