"""What the local terms do to plane waves, and the M-step that keeps the long ones right.

Within a layer the terms are the same at every pixel, so each plane wave follows an autoregression
of its own, Σₗ a[l] u[t - l] = noise. Least squares fits the next value, which the finest waves
dominate. It leaves the long ones almost free, and those then die at once or explode. So the M-step
adds a penalty on the distance between each wave's variance and motion and the clip's, which is
infinite where a wave grows.
"""

import numpy as np
from scipy import fft, linalg, ndimage

from ldt_ppl.video.grid import OPENING, STENCIL

GRID = 64  # the penalty looks at GRID × GRID waves
FINE = 256  # and stability is checked on FINE × FINE
LONGEST = 0.1  # radians a pixel: longer waves get no more weight
WEIGHT = 0.5  # of the penalty, beside the mean squared error in units of the noise
LARGE = 1024  # pixels: in a smaller layer the penalty has less weight
TAPER = 8  # pixels at the frame's edge
PAIRS = 12, 64  # of frames, from which the clip's waves are measured: the fewest and the most
VALUES = 300_000  # that they should hold
STEPS = 8  # of Gauss-Newton, at most
SETTLED = 3e-4  # a step that gains less ends them

_K = 2 * np.pi * np.stack(np.meshgrid(fft.fftfreq(GRID), fft.rfftfreq(GRID), indexing="ij"), -1)
WAVE_NUMBERS = _K.reshape(-1, 2)  # radians for each row and column, in half of the plane
AREAS = np.where(WAVE_NUMBERS[:, 1] % np.pi == 0, 0.5, 1) / (GRID**2 / 2)
_SHARES = AREAS / (np.vecdot(WAVE_NUMBERS, WAVE_NUMBERS) + LONGEST**2)
_SHARES /= _SHARES.sum()  # every octave counts alike
_PHASES = np.exp(1j * STENCIL[:, 1:] @ WAVE_NUMBERS.T)


def polynomials(terms: np.ndarray, size: int) -> np.ndarray:
    """a, as (lag, wave)."""
    taps, (lag, down, right) = np.zeros((OPENING + 1, size, size)), STENCIL[: len(terms)].T
    taps[lag, -down, -right] = -terms
    taps[0, 0, 0] = 1
    return fft.rfft2(taps).reshape(OPENING + 1, -1)


def moments(a: np.ndarray) -> np.ndarray:
    """Each wave's stationary variance and its correlation with the frame before, (3, wave).

    The variance is under unit noise, and infinite if the wave grows. The correlation is given as
    its real and its imaginary part.
    """
    with np.errstate(all="ignore"):
        first, second = a[1:] / a[0]
        left = 1 - np.abs(second) ** 2
        rho = (second * first.conj() - first) / left
        new = 1 - np.abs(rho) ** 2
        variance = np.where((new > 0) & (left > 0), 1 / (np.abs(a[0]) ** 2 * new * left), np.inf)
    return np.array([variance, rho.real, rho.imag])


def is_stable(terms: np.ndarray) -> bool:
    """Whether the recursion grows neither in time nor across a frame.

    It grows across a frame where a[0] winds around 0 along an axis.
    """
    if np.abs(terms).sum() < 1:
        return True
    a = polynomials(terms, FINE)
    if not np.isfinite(moments(a)[0]).all():
        return False
    now = a[0].reshape(FINE, -1)
    turns = (np.angle(x[1:] / x[:-1]).sum() for x in (np.r_[now[:, 0], now[0, 0]], now[0]))
    return all(abs(turn) < 1 for turn in turns)


def stabilized(terms: np.ndarray, gain: float) -> np.ndarray:
    """Return stable terms as they are, and damp others.

    The farther ones are damped more, until the terms are stable and their variance is at most
    `gain` times the noise's.
    """
    if is_stable(terms):
        return terms
    lag, *pixels = np.abs(STENCIL[: len(terms)].T)
    for kept in 1 - 0.002 * 1.4 ** np.arange(18):
        damped = terms * kept ** (lag + sum(pixels) / 2)
        if AREAS @ moments(polynomials(damped, GRID))[0] <= gain and is_stable(damped):
            return damped
    return 0 * terms


def window(shape: tuple[int, ...]) -> np.ndarray:
    """(row, col) weights that fall to 0 at the frame's edge."""
    ramps = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / TAPER for n in shape)
    return np.outer(*(np.sin(np.pi / 2 * np.minimum(ramp, 1)) ** 2 for ramp in ramps))


