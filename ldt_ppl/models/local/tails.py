"""The local model's noise: Student's t with ν degrees of freedom, scaled to a variance of 1.

It is a Gaussian of precision τ, with τ ~ Gamma(ν/2, rate (ν - 2)/2) for each value. Given those
weights every other conditional is the Gaussian model's. An infinite ν is the Gaussian.

Labels can't be drawn given the weights, which would tie a pixel to its layer's ν by hundreds of
nats. Without them a pixel's scale s and loadings c don't integrate out. So each layer gets a copy
of (s, c), drawn from an approximation q of their posterior there, and the pixel's own layer keeps
the present values. With p(y, s, c) / q(s, c) as the table, the draw of a label and its copy is
exact whatever q is (Carlin and Chib, 1995). The closer q is, the more freely the labels move.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ldt_ppl.runtime.compiling import kernel

DOFS = (3.0, 200.0)  # the range of the estimate: below 3, a few values would make the variance
ROUNDS = 5  # of Newton's method for the mode of (s, c)
WIDE = 12.0  # degrees of freedom of q(log s), whose tails must be no lighter than the posterior's


def log_density(errors: np.ndarray, variance: np.ndarray | float, dof: np.ndarray) -> np.ndarray:
    spread = variance * ((dof := np.minimum(dof, 1e12)) - 2)
    peak = -special.betaln(0.5, dof / 2) - np.log(spread) / 2
    return peak - (dof + 1) / 2 * np.log1p(errors**2 / spread)


@kernel(fastmath=True)
def log_sums(errors: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Σₜ log(1 + factor · error²) for each row, with one logarithm for every 16 values."""
    sums = np.zeros(len(errors))
    for i in range(len(errors)):
        for start in range(0, errors.shape[1], 16):
            product = 1.0
            for error in errors[i, start : start + 16]:
                product *= 1.0 + min(factors[i] * error * error, 1e18)
            sums[i] += np.log(product)
    return sums


