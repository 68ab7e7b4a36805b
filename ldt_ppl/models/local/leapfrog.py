"""Hamiltonian Monte Carlo for one layer's local terms in one channel, under heavy-tailed noise.

A Gibbs draw needs the Gram matrix of all 78 regressors, at the cost of forty passes over the
video. A leapfrog step needs two. An old Gram matrix serves as the metric. A step of angle φ kicks
by tan(φ/2) and drifts by sin φ, which is exact for the Gaussian of that matrix, so two or three
steps reach a nearly independent point. One would often do, but the means wander after tuning, and
the true matrix with them.

The terms and the loadings can both explain a rhythm. So the loadings move along, by the
least-squares fit to the change of the errors; that is a shear, with Jacobian 1. Only changes are
computed here, and those are so small that float32 holds them.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ldt_ppl.models.local import stencil, tails
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.statespace.conjugate import Normal
from ldt_ppl.video.grid import OPENING, STENCIL

LENGTH, MOST_STEPS = 1.6, 8  # of a trajectory: a quarter turn makes a Gaussian's draws independent
ACCEPTANCE = 0.7


@dataclass
class Metric:
    root: np.ndarray  # its product with standard normal noise has about the posterior's covariance
    step: float = LENGTH / 2

    def adapt(self, accepted: float) -> None:
        self.step = min(self.step * np.exp(0.3 * (accepted - ACCEPTANCE)), LENGTH / 2)


@kernel(fastmath=True)
def _combine(
    flat: np.ndarray, runs: np.ndarray, steps: np.ndarray, terms: np.ndarray, out: np.ndarray
) -> None:
    """Add Σₖ terms[k] · regressor k to `out`. A run is its place in `flat`, in `out`, its size."""
    for source, target, size in runs:
        own, at = out[target : target + size], source + steps
        for k in range(0, len(steps), 4):
            a, b, c, d = flat[at[k] :], flat[at[k + 1] :], flat[at[k + 2] :], flat[at[k + 3] :]
            ta, tb, tc, td = terms[k], terms[k + 1], terms[k + 2], terms[k + 3]
            for i in range(size):
                own[i] += ta * a[i] + tb * b[i] + tc * c[i] + td * d[i]


@kernel(fastmath=True)
def _correlate(
    flat: np.ndarray, runs: np.ndarray, steps: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The transpose of `_combine`."""
    sums = np.zeros(len(steps))
    for source, target, size in runs:
        own, at = values[target : target + size], source + steps
        for k in range(0, len(steps), 4):
            a, b, c, d = flat[at[k] :], flat[at[k + 1] :], flat[at[k + 2] :], flat[at[k + 3] :]
            sa = sb = sc = sd = np.float32(0.0)
            for i in range(size):
                sa += own[i] * a[i]
                sb += own[i] * b[i]
                sc += own[i] * c[i]
                sd += own[i] * d[i]
            sums[k] += sa
            sums[k + 1] += sb
            sums[k + 2] += sc
            sums[k + 3] += sd
    return sums