def measured(
    u: np.ndarray, later: np.ndarray, weights: np.ndarray, away: np.ndarray, floor: float
) -> np.ndarray:
    """(3, wave): the clip's own variances and correlations, from its smoothed periodogram.

    `u` is (row, col, time) and is seen through (row, col) `weights`. `later` are the frames that
    have one before them, and the (time, n) directions `away` belong to the states.
    """
    (box,) = ndimage.find_objects((weights > 0).astype(np.int8))
    pairs = int(np.clip(VALUES / weights.sum(), *PAIRS))
    u, weights, later = u[box], weights[box], later[:: len(later) // (pairs + 1) + 1]
    used, at = np.unique([later, later - 1], return_inverse=True)
    inside = weights > 0
    left = u[inside]
    left = (left[:, used] - left @ away @ away[used].T) * weights[inside, None]
    size = [max(fft.next_fast_len(n + GRID // 2, real=True), GRID) for n in weights.shape]
    unit, frames = np.abs(left).max() + floor**0.5, np.zeros((len(used), *size), np.float32)
    frames[:, *np.nonzero(inside)] = left.T / unit
    now, before = fft.rfft2(frames)[at.reshape(2, -1)]
    lags = fft.ifftshift(np.arange(-GRID // 2, GRID // 2))
    x = np.abs(lags) / (GRID // 2)
    bohman = (1 - x) * np.cos(np.pi * x) + np.sin(np.pi * x) / np.pi  # keeps the power positive

    def smoothed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        cov = fft.irfft2(np.mean(a * b.conj(), axis=0).astype(complex), size)[np.ix_(lags, lags)]
        return fft.rfft2(cov * np.outer(bohman, bohman)).ravel() * unit**2 / np.sum(weights**2)

    power = np.abs(smoothed(now, now) + smoothed(before, before)) / 2
    power += floor + 1e-7 * power.max()
    rho = smoothed(now, before) / power
    # The pixels' means took a part of each slow wave. An autoregression of order one would lose
    # half of this; real textures have longer memories.
    lost = 2 * np.minimum((1 - np.abs(rho) ** 2) / np.abs(1 - rho) ** 2 / u.shape[-1], 1)
    rho = (rho + lost) / (1 + lost)
    return np.array([power * (1 + lost), rho.real, rho.imag])


def best_terms(gram: np.ndarray, target: np.ndarray, area: float, terms: np.ndarray) -> np.ndarray:
    """Minimise this cost in θ, by Gauss-Newton steps from `terms`.

        (1, -θ)ᵀ gram (1, -θ) + Σₖ wₖ [V/V̂ + V̂/V - 2 + 2|ρ - ρ̂|² / (1 - Re ρ̂)].

    `gram` is the mean square of (value, regressors), and `target` holds V̂ and ρ̂, all in units of
    the noise. The layer has `area` pixels.
    """
    weights = WEIGHT * min(area / LARGE, 1) * _SHARES
    pull = 2 * weights / (1 - target[1])
    lags, phases = STENCIL[: len(terms), 0], _PHASES[: len(terms), None]

    def cost(terms: np.ndarray) -> float:
        now, v = moments(polynomials(terms, GRID)), np.r_[1, -terms]
        if not np.isfinite(now[0]).all():
            return np.inf
        ratio, motion = now[0] / target[0], np.sum((now[1:] - target[1:]) ** 2, axis=0)
        return v @ gram @ v + weights @ (ratio + 1 / ratio - 2) + pull @ motion

    terms, nudges = stabilized(terms, AREAS @ target[0]), 1e-9 * np.eye(OPENING + 1)[..., None]
    lowest, slopes = cost(terms), np.empty((len(terms), 3, len(AREAS)))
    for _ in range(STEPS):
        now = moments(a := polynomials(terms, GRID))
        logs = np.log(now[0] / target[0])
        root = np.sqrt([weights * np.cosh(logs) / now[0] ** 2, pull, pull])
        misfit = root * [now[0] * np.tanh(logs), *(now - target)[1:]]
        for lag, nudge in enumerate(nudges):
            re, im = (root * (now - moments(a + z * nudge)) / 1e-9 for z in (1, 1j))
            for k in np.flatnonzero(lags == lag):
                slopes[k] = phases[k].real * re + phases[k].imag * im
        flat, before = slopes.reshape(len(terms), -1), lowest
        downhill = gram[1:, 0] - gram[1:, 1:] @ terms - flat @ misfit.ravel()
        step = linalg.lstsq(gram[1:, 1:] + flat @ flat.T, downhill, lapack_driver="gelsy")[0]
        for new in (terms + step / 2**n for n in range(12)):
            if (after := cost(new)) < before and is_stable(new):
                terms, lowest = new, after
                break
        if before - lowest < SETTLED:
            break
    return terms