def draw(dof: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if np.isinf(dof).all():
        return rng.standard_normal(shape)
    return rng.standard_t(dof, shape) * np.sqrt(1 - 2 / dof)


@kernel(error_model="numpy")
def draw_weights(errors: np.ndarray, dof: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """τ given (M, T) errors in units of their sd: Gamma((ν + 1)/2, rate (ν - 2 + error²)/2).

    This is Marsaglia and Tsang's method, with each row's constants computed once.
    """
    tau = np.empty(errors.shape)
    for i in range(len(tau)):
        d = (dof[i] + 1) / 2 - 1 / 3
        c = 1 / np.sqrt(9 * d)
        for t in range(tau.shape[1]):
            while True:
                x, u = rng.standard_normal(), rng.random()
                v = (1 + c * x) ** 3
                if u < 1 - 0.0331 * x**4 or (
                    v > 0 and np.log(u) < x * x / 2 + d * (1 - v + np.log(v))
                ):
                    break
            tau[i, t] = 2 * d * v / (dof[i] - 2 + errors[i, t] ** 2)
    return tau


class Approximation(NamedTuple):
    """q: a t distribution of log s and, given s, normal loadings along the `axes`."""

    log_scale: np.ndarray  # (pixel,)
    log_scale_sd: np.ndarray
    mean: np.ndarray  # (pixel, channel, n)
    sd: np.ndarray  # in units of √s
    axes: np.ndarray

    def draw(self, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        """Scales and loadings; without `rng`, the mode."""
        t = rng.standard_t(WIDE, len(self.mean)) if rng else 0.0
        scales = np.exp(self.log_scale + self.log_scale_sd * t)
        noise = rng.standard_normal(self.sd.shape) if rng else 0.0
        c = self.mean + np.sqrt(scales)[:, None, None] * self.sd * noise
        return scales, np.tensordot(c, self.axes.T, 1)

    def log_density(self, scales: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Of log s and c. Like `Layer.log_joint`, it leaves out the factor (2πs)^-½ of each c."""
        t = (np.log(scales) - self.log_scale) / self.log_scale_sd
        of_scale = log_density(t, WIDE / (WIDE - 2), np.array(WIDE)) - np.log(self.log_scale_sd)
        z = ((np.tensordot(loadings, self.axes, 1) - self.mean) / self.sd).reshape(len(t), -1)
        return of_scale - np.vecdot(z, z) / (2 * scales) - np.log(self.sd).sum(axis=(1, 2))


class Layer:
    """What one layer says of its pixels' scales and loadings.

    The `design` is (time, n), and `prior_dof` is that of the scales. The last `flat` regressors
    are so large that the prior of their loadings is flat, and says nothing of s. The methods take
    `errors` (pixel, channel, time), which are 0 where a series is not `alive`, (pixel, channel).
    """

    def __init__(
        self, design: np.ndarray, r: float, dof: np.ndarray, prior_dof: float, flat: int
    ) -> None:
        self.flat = flat
        self.design, self.r, self.dof, self.prior_dof = design, r, dof, prior_dof
        powers, self.axes = np.linalg.eigh(design.T @ design / r)
        self.powers = np.maximum(powers, 0)

    def log_joint(
        self, errors: np.ndarray, alive: np.ndarray, scales: np.ndarray, loadings: np.ndarray
    ) -> np.ndarray:
        """Compute log p(errors, log s, c) for each pixel."""
        (pixels, channels, frames), nu, half = errors.shape, self.dof, self.prior_dof / 2
        left, variance, c = (
            errors.reshape(-1, frames),
            scales * self.r,
            loadings.reshape(pixels, -1),
        )
        if loadings.size:
            left = left - (loadings * alive[..., None]).reshape(len(left), -1) @ self.design.T
        logs = log_sums(left, 1 / ((nu - 2) * variance.repeat(channels))).reshape(-1, channels)
        joint = alive.sum(axis=1) * frames * log_density(0 * scales, variance, nu)
        joint -= (nu + 1) / 2 * logs.sum(axis=1) + (half + np.vecdot(c, c) / 2) / scales
        joint += alive.sum(axis=1) * self.flat / 2 * np.log(scales)
        return joint + half * np.log(half / scales) - special.gammaln(half)

    def entropy(self, alive: np.ndarray) -> np.ndarray:
        """Of the posterior of log s and c, from Fisher's information.

        Added to `log_joint` at a draw, it estimates the pixel's log-likelihood.
        """
        nu, series = self.dof, alive.sum(axis=1)
        of_scale = (series * len(self.design) * nu / (nu + 3) + self.prior_dof) / 2
        of_loadings = np.log1p(self.powers * nu * (nu + 1) / ((nu + 3) * (nu - 2))).sum()
        logs = np.log(2 * np.pi * np.e / of_scale) + alive.shape[1] * len(self.powers)
        return (logs - series * of_loadings) / 2

    def approximate(self, errors: np.ndarray, alive: np.ndarray) -> Approximation:
        """Find the mode and the curvature. Rounding only changes q, so float32 will do."""
        (pixels, channels, frames), nu, f32 = errors.shape, float(self.dof), np.float32
        x, powers = (self.design @ self.axes / self.r**0.5).astype(f32), self.powers.astype(f32)
        left, ones = (errors.reshape(-1, frames) / self.r**0.5).astype(f32), np.ones(frames, f32)
        c, count, prior = (
            left @ x / (powers + 1),
            alive.sum(axis=1) * (frames - self.flat),
            self.prior_dof,
        )
        if x.size:
            left -= c @ x.T

        def total(rows: np.ndarray) -> np.ndarray:
            return rows.reshape(pixels, channels).sum(axis=1, dtype=float)

        kept, gain = np.abs(left), (nu + 1) / (nu - 2)
        s = (1.5 * total(kept @ ones) ** 2 / np.maximum(count, 1) + prior) / (count + prior)
        for _ in range(ROUNDS if x.size else ROUNDS // 2 + 1):
            spread = ((nu - 2) * s).astype(f32).repeat(channels)[:, None]
            np.square(left, out=kept)
            kept += spread
            np.divide(spread, kept, out=kept)  # E[τ] over `gain`
            first, second = kept @ ones, np.vecdot(kept, kept)
            pull = (prior + total(np.vecdot(c, c))) / (2 * s)
            slope = (nu + 1) / 2 * total(frames - first) - (count + prior) / 2 + pull
            curvature = (nu + 1) / 2 * np.maximum(total(first - second), 0) + pull
            s = s * np.exp(np.clip(slope / curvature, -2, 2))
            if x.size:
                kept *= left
                step = (gain * (kept @ x) - c) / (gain / frames * first[:, None] * powers + 1)
                c += step
                left -= step @ x.T
        information = gain * np.maximum(2 * second - first, first / 4) / frames * alive.ravel()
        sd, shape = (information[:, None] * self.powers + 1) ** -0.5, (pixels, channels, x.shape[1])
        return Approximation(
            np.log(s), curvature**-0.5, c.reshape(shape), sd.reshape(shape), self.axes
        )


def likeliest_dof(errors: np.ndarray) -> float:
    """For errors in units of their sd. With none, it is the largest."""
    if not errors.size:
        return DOFS[1]
    found = optimize.minimize_scalar(
        lambda x: -log_density(errors, 1.0, 1 / x).sum(),
        bounds=(1 / DOFS[1], 1 / DOFS[0]),
        options={"xatol": 1e-3},
    )
    return 1 / found.x
