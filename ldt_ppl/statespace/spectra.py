"""The spectrum and the autocovariance of a layer's typical pixel, from a sum of damped modes.

The states give γ(τ) = tr(G A^τ P) = Σₐ wₐ λₐ^τ, with G the loadings' spread and P the states'.
Local terms make each spatial frequency k an autoregression of order two, and multiply the spectrum
by the mean of 1/|1 - Θ(k, ω)|² over k. Arrays have one first axis, for the draws and layers.
"""

from typing import NamedTuple

import numpy as np

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.statespace.linalg import floored, outer
from ldt_ppl.statespace.rhythms import FEWEST_CYCLES, PROMINENCE, Lines
from ldt_ppl.video.grid import GOLDEN, STENCIL

WAVES = 600  # spatial frequencies
ZOOMS = 6
FUNDAMENTAL = 0.4  # of its highest harmonic's power, at least
SHORTEST = 1.2  # radians a pixel: shorter waves are mostly noise
BLUR = 2.0  # pixels, beyond which shapes count as large
DRIFTING = 0.01  # nats a value that a drift must gain
AGREEMENT = 0.2  # of the drift: how far that of the large shapes may lie from it
FASTEST = 2.6  # pixels a frame along an axis: the terms can't hold every faster drift
FARTHEST = 16  # pixels a frame at which a drift is looked for
MOST_ALIKE = 0.995  # a wave that is more like the one before gets no more weight
NEWTON_STEPS = 8


class PlaneWaves(NamedTuple):
    """For each spatial frequency, uₜ = first·uₜ₋₁ + second·uₜ₋₂ + noise of variance `power`."""

    k: np.ndarray  # (W, 2): radians for each row and column
    first: np.ndarray  # (B, W)
    second: np.ndarray
    power: np.ndarray  # with each frequency's share of the plane, so that sums are integrals

    @classmethod
    def of(cls, terms: np.ndarray, frames: int, side: int) -> "PlaneWaves":
        """On a spiral that is densest where the power is, from waves as long as the frame."""
        radius = np.geomspace(2 * np.pi / max(side, 8), np.pi * 2**0.5, WAVES)
        angle = np.arange(WAVES) * np.pi * GOLDEN
        k = radius[:, None] * np.c_[np.sin(angle), np.cos(angle)]
        return cls.at(terms, k[np.abs(k).max(axis=1) <= np.pi], np.exp(-1 / frames))

    @classmethod
    def at(cls, terms: np.ndarray, k: np.ndarray, most: float) -> "PlaneWaves":
        """Find the autoregression that the terms give each wave number `k`.

        A pole outside the unit circle is reflected, which leaves the spectrum as it is, and none is
        larger than `most`.
        """
        offsets = STENCIL[: terms.shape[-1]]
        phases, area = np.exp(1j * offsets[:, 1:] @ k.T), np.vecdot(k, k)
        now, a, b = (terms[:, at] @ phases[at] for at in (offsets[:, 0] == lag for lag in range(3)))
        a, b = a / (1 - now), b / (1 - now)
        poles = (a + np.array([1, -1])[:, None, None] * np.sqrt(a**2 + 4 * b)) / 2
        size = np.maximum(np.abs(poles), 1)
        power = area / area.sum() / np.abs((1 - now) * size.prod(axis=0)) ** 2
        poles /= size**2
        poles /= np.maximum(np.abs(poles) / most, 1)
        return cls(k, poles.sum(axis=0), -poles.prod(axis=0), power)

    def gain(self, frequencies: np.ndarray) -> np.ndarray:
        """(B, F) at (B, F) frequencies. Each k stands for -k too, whose spectrum is its mirror."""
        a, b = self.first, self.second
        lag1, lag2 = 2 * (a.conj() * b - a), -2 * b
        parts = [1 + np.abs(a) ** 2 + np.abs(b) ** 2, lag1.real, lag2.real, lag1.imag, lag2.imag]
        return _gain(np.stack([*parts, self.power], axis=1), 2 * np.pi * frequencies)


@kernel(fastmath=True, error_model="numpy")
def _gain(parts: np.ndarray, angles: np.ndarray) -> np.ndarray:
    result = np.empty(angles.shape)
    for b, f in np.ndindex(angles.shape):
        own, cos, sin, total = parts[b], np.cos(angles[b, f]), np.sin(angles[b, f]), 0.0
        for w in range(own.shape[1]):
            even = own[0, w] + own[1, w] * cos + own[2, w] * (2 * cos * cos - 1)
            odd = (own[3, w] + own[4, w] * 2 * cos) * sin
            total += own[5, w] * even / ((even - odd) * (even + odd))
        result[b, f] = total
    return result


