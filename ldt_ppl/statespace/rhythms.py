"""Rhythms: finding them in a layer's series, and the sinusoids that stand for the steady ones.

Principal components are a poor start for a rhythm. A region that pulses in step has one component,
and a transition matrix needs two, a quarter of a cycle apart, to turn. No pixel loads on the
second, so EM never finds it. Rhythms are therefore looked for in the series' mean periodogram,
which, unlike the components of a smooth texture, shows no oscillation where there is none.

A rhythm whose phase wanders becomes a pair of states. One that keeps its phase becomes a spectral
line: a pair of states without noise, cos ωt and sin ωt. Free states could not hold it, because
thousands of pixels would bend their path to explain the texture instead.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import fft, ndimage, optimize, special

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.statespace import chain
from ldt_ppl.statespace.dynamics import Dynamics, Paths, restarts

LOADS = np.array([1.0, 0.0, 1.0])  # on a rotation's two components, and on an autoregression
MOST = 6  # rhythms in one layer
STEADY = -12.0  # the log of a damping that no clip can tell from none
WANDERING = 10.0  # nats by which a damped oscillator must beat a steady one, in step
NARROW = 0.5  # steps of the Fourier transform: the clip shows a narrower peak as a line
FEWEST_CYCLES = 2  # in the clip
PROMINENCE = 2.0  # a line's band has at least this many times the power of the bands beside it
FALSE_ALARMS = 1e-3  # the chance of a line in a layer that has none
OTHER_LINE = 8.0  # times their median: a frequency beside the band that is left out
BURST = 2.0  # times the upper quartile of the frames' energy
STEEP = 10.0  # a slow scene's power falls by this factor across a band, and makes false lines
FLANK = 6  # frequencies on each side of a band, at least
WIDEST = 0.4  # a band's width, as a share of its frequency


class Band(NamedTuple):
    frequency: float  # cycles a frame
    width: int  # in steps of the Fourier transform


class Rhythm(NamedTuple):
    frequency: float  # cycles a frame
    steady: bool
    paths: np.ndarray  # (time, 2), a quarter of a cycle apart and of about unit variance


class Lines(NamedTuple):
    """Each layer's spectral lines. A layer with fewer than the others has amplitudes of 0."""

    frequency: np.ndarray  # (K, L), cycles a frame
    amplitude: np.ndarray  # (K, L): the root mean square of the pixels' amplitudes

    @classmethod
    def of(cls, layers: Sequence[Sequence[tuple[float, float]]]) -> Self:
        """From each layer's (frequency, amplitude) pairs."""
        both = np.zeros((len(layers), max(map(len, layers)), 2))
        for own, pairs in zip(both, layers, strict=True):
            own[: len(pairs)] = np.reshape(pairs, (-1, 2))
        return cls(both[..., 0].copy(), both[..., 1].copy())

    def waves(self, frames: int, ahead: int = 0) -> np.ndarray:
        """The lines' cosines and then their sines, (K, time, 2L).

        They are those of a clip of `frames`, or of the frames `ahead` of it. Their phase is 0 in
        the clip's middle and their mean over it is 0, which keeps frequency, phase and the pixels'
        means apart.
        """
        time = np.arange(frames + ahead) - (frames - 1) / 2
        turns = np.exp(2j * np.pi * self.frequency[:, None] * time[:, None])
        turns = (turns - turns[:, :frames].mean(axis=1, keepdims=True)) * self.amplitude[:, None]
        return np.concatenate([turns.real, turns.imag], axis=2)[:, frames * bool(ahead) :] / 2**0.5

    def after(self, paths: Paths) -> Paths:
        """The states and then the waves: all that a layer's pixels load on."""
        if not self.frequency.size:
            return paths
        more = [(0, 0)] * 2 + [(0, 2 * self.frequency.shape[1])] * 2
        mean = np.concatenate([paths.mean, self.waves(paths.mean.shape[1])], axis=2)
        return Paths(mean, None if paths.cov is None else np.pad(paths.cov, more))


