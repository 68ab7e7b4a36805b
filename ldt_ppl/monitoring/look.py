"""How a value looks under each label: a mixture of Student's t, as in `MovingVideo`.

It reads no neighbour, and so never comes to expect an intruder. A value that stays is near its
pixel's mean, lit or in shadow. In a lively texture the contents wander, so it may also be whatever
is common around it. A value that passes may be anything, or like what has passed of late.

Frames here have as channels the brightness, and then differences of colour.
"""

from math import gamma, pi

import cv2
import numpy as np
from scipy import ndimage

from ldt_ppl.camera.statistics import quantile
from ldt_ppl.monitoring.images import blurred, slopes
from ldt_ppl.runtime.compiling import kernel

DOF = 5
PEAK = gamma((DOF + 1) / 2) / gamma(DOF / 2) / (DOF * pi) ** 0.5  # of the standard t
TINY = np.float32(1e-30)  # the least density
LIVELY = 6.0  # levels: at this sd, a pixel is half its own and half its surroundings'
WANDERING = 0.13  # or at this share of the picture's sd around it, if that is more
MOST_LIVELY = 0.98
LIGHT = 0.025  # the sd of a pixel's own light, as a share of its brightness
JITTER = 0.05  # the variance of a pixel's position
SHADOW_SHARE, SHADOW_DEPTH, SHADOW_SD = 0.1, 0.3, 0.15
RATE = 0.02  # how much of the scene each frame renews
TILE, REGION = 16, 2.0  # the pixels in a tile's side, and the sd in tiles of what is "around"
SPARSE = 4  # a palette learns from every fourth row and column
BLUR = 12.0, 2.5  # levels of brightness and of colour that a palette doesn't tell apart
FORGETTING = 0.1  # of the colours that have passed, in each frame
PRIOR_VALUES = 200  # of any colour, that count as having passed
GAP = 41  # pixels: a narrower calm spot amid motion, like the sky between leaves, is lively too
BROAD = 130.0  # levels: the scale of the brightness of anything
SHRINK = 0.7  # a palette's scale², as a share of its variance; 0.6 would be a true t's