def drift(terms: np.ndarray) -> np.ndarray:
    """(B, 2): the rows and columns a frame by which (B, offset) local terms move the picture.

    It is NaN if a shift explains too little, if fine detail and large shapes move differently, or
    if it is too fast for the terms to hold.
    """
    k = np.mgrid[-14:15, 0:15].reshape(2, -1).T * (2 * np.pi / 64)
    _, first, second, _ = PlaneWaves.at(terms, k, 0.9999)
    rho, squares = (first + second * first.conj()) / (1 - np.abs(second) ** 2), np.vecdot(k, k)
    (fine, gain), (coarse, _) = (
        best_shift(k, np.where(k[:, 1], 1, 0.5) * band, rho)
        for band in (squares < SHORTEST**2, np.exp(-squares * BLUR**2))
    )
    apart = np.linalg.norm(fine - coarse, axis=1) / np.linalg.norm(fine + 1e-9, axis=1)
    known = (gain > DRIFTING) & (apart < AGREEMENT) & (np.abs(fine).max(axis=1) < FASTEST)
    return np.where(known[:, None], fine, np.nan)


def best_shift(k: np.ndarray, areas: np.ndarray, rho: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the shift that best lines waves up with the frame before, by Whittle's likelihood.

    Returns it, (B, 2), and the (B,) nats a value that it gains on no shift.

    `rho` is (B, W), the correlation with that frame of waves with the (W, 2) wave numbers `k`.
    They lie on a grid, and stand for these `areas` of the plane.
    """
    pulls = areas / areas.sum() * rho * np.abs(rho) / (1 - np.minimum(np.abs(rho), MOST_ALIKE) ** 2)
    steps = np.arange(-FARTHEST, FARTHEST + 0.5, 0.5)
    (rows, row), (cols, col) = (np.unique(axis, return_inverse=True) for axis in k.T)
    on_grid = np.zeros((len(rho), len(rows), len(cols)), complex)
    on_grid[:, row, col] = pulls
    down, right = (np.exp(1j * np.outer(steps, axis)) for axis in (rows, cols))
    coarse = (down @ on_grid @ right.T).real.reshape(len(rho), -1)
    shift = steps[np.transpose(np.divmod(coarse.argmax(axis=1), len(steps)))]

    def lined_up() -> np.ndarray:
        down, right = np.exp(1j * shift[:, :1] * rows), np.exp(1j * shift[:, 1:] * cols)
        return pulls * down[:, row] * right[:, col]

    squares = outer(k, k).reshape(len(k), -1)
    for _ in range(NEWTON_STEPS):
        turned = lined_up()
        curvature = (np.maximum(turned.real, 0) @ squares).reshape(-1, 2, 2)
        shift = shift - np.clip(np.matvec(np.linalg.pinv(curvature), turned.imag @ k), -0.5, 0.5)
    return shift, (lined_up() - pulls).real.sum(axis=1)


def _modes(
    a: np.ndarray, mean: np.ndarray, second: np.ndarray, gram: np.ndarray
) -> list[np.ndarray]:
    """Find the poles λ and the weights w of the states' autocovariance γ.

    Where the states' second moment is the identity, A may stretch nothing, which makes γ a true
    autocovariance even if A would explode. Their mean is part of the pixels' means.
    """
    root = np.linalg.cholesky(floored(second, 1e-9 * np.einsum("baa->b", second) + 1e-300))
    left, stretches, right = np.linalg.svd(np.linalg.solve(root, a @ root))
    nudge = 1e-9 * np.random.default_rng(0).standard_normal(a.shape[1:])  # or A may lack modes
    poles, vectors = np.linalg.eig(left * np.minimum(stretches, 1)[:, None] @ right + nudge)
    spread = np.linalg.solve(root, second - outer(mean, mean))
    weights = np.einsum("baa->ba", np.linalg.solve(vectors, spread @ gram @ root @ vectors))
    return [poles.astype(complex), weights.astype(complex)]


class Spectrum:
    """`states` are A, the states' mean and second moment, and G, in a clip of `frames`."""

    def __init__(
        self,
        states: tuple[np.ndarray, ...],
        noise_var: np.ndarray,
        waves: PlaneWaves | None,
        frames: int,
        lines: Lines | None = None,
    ) -> None:
        self.lines = lines or Lines(*np.empty((2, len(noise_var), 0)))
        self.poles, self.weights = _modes(*states)
        self.noise_var, self.waves, self.frames = noise_var[:, None], waves, frames

    def gain(self, frequencies: np.ndarray) -> np.ndarray:
        return np.ones(frequencies.shape) if self.waves is None else self.waves.gain(frequencies)

    def spectrum(
        self, frequencies: np.ndarray, gain: np.ndarray | None = None, sharpness: float = 1.0
    ) -> np.ndarray:
        """The power density at `frequencies` in cycles a frame, (B, F).

        At a `sharpness` of 1, no line is narrower than the clip's own Fourier transform would show
        it, so a line's height tells its power.
        """
        most = np.exp(-np.pi / (self.frames * sharpness))
        poles = (self.poles / np.maximum(np.abs(self.poles) / most, 1))[..., None]

        def modes(poles: np.ndarray, weights: np.ndarray) -> np.ndarray:
            cosine = poles * np.cos(2 * np.pi * frequencies[:, None])
            return np.vecmat(weights.conj(), (1 - poles**2) / (1 + poles**2 - 2 * cosine)).real

        steady = most * np.exp(2j * np.pi * self.lines.frequency[..., None])
        free = np.maximum(modes(poles, self.weights), 0) + self.noise_var
        free *= self.gain(frequencies) if gain is None else gain
        return free + modes(steady, self.lines.amplitude**2 / 2)

    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The (B, mode) poles and their shares of the variance, strongest first, and then NaN.

        A conjugate pair is one mode, and a line is a pole on the unit circle.
        """
        turning = np.round(self.poles.imag, 7)
        poles = np.where(turning, self.poles, self.poles.real)
        gain = self.gain(np.abs(np.angle(poles)) / (2 * np.pi))
        free = np.maximum(self.weights.real, 0) * (1 + np.sign(turning)) * gain
        poles = np.c_[poles, np.exp(2j * np.pi * self.lines.frequency)]
        power = np.c_[free, self.lines.amplitude**2 / 2]
        unused = np.c_[turning < 0, self.lines.amplitude == 0]
        poles[unused] = power[unused] = np.nan
        order = np.argsort(-power, axis=1)
        return np.take_along_axis(poles, order, 1), np.take_along_axis(power, order, 1)

    def peak(self, grid: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """(B,): the frequency of the highest peak that stands out, or 0 if there is none.

        If that is a multiple of a lower peak of like height, as under a strobe, it is the lower.
        A line has passed a test of its own. A peak of the states must stand out further if it is
        not the highest point. One that the local terms' `gain` makes alone must stand out further
        still and be the highest point, because two lags give a hump to spectra that have none. It
        yields to any line, or peak of the states.
        """
        power = self.spectrum(np.broadcast_to(grid, gain.shape), gain)
        height, own = (x / np.minimum.accumulate(x, axis=1) for x in (power, power / gain))
        around = np.pad(power, ((0, 0), (1, 1)), mode="reflect")
        stands_out = (power >= around[:, :-2]) & (power >= around[:, 2:])
        apart = np.abs(self.lines.frequency[..., None] - grid) * self.frames
        lined = np.any((apart < 1) & (self.lines.amplitude[..., None] > 0), axis=1)
        top = power == power.max(axis=1, keepdims=True)
        rhythmic = np.minimum(own, height) > PROMINENCE ** np.where(top, 1, 1.5)
        stands_out &= grid * self.frames >= FEWEST_CYCLES + ~lined  # any slow drift swings twice
        rhythmic = stands_out & (rhythmic | lined)
        stands_out &= top & (height > PROMINENCE**3)
        stands_out = np.where(rhythmic.any(axis=1, keepdims=True), rhythmic, stands_out)
        highest = np.argmax(power * stands_out, axis=1)[:, None]
        times = np.rint(highest / np.maximum(np.arange(len(grid)), 1))
        divides = np.abs(highest - times * np.arange(len(grid))) <= (times + 1) / 2
        strong = power > FUNDAMENTAL * np.take_along_axis(power, highest, axis=1)
        lowest = np.argmax(stands_out & divides & strong & (times > 0), axis=1)
        best, width = grid[lowest], 1.5 * grid[1]
        for zoom in range(ZOOMS):
            near = np.clip(best[:, None] + np.linspace(-width, width, 11), 0, 0.5)
            best = near[np.arange(len(near)), self.spectrum(near, None, 3.0**zoom).argmax(axis=1)]
            width /= 3
        return best * stands_out.any(axis=1)

    def correlation_time(self, gain: np.ndarray, peak: np.ndarray) -> np.ndarray:
        """The lag at which the envelope falls to 1/e, or `frames` if it lasts that long, (B,).

        `gain` is on an even grid from 0 to 1/2. Beside states, white noise doesn't count.
        """
        lags, poles, weights = np.arange(self.frames + 1), self.poles, self.weights
        noise = self.noise_var * (gain - gain.min(axis=1, keepdims=True) * bool(poles.size))
        halves = np.pad(noise, ((0, 0), (0, noise.shape[1] - 2)))
        halves[:, 1 : noise.shape[1] - 1] *= 2
        analytic = np.fft.ifft(halves)[:, lags]
        total = analytic.real + 1j * analytic.imag * (peak > 0)[:, None]
        sides = 1 + np.sign(np.round(poles.imag, 7))  # one of each conjugate pair, twice
        weights = weights * sides * self.gain(np.abs(np.angle(poles)) / (2 * np.pi))
        total += np.vecmat(weights.conj(), poles[..., None] ** lags)
        turns = np.exp(2j * np.pi * self.lines.frequency[..., None] * lags)
        total += np.vecmat(self.lines.amplitude**2 / 2, turns)
        logs = np.log(np.abs(total) + 1e-300)
        logs -= logs[:, :1]
        after = np.maximum(np.argmax(logs < -1, axis=1), 1)
        high, low = (logs[np.arange(len(logs)), at] for at in (after - 1, after))
        crossing = after - 1 + (high + 1) / np.maximum(high - low, 1e-12)
        return np.where((logs < -1).any(axis=1), crossing, self.frames)
