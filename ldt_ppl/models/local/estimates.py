"""Estimates of the local terms, of the opening frames' variance, and of the colour mix."""

from typing import cast

import numpy as np

from ldt_ppl.models.local import stencil, waves
from ldt_ppl.models.local.state import Filled, LocalTheta
from ldt_ppl.models.state import Problem, State
from ldt_ppl.runtime.threads import map_tasks
from ldt_ppl.video.series import Series

RIDGE = 1e-10  # of a Gram matrix's mean diagonal; it settles terms that no data reach
PRIOR = 10.0  # the precision of a normal prior on each term, which settles tiny layers
MOVED = 0.1  # when this share of a layer has changed, its waves are measured again
TINY_LAYER = 200  # pixels; a small thing in the scene holds no long waves
SAMPLE = 20_000  # pixels


def least_squares(grams: np.ndarray) -> np.ndarray:
    """The terms, from Gram matrices of (value, regressors) in units of each pixel's variance."""
    inner, eye = grams[..., 1:, 1:], np.eye(grams.shape[-1] - 1)
    size = np.einsum("...aa->...", inner)[..., None, None] / len(eye) + 1
    return np.linalg.solve(inner + RIDGE * size * eye, grams[..., 1:, :1])[..., 0]


def best_terms(
    problem: Problem,
    state: State,
    filled: Filled,
    weights: np.ndarray,
    grams: np.ndarray,
    counts: np.ndarray,
    away: np.ndarray,
    floor: float,
) -> np.ndarray:
    """Run `waves.best_terms` for each layer and channel.

    `grams` sum over `counts` values, with the (K, N) `weights` q(z)/s and without the directions
    `away`.
    """
    theta = cast(LocalTheta, state.theta)
    terms, later = theta.terms.copy(), np.flatnonzero(stencil.ages(filled.edges))
    prior, window = (
        PRIOR * np.diag(np.arange(grams.shape[-1]) > 0),
        waves.window(filled.video.shape[:2]),
    )
    known: dict = problem.memo("waves", (problem.lattice,), dict)

    def best(task: tuple[int, int]) -> np.ndarray:
        j, d = task
        q, noise = state.probs[j] * filled.alive[:, d], theta.noise_var[j] * theta.channel_var[j, d]
        gram = (grams[j, d] / noise + prior) / counts[j, d]
        if q.sum() < min(TINY_LAYER, len(q) / 20):
            return waves.stabilized(least_squares(gram), gram[0, 0])
        seen = q.reshape(window.shape) * window
        if (j, d) not in known or np.abs(q - known[j, d][0]).sum() > MOVED * q.sum():
            known[j, d] = q, waves.measured(filled.mixed(j)[:, :, d], later, seen, away[j], floor)
        scale = np.average(q / (weights[j] + 1e-300), weights=seen.ravel() ** 2)
        target = known[j, d][1] / [[max(noise * scale, floor)], [1], [1]]
        return waves.best_terms(gram, target, q.sum(), terms[j, d])

    tasks = [(j, d) for j, d in np.argwhere((counts > 1) & (len(later) > 0))]
    for task, found in zip(tasks, list(map_tasks(best, tasks)), strict=True):
        terms[task] = found
    return terms


def squares(grams: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The weighted sum of squared errors that the terms leave."""
    v = np.concatenate([np.ones((*terms.shape[:-1], 1)), -terms], axis=-1)
    return np.maximum(np.vecdot(v, np.matvec(grams, v)), 0.0)


def best_divisor(own: np.ndarray, shared: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The φ that makes e/φ - g likeliest as noise, Jacobian included.

    `own` is Σ e², `shared` is Σ e g, and `expected` is the noise's expected sum of squares. φ is 1
    where that is 0.
    """
    root = np.sqrt(shared**2 + 4 * expected * own) - shared
    return np.divide(root, 2 * expected, out=np.ones(root.shape), where=expected > 0)


def color_mix(series: Series, labels: np.ndarray, k: int) -> np.ndarray:
    """Estimate each layer's unit lower triangular M, (K, D, D), which decorrelates the channels.

    It takes from each channel what the earlier ones say of its fine detail: of the change in time
    of the difference between neighbours. A small layer borrows from the others.
    """
    channels, eye = series.channels, np.eye(series.channels)
    if channels == 1:
        return np.ones((k, 1, 1))
    pixels = np.unique(np.linspace(0, max(series.n_pixels - 2, 0), SAMPLE).astype(int))
    pair = np.stack([pixels, (pixels + 1) % series.n_pixels])
    y, seen = (x.reshape(series.n_pixels, channels, -1)[pair] for x in (series.values, series.seen))
    whole = seen.all(axis=(0, 2))
    detail = np.diff(y[1] - y[0]) * (whole[:, 1:] & whole[:, :-1])[:, None]
    each, within = detail @ detail.mT, (labels[pair] == np.arange(k)[:, None, None]).all(axis=1)
    cov = np.tensordot(within, each, 1) + each.mean(axis=0) / series.n_frames
    lower = np.linalg.cholesky(
        cov + (1e-9 * np.einsum("kaa->k", cov) + 1e-300)[:, None, None] * eye
    )
    return np.tril(np.linalg.inv(lower / np.einsum("kaa->ka", lower)[:, None]), -1) + eye