class Regressors:
    """The regressors of one channel of a video, (row, col, time), in units of `unit`.

    Arrays of values are (pixel, `width`): each clip follows `OPENING` frames of zeros, so that a
    run of pixels in a row reads each regressor from one stretch of memory.
    """

    def __init__(self, u: np.ndarray, edges: np.ndarray, n_terms: int, unit: float) -> None:
        (rows, self.cols, frames), self.margin = u.shape, stencil.reach_of(n_terms) + 1
        self.edges, self.width = edges, frames + OPENING * (len(edges) - 1)
        padded = np.zeros(
            (rows + 2 * self.margin, self.cols + 2 * self.margin, self.width), np.float32
        )
        self.laid_out(u, 1 / unit, padded[self.margin : -self.margin, self.margin : -self.margin])
        steps = STENCIL[:n_terms] @ [-1, padded[0].size, self.width]
        self.flat, self.steps, self.unit = padded.ravel(), np.pad(steps, (0, -n_terms % 4)), unit

    def laid_out(
        self, values: np.ndarray, factor: np.ndarray | float = 1.0, out: np.ndarray | None = None
    ) -> np.ndarray:
        """(..., time) values, times a `factor` for each series."""
        out = np.zeros((*values.shape[:-1], self.width), np.float32) if out is None else out
        for clip, (start, end) in enumerate(pairwise(self.edges), 1):
            own = out[..., start + OPENING * clip : end + OPENING * clip]
            np.multiply(values[..., start:end], factor, out=own, casting="same_kind")
        return out

    def in_time(self, values: np.ndarray) -> np.ndarray:
        """The reverse of `laid_out`."""
        clips = enumerate(pairwise(self.edges), 1)
        return np.hstack([values[:, a + OPENING * i : b + OPENING * i] for i, (a, b) in clips])

    def runs(self, pixels: np.ndarray) -> np.ndarray:
        row, col = np.divmod(pixels, self.cols)
        places = (row + self.margin) * (self.cols + 2 * self.margin) + col + self.margin
        longest = max(2 * stencil.RUN // self.width, 1)
        starts = np.flatnonzero((np.diff(places, prepend=0) != 1) | (col % longest == 0))
        return np.c_[places[starts], starts, np.diff(starts, append=len(pixels))] * self.width


def move(
    video: Regressors,
    pixels: np.ndarray,
    now: tuple[np.ndarray, np.ndarray, np.ndarray],
    design: np.ndarray,
    noise: tuple[np.ndarray, float, np.ndarray, float],
    prior: Normal,
    metric: Metric,
    rng: np.random.Generator,
) -> tuple[float, tuple[np.ndarray, np.ndarray, np.ndarray] | None]:
    """Propose new values of the terms, the `pixels`' errors and their loadings, which are `now`.

    The `noise` is the pixels' s, the layer's r, each frame's ρ² and ν. Returns the probability of
    accepting and, if they are accepted, the new values.
    """
    (terms, errors, loadings), (scales, r, factors, nu), f32 = now, noise, np.float32
    runs, x, shape = video.runs(pixels), design / np.sqrt(r), (len(pixels), video.width)
    left = video.laid_out(errors - loadings @ design.T if x.size else errors, r**-0.5)
    gains = video.laid_out(factors**-0.5, -video.unit / np.sqrt(r))
    fit = video.laid_out(np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T)).T
    x, inverse = video.laid_out(x.T), 1 / ((nu - 2) * scales)
    spread, spare = (1 / inverse).astype(f32)[:, None], len(video.steps) - len(terms)

    def at(change: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The change of the errors, the new loadings, and what those leave of the new errors."""
        moved = np.zeros(shape, f32)
        weights = np.concatenate([change, np.zeros(spare)], dtype=f32)
        _combine(video.flat, runs, video.steps, weights, moved.ravel())
        moved *= gains
        if not x.size:
            return moved, loadings, left + moved
        along = moved @ fit
        return moved, loadings + along, left + (moved - along @ x)

    def energy(change: np.ndarray, c: np.ndarray, rest: np.ndarray) -> float:
        total = (nu + 1) * tails.log_sums(rest, inverse).sum() + np.sum(c.T**2 / scales)
        return (total + np.sum(((terms + change - prior.mu) / prior.sigma) ** 2)) / 2

    def force(change: np.ndarray, c: np.ndarray, rest: np.ndarray) -> np.ndarray:
        pull = np.square(rest)
        pull += spread
        np.divide(rest, pull, out=pull)
        if x.size:
            pull += (c / ((nu + 1) * scales[:, None]) - pull @ x.T).astype(f32) @ fit.T
        pull *= gains
        slope = (nu + 1) * _correlate(video.flat, runs, video.steps, pull.ravel())[: len(terms)]
        return -(slope + (terms + change - prior.mu) / prior.sigma**2) @ metric.root

    change, momentum = np.zeros(len(terms)), rng.standard_normal(len(terms))
    steps = int(np.ceil(LENGTH / metric.step) + rng.integers(2))
    angle = LENGTH / steps * rng.uniform(0.9, 1.1)
    kick, drift = np.tan(angle / 2), np.sin(angle)
    before = energy(change, loadings, left) + momentum @ momentum / 2
    push = force(change, loadings, left)
    for _ in range(min(steps, MOST_STEPS)):
        momentum = momentum + kick * push
        change = change + drift * metric.root @ momentum
        moved, c, rest = at(change)
        momentum = momentum + kick * (push := force(change, c, rest))
    gain = before - energy(change, c, rest) - momentum @ momentum / 2
    chance = float(np.exp(min(float(gain), 0.0))) if np.isfinite(gain) else 0.0
    if rng.random() >= chance:
        return chance, None
    return chance, (terms + change, errors + video.in_time(moved) * np.sqrt(r), c)