class Components:
    """Weighted products of t densities. Each of their rows serves `height` rows of the frame.

    `weight` is (component, row, col). `mean`, and the squared scales `variance`, are (component,
    channel, row, col).
    """

    def __init__(
        self, weight: np.ndarray, mean: np.ndarray, variance: np.ndarray, height: int
    ) -> None:
        self.arrays, self.height = (weight, mean, variance), height
        peak = PEAK ** mean.shape[1] * weight / np.sqrt(variance.prod(axis=1))
        # The length of a tuple is known when a kernel is compiled, so that loop is unrolled.
        self.for_kernels = peak, mean, 1 / (DOF * variance), height, (0,) * mean.shape[1]

    def density(self, frame: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """(row, col), of a finite (channel, row, col) frame; never 0, and added to `out`."""
        out = np.full(frame.shape[1:], TINY) if out is None else out
        return _density(frame, self.for_kernels, out)


@kernel(inline="always")
def _one(frame: np.ndarray, of: tuple, m: int, row: int, own: int, i: int) -> float:
    """The weighted density of one pixel under component `m`, which has its row at `own`."""
    peak, mean, precision, _, channels = of
    tails = np.float32(1)
    for d in range(len(channels)):
        change = frame[d, row, i] - mean[m, d, own, i]
        tails *= np.float32(1) + change * change * precision[m, d, own, i]
    q = np.float32(1) / tails  # its power is (DOF + 1) / 2
    return peak[m, own, i] * q * q * q


@kernel(fastmath=True, error_model="numpy")
def _density(frame: np.ndarray, of: tuple, out: np.ndarray) -> np.ndarray:
    for row, m in np.ndindex(len(out), len(of[0])):
        own = row // of[3]
        for i in range(out.shape[1]):
            out[row, i] += _one(frame, of, m, row, own, i)
    return out


@kernel(fastmath=True, error_model="numpy")
def _expect(frame: np.ndarray, weight: np.ndarray, of: tuple, sums: np.ndarray) -> None:
    """Add some pixels' shares of 1, x and x² to the (component, moment, row, col) tiles' `sums`."""
    shares, tile = np.empty(len(sums)), of[3]
    for row in range(0, len(weight), SPARSE):
        for i in range(0, weight.shape[1], SPARSE):
            if weight[row, i] > 0:
                r, c, total = row // tile, i // tile, 0.0
                for m in range(len(sums)):
                    shares[m] = TINY + _one(frame, of, m, row, r, i)
                    total += shares[m]
                for m in range(len(sums)):
                    share = shares[m] * weight[row, i] / total
                    sums[m, 0, r, c] += share
                    for d in range(len(frame)):
                        sums[m, 1 + d, r, c] += share * frame[d, row, i]
                        sums[m, 1 + len(frame) + d, r, c] += share * frame[d, row, i] ** 2


class Palette:
    """The common colours around each tile, as a few components that online EM follows.

    It starts from (component, channel) `means`, with one `variance` for each channel.
    """

    components: Components
    count: float  # the values that it remembers

    def __init__(self, means: np.ndarray, variance: np.ndarray, shape: tuple, tile: int) -> None:
        self._tile, self._tiles = tile, np.arange(shape[1]) // tile
        self._prior = 1e-3 * np.c_[np.ones(len(means)), means, means**2 + variance][..., None, None]
        self._blur = np.square([BLUR[0]] + [BLUR[1]] * (len(variance) - 1))[:, None, None]
        self._sums = np.zeros((*self._prior.shape[:2], *(-(-n // tile) for n in shape)))
        self._pools = [ndimage.gaussian_filter1d(np.eye(n), REGION) for n in self._sums.shape[2:]]
        self._maximize()

    def learn(self, frame: np.ndarray, weight: np.ndarray, forgetting: float) -> None:
        """Take in a frame's values, each with its weight."""
        self._sums *= 1 - forgetting
        _expect(frame, weight, self.components.for_kernels, self._sums)
        self._maximize()

    def _maximize(self) -> None:
        pooled = self._pools[0].T @ self._sums @ self._pools[1] + self._prior
        count, moments, channels = pooled[:, 0], pooled[:, 1:] / pooled[:, :1], len(self._blur)
        mean, square = moments[:, :channels], moments[:, channels:]
        arrays = count / count.sum(axis=0), mean, SHRINK * (square - mean**2) + self._blur
        weight, mean, variance = (x.astype(np.float32).take(self._tiles, -1) for x in arrays)
        self.components = Components(weight, mean, variance, self._tile)
        self.count = SPARSE**2 * self._sums[:, 0].sum()


class Look:
    """The mixtures of both labels.

    They start from steadied (time, channel, row, col) frames, in which things may pass, and from
    the fit's (channel, row, col) means. `floor` is the sd of the least noise.
    """

    def __init__(self, frames: np.ndarray, mean: np.ndarray, floor: float) -> None:
        median, self.floor, shape = quantile(frames, 0.5, 0), floor, frames.shape[2:]
        self.known = ~np.isnan(median[0])
        # A low quantile, so that a pixel may be hidden half of the time. 0.454 is the normal's.
        variance = np.square(quantile(np.abs(frames - median), 0.35, 0) / 0.454)
        # The fit's mean has seen every frame, but also any traffic, and what lingered.
        agree = (np.square(mean - median) < (variance + floor**2) / 4).all(axis=0)
        self.mean = np.where(agree | ~self.known, mean, median)
        self._variance = np.nan_to_num(variance, nan=np.nanmedian(variance))
        grey = self.mean[0]
        contrast = blurred(grey**2, 16) - blurred(grey, 16) ** 2
        self._even = np.maximum(LIVELY**2, WANDERING**2 * contrast)
        self.refresh()

        values = self.mean[:, self.known]
        centre, spread = values.mean(axis=1), values.var(axis=1) + self._variance.mean(axis=(1, 2))
        shades = np.tile(centre, (3, 1))
        shades[:, 0] += np.array([-1, 0, 1]) * spread[0] ** 0.5
        self._around = Palette(shades, spread, shape, TILE)
        for frame in frames[:: -(-len(frames) // 24)]:
            self._around.learn(np.nan_to_num(frame), self.lively * ~np.isnan(frame[0]), 0.05)
        shades[:, 0] = 40, 128, 216
        self._passed = Palette(shades, spread + 100, shape, SPARSE * max(shape))
        # Half of what passes is no more colourful than the scene, which may be grey.
        scales = np.array([spread + floor**2, (1.2 * spread**0.5 + 5) ** 2])
        scales[:, 0], centre[0] = BROAD**2, 128
        arrays = np.full(2, 0.5), np.array([centre, centre]), scales
        weight, mean, variance = (
            x.astype("f")[..., None, None].repeat(shape[1], -1) for x in arrays
        )
        self._anything = self._passing = Components(weight, mean, variance, SPARSE * max(shape))

    def refresh(self) -> None:
        """Derive the pixels' own components from their means and variances."""
        pooled = np.array([blurred(variance, 1.5) for variance in self._variance])
        around = np.exp(blurred(np.log1p(self._variance[0]), 8))
        around, exact = (
            cv2.morphologyEx(around, cv2.MORPH_CLOSE, np.ones((GAP, GAP), np.uint8)),
            around,
        )
        self.restless = around > LIVELY**2
        self.lively = MOST_LIVELY / (1 + (self._even / around) ** 2)
        self.noise = np.where(self.known, pooled.sum(axis=0) + self.floor**2, np.inf)
        own = (self._variance + pooled) / 2 * np.sqrt(exact / (pooled[0] + 1)) + self.floor**2
        own += JITTER * np.square(slopes(self.mean)).sum(axis=0) + (LIGHT * self.mean) ** 2
        shadow = SHADOW_SHARE * (len(own) > 1)  # in grey, it can't be told from a dark thing
        kinds = [(1 - shadow, 1, 0), (shadow, 1 - SHADOW_DEPTH, SHADOW_SD)][: 1 + bool(shadow)]
        still = 1 - self.lively
        parts = [
            (w * still, gain * self.mean, own + (sd * self.mean) ** 2) for w, gain, sd in kinds
        ]
        weight, mean, variance = map(np.array, zip(*parts, strict=True))
        self._own = Components(weight, mean, variance, 1)
        self.mean = mean[0]  # so what is learned counts at once

    def _passing_now(self) -> Components:
        learned = self._passed.count / (self._passed.count + PRIOR_VALUES) / 2
        if learned < 0.02:
            return self._anything
        weight, mean, variance = map(
            np.concatenate, zip(self._anything.arrays, self._passed.components.arrays, strict=True)
        )
        weight[:2] *= 1 - learned
        weight[2:] *= learned
        return Components(weight, mean, variance, self._anything.height)

    def arrays(self) -> list[np.ndarray]:
        """Both mixtures, as the `looks` of `MovingVideo`."""
        rows, parts = (
            np.arange(len(self.lively)),
            (self._own, self._around.components, self._passing),
        )
        own, around, passing = (
            [x[..., rows // part.height, :] for x in part.arrays] for part in parts
        )
        around[0] *= self.lively
        staying = [np.concatenate(pair) for pair in zip(own, around, strict=True)]
        count = max(len(staying[0]), len(passing[0]))
        weight, mean, variance = (  # a look that a label lacks has no weight
            np.array(
                [np.concatenate([x, np.full((count - len(x), *x.shape[1:]), fill)]) for x in pair]
            )
            for fill, *pair in zip((0, 0, 1), staying, passing, strict=True)
        )
        return [weight, np.moveaxis(mean, 2, -1), np.moveaxis(variance, 2, -1)]

    def ratio(self, frame: np.ndarray) -> np.ndarray:
        """(row, col): of the density of each value if it passes, to that if it stays."""
        staying = self._around.components.density(frame)
        staying *= self.lively
        passing = self._passing.density(frame)
        return np.divide(passing, self._own.density(frame, staying), out=passing)

    def learn(self, frame: np.ndarray, staying: np.ndarray, adopted: np.ndarray, n: int) -> None:
        """A step of online EM that stands for `n` frames. What is `adopted` becomes the mean."""
        rate, change = np.float32(n * RATE) * staying, frame - self.mean
        squares = np.square(change)
        weight = (DOF + len(frame)) / (DOF + (squares / self._own.arrays[2][0]).sum(axis=0))
        self._variance += rate * (weight * squares - self._variance)
        self.mean += np.maximum(rate, adopted) * change
        self._around.learn(frame, self.lively * staying, n * RATE)

    def learn_passing(self, frame: np.ndarray, passing: np.ndarray, n: int) -> None:
        """Glints and lively textures are left out, or false alarms would teach it more of them."""
        solid = cv2.morphologyEx(passing.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        weight = solid * (n - n * self.lively / MOST_LIVELY)
        if weight.sum() + self._passed.count > PRIOR_VALUES / 20:
            self._passed.learn(frame, weight, n * FORGETTING)
            self._passing = self._passing_now()