def draw_frequencies(
    lines: Lines,
    x: np.ndarray,
    first: int,
    evidence: chain.Evidence,
    prior: tuple,
    rng: np.random.Generator,
) -> Lines:
    """Metropolis steps on each line's frequency, under a normal `prior` (mean, sd).

    `x` is (K, T, m): all that the pixels load on, with the waves from `first` on, and `evidence`
    is what the pixels say of it. The steps' sizes follow from the curvature of that evidence.
    """
    (k, count), frames, (mean, sd) = lines.frequency.shape, x.shape[1], prior
    own, x = slice(first, first + 2 * count), x.copy()

    def density(frequency: np.ndarray) -> np.ndarray:
        x[..., own] = Lines(frequency, lines.amplitude).waves(frames)
        fit = np.vecdot(evidence.shift - np.matvec(evidence.precision, x) / 2, x).sum(axis=1)
        return fit - np.sum(((frequency - mean) / sd) ** 2, axis=1) / 2

    pulls = np.einsum("ktaa->ka", evidence.precision)[:, own].reshape(k, 2, count).sum(axis=1)
    step = 2.4 / np.sqrt(pulls * (np.pi * frames * lines.amplitude) ** 2 / 12 + sd**-2.0)
    frequency, height = lines.frequency, density(lines.frequency)
    for line in list(range(count)) * 5:
        trial = frequency + step * rng.standard_normal((k, 1)) * (np.arange(count) == line)
        accepted = -rng.standard_exponential(k) < (new := density(trial)) - height
        height = np.where(accepted, new, height)
        frequency = np.where(accepted[:, None], trial, frequency)
    return Lines(frequency, lines.amplitude)


def _whitened(y: np.ndarray, rest: np.ndarray, linked: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Remove from the series what the (time, n) paths and the frame before predict.

    Slow drifts would otherwise leak into every frequency. One coefficient on the frame before
    serves all series: that of the `rest` which the paths leave. Only `linked` values have a frame
    before. Loud frames are turned down, because two or three bursts would make a comb of the
    spectrum.
    """
    now, before = rest[:, 1:] * linked, rest[:, :-1] * linked
    memory = max(np.vdot(now, before) / (np.vdot(before, before) + 1e-300), 0.0)
    errors = (y[:, 1:] - memory * y[:, :-1]) * linked
    errors = without(errors, linked, paths[1:] - memory * paths[:-1])[0]
    energy = np.vecdot(errors.T, errors.T) + 1e-300
    return errors * np.sqrt(np.minimum(BURST * np.quantile(energy, 0.75) / energy, 1))


def strongest_band(errors: np.ndarray) -> Band | None:
    """The band of (series, time) values that stands furthest above those beside it, by an F test.

    Neighbouring pixels are alike, so the series count as fewer independent ones: as many as would
    make the patterns at different frequencies as similar as they are beside the band.
    """
    frames = errors.shape[1]
    waves = fft.rfft(errors, 2 * frames).T  # at half steps, so that no line falls between two
    power = np.vecdot(waves, waves).real
    overlap = np.abs(np.vecdot(waves[:-2], waves[2:])) ** 2
    chance = power[:-2] * power[2:]
    best, most, least = None, 0.0, FALSE_ALARMS / (frames / 2)
    for width in (2**n for n in range(int(np.log2(max(WIDEST * frames / 2, 1))) + 1)):
        flank = max(FLANK, 2 * width)
        lowest = 2 * FEWEST_CYCLES if width == 1 else int(2 * width / WIDEST)
        centres = np.arange(lowest, frames + 2 - width)[:, None]
        inside = power[centres + 2 * np.arange(width) - width + 1].mean(axis=1)
        steps = width + 1 + 2 * np.arange(flank)
        sides = np.stack([centres - steps, centres + steps])
        usable = (sides >= 2) & (sides <= frames - 2)
        sides = np.clip(sides, 0, frames - 2)
        other = power[sides] > OTHER_LINE * np.median(power[sides], axis=2, keepdims=True)
        usable &= ~(other & usable.all(axis=2, keepdims=True))
        counts = usable.sum(axis=2)
        levels = (power[sides] * usable).sum(axis=2) / np.maximum(counts, 1)
        ratio = inside / (
            (levels * counts).sum(axis=0) / np.maximum(counts.sum(axis=0), 1) + 1e-300
        )
        alike = [(x[sides] * usable).sum(axis=(0, 2)) + 1e-300 for x in (overlap, chance)]
        dof = 2 * np.clip(alike[1] / alike[0], 1, len(errors))
        p = special.fdtrc(dof * width, dof * np.maximum(counts.sum(axis=0), 1), ratio)
        steep = (levels[0] > STEEP * levels[1]) & (counts[1] > 0)
        found = (p < least) & (inside > PROMINENCE ** (1 + 2 * steep) * levels.max(axis=0))
        found &= counts[0] > 0
        found &= (counts[1] > 0) | (width == 1)
        if found.any():
            above = found * (inside - levels.max(axis=0))
            tops = above == ndimage.maximum_filter1d(above, 2 * width + 1)
            at = np.argmax(tops & (above > above.max() / 2))  # of like harmonics, the lowest
            excess = width * (inside[at] - levels[:, at].max())
            if excess > 1.25 * most:  # a wider band must hold clearly more
                most, best = excess, Band(centres[at, 0] / (2 * frames), width)
    return best


def _pattern(errors: np.ndarray, band: Band) -> tuple[np.ndarray, bool]:
    """Find the (series,) weights whose sum of the series has the most power in the band.

    Also returns whether the series move in step there: a travelling wave has a second pattern of
    like strength.
    """
    frames = errors.shape[1]
    frequencies = band.frequency + (np.arange(band.width) - (band.width - 1) / 2) / frames
    waves = errors @ np.exp(2j * np.pi * np.outer(np.arange(frames), frequencies))
    patterns, sizes, _ = np.linalg.svd(np.c_[waves.real, waves.imag], full_matrices=False)
    return patterns[:, 0], not (sizes[1:] > sizes[0] / 2).any()


@kernel()
def _misfit(
    signal: np.ndarray,
    present: np.ndarray,
    begins: np.ndarray,
    a: np.ndarray,
    q: np.ndarray,
    first: np.ndarray,
    white: float,
) -> float:
    """Minus the log-likelihood of a signal that is LOADS·x plus white noise, by Kalman's filter."""
    total, mean, cov, half, gain = 0.0, np.zeros(3), np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3)
    for t in range(len(signal)):
        for i in range(3):
            gain[i] = a[i, 0] * mean[0] + a[i, 1] * mean[1] + a[i, 2] * mean[2]
            for j in range(3):
                half[i, j] = a[i, 0] * cov[0, j] + a[i, 1] * cov[1, j] + a[i, 2] * cov[2, j]
        for i in range(3):
            mean[i] = 0.0 if begins[t] else gain[i]
            for j in range(3):
                ahead = half[i, 0] * a[j, 0] + half[i, 1] * a[j, 1] + half[i, 2] * a[j, 2]
                cov[i, j] = first[i, j] if begins[t] else ahead + q[i, j]
            gain[i] = cov[i, 0] + cov[i, 2]
        if present[t]:
            error, variance = signal[t] - mean[0] - mean[2], gain[0] + gain[2] + white
            total += error**2 / variance + np.log(variance)
            for i in range(3):
                mean[i] += gain[i] * error / variance
                for j in range(3):
                    cov[i, j] -= gain[i] * gain[j] / variance
    return total / 2


def fit_oscillator(
    signal: np.ndarray, present: np.ndarray, edges: np.ndarray, band: Band, in_step: bool
) -> Rhythm:
    """Fit a damped rotation to a `signal`, by maximum likelihood.

    The signal is its first component, plus a first-order autoregression and white noise. The paths
    returned are their posterior mean.
    """
    frames, begins = len(signal), restarts(edges, len(signal))
    signal = signal / signal[present].std()

    def model(p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """A, Q, the stationary covariance and the white noise's variance."""
        pole = np.exp(2j * np.pi * (band.frequency + p[0] * band.width / frames) - np.exp(p[1]))
        memory, (power, slow, white) = np.tanh(p[2]), np.exp(p[3:])
        a = np.array([[pole.real, -pole.imag, 0], [pole.imag, pole.real, 0], [0, 0, memory]])
        cov = np.diag([power, power, slow])
        return a, cov - a @ cov @ a.T, cov, white

    def likeliest(start: list[float], damping: tuple[float, float]) -> optimize.OptimizeResult:
        bounds = [(-1, 1), damping, (-3, 3), (-5, 3), (-10, 3), (-10, 1)]
        options = {"eps": 1e-6, "ftol": 1e-5}
        return optimize.minimize(
            lambda p: _misfit(signal, present, begins, *model(p)) / frames,
            start,
            bounds=bounds,
            options=options,
        )

    rest = [1.0, 0.0, -2.0, -4.0]
    steady = likeliest([0.0, STEADY, *rest], (STEADY, STEADY))
    damped = likeliest([0.0, np.log(band.width / frames), *rest], (STEADY, -0.7))
    width = np.exp(damped.x[1]) / np.pi * frames  # at half height, in steps of the transform
    wanders = width > NARROW and steady.fun > damped.fun + in_step * WANDERING / frames
    keeps_phase = len(edges) == 2 and not wanders
    best = (steady if keeps_phase else damped).x
    a, q, cov, white = model(best)
    weights = present[None, :, None] / white * LOADS
    evidence = chain.Evidence(weights * signal[:, None], weights[..., None] * LOADS)
    given = chain.condition(
        Dynamics(a[None], q[None], np.zeros((1, 3)), cov[None]), evidence, edges
    )
    pair = chain.sample(given, np.zeros((1, frames, 3)))[0, :, :2]
    frequency = band.frequency + best[0] * band.width / frames
    return Rhythm(0.5 - abs(0.5 - frequency), keeps_phase, pair / np.sqrt(np.mean(pair**2)))


def harmonics(signal: np.ndarray, present: np.ndarray, frequency: float) -> list[Rhythm]:
    """The lines of the periodic part of a signal that has one at `frequency`, lowest first.

    Flashes and beats have a comb of lines, which hide each other from `strongest_band`. So each
    whole fraction of the frequency is tried as the fundamental, with all its multiples fitted at
    once, and each of these is held against what is then left beside it.
    """
    frames, signal = len(signal), (signal - signal[present].mean()) * present
    time = np.arange(frames)[:, None]

    def fitted(comb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the comb leaves, and its complex amplitudes."""
        turns = np.exp(2j * np.pi * time * comb)
        rest, (loadings,) = without(signal[None], present[None], np.c_[turns.real, turns.imag])
        return rest[0], np.hypot(*loadings.reshape(2, -1))

    def strong(base: float) -> np.ndarray:
        comb = base * np.arange(1, min((0.5 - 1 / frames) / base, 2 * MOST))
        rest, amplitudes = fitted(comb)
        beside = np.rint(comb * frames).astype(int)[:, None] + np.arange(-FLANK, FLANK + 1)
        power = np.abs(fft.fft(rest))[beside % frames] ** 2
        free = (2 * FLANK + 1) * (1 - 1 / (base * frames))  # the comb has emptied the others
        ratio = (amplitudes * present.sum() / 2) ** 2 * free / (power.sum(axis=1) + 1e-300)
        return comb[special.fdtrc(2, 2 * free, ratio) < FALSE_ALARMS / MOST**2]

    for base in frequency / np.arange(MOST, 0, -1):
        if base * frames >= FEWEST_CYCLES and base in (comb := strong(base)[:MOST]):
            exact = optimize.minimize_scalar(
                lambda by, comb=comb: np.sum(fitted(comb * by)[0] ** 2),
                bounds=1 + np.array([-0.25, 0.25]) / (frames * frequency),
            )
            turns = 2**0.5 * np.exp(2j * np.pi * time * comb * exact.x)
            return [
                Rhythm(f, True, np.c_[x.real, x.imag])
                for f, x in zip(comb * exact.x, turns.T, strict=True)
            ]
    return []


def find_rhythms(y: np.ndarray, seen: np.ndarray, edges: np.ndarray) -> list[Rhythm]:
    """Yield the rhythms of (series, time) values, as they are found.

    `edges` are the frames at which the clips begin, and then T. No rhythm keeps its phase from one
    clip to the next.
    """
    linked = seen[:, 1:] & seen[:, :-1]
    linked[:, edges[1:-1] - 1] = False
    found: list[Rhythm] = []
    rest, paths = y, np.empty((y.shape[1], 0))
    while len(found) < MOST and linked.any() and np.vdot(rest, rest) > 1e-4 * np.vdot(y, y):
        if not (band := strongest_band(errors := _whitened(y, rest, linked, paths))):
            break
        if any(abs(band.frequency - x.frequency) * edges[-1] < band.width / 2 for x in found):
            break  # only what an earlier one has left
        pattern, in_step = _pattern(errors, band)
        signal, present = pattern @ rest, seen.any(axis=0)
        rhythm = fit_oscillator(signal, present, edges, band, in_step)
        comb = harmonics(signal, present, rhythm.frequency) if in_step and len(edges) == 2 else []
        found = (found + (comb if len(comb) > 1 else [rhythm]))[:MOST]
        paths = np.hstack([x.paths for x in found])
        rest = without(y, seen, paths)[0]
    return found


def without(y: np.ndarray, seen: np.ndarray, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What (time, n) paths leave of (series, time) values, and the loadings (series, n)."""
    if not paths.size:
        return y, y[:, :0]
    present = seen.any(axis=0)
    centred = (paths - paths[present].mean(axis=0)) * present[:, None]
    loadings = y @ np.linalg.pinv(centred, 1e-6).T
    loadings *= present.sum() / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    return (y - loadings @ centred.T) * seen, loadings
