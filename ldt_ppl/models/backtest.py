"""Backtests: fit a clip's earlier frames again, and see how its last frames are predicted.

The labels stay, and a sample of each layer's pixels stands for all, so this costs a small part of a
fit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ldt_ppl.models.base import HORIZON, Model
from ldt_ppl.models.predict import Predictor
from ldt_ppl.models.start import layer_rhythms
from ldt_ppl.models.state import Problem
from ldt_ppl.video.reach import Reach
from ldt_ppl.video.series import Series

PIXELS = 800  # of each layer
LAYERS = 16  # the first ones, which choose the number of states for all
ROUNDS = 5  # of EM
LEVEL = 0.9  # the interval that is made to hold


class Trial(NamedTuple):
    past: Series
    following: Series
    labels: np.ndarray
    n_layers: int
    problem: Problem

    def predictor(self, model: Model, n: int) -> Predictor:
        problem = self.problem
        state = model.start(problem, self.labels, self.n_layers, n)
        state = model.settle(problem, state, learn=True, rounds=ROUNDS)[1]
        fitted = model.fitted(self.past, state.theta, self.labels, state.paths)
        return model.predictor(fitted, self.past)


def _sample(series: Series, labels: np.ndarray, k: int) -> np.ndarray:
    """(N,) bool: up to `PIXELS` seen ones of each of the first k layers.

    Those with gaps cost far more, so they are left out if a quarter of a layer has none.
    """
    seen, whole = (series.per_pixel(1.0 * x) > 0 for x in (series.count > 0, series.complete))
    chosen = np.zeros(len(labels), bool)
    for own in (np.flatnonzero(seen & (labels == j)) for j in range(k)):
        own = own[whole[own]] if 4 * whole[own].sum() > len(own) else own
        chosen[own[:: max(-(-len(own) // PIXELS), 1)]] = True
    return chosen


def _trial(series: Series, labels: np.ndarray, k: int) -> Trial | None:
    """None if the clip is too short, or too empty, to hold any frames out."""
    frames = np.flatnonzero(series.present)
    if (held := min(HORIZON, len(frames) // 4)) < 1:
        return None
    cut = frames[-held]
    known = series.per_pixel(series.seen[:, :cut].any(axis=1) * 1.0) == series.channels
    pixels = _sample(series, np.where(known, labels, -1), k)
    past, following = series.split(pixels, cut, min(cut + held, frames[-1] + 1))
    if not (following.count.any() and past.energy.any()):
        return None
    past = replace(past, reach=Reach.own(labels[pixels], k))
    return Trial(past, following, labels[pixels], k, Problem.without_prior(past, k))


def choose_state_dim(model: Model, problem: Problem, labels: np.ndarray, k: int) -> int:
    """Choose the smallest of the model's `state_dims` that predicts about as well as any.

    It must have room for each layer's wandering rhythms.
    """
    best = _predicting_best(model, problem, labels, k)
    rhythms = layer_rhythms(problem, labels, k)
    room = 2 * max(sum(not rhythm.steady for rhythm in own) for own in rhythms)
    return max(best, min(room, problem.series.n_frames // 2))


def _predicting_best(model: Model, problem: Problem, labels: np.ndarray, k: int) -> int:
    if not (pixels := _sample(problem.series, labels.ravel(), min(k, LAYERS))).any():
        return model.state_dims[0]
    judge, series = model.for_states(problem, labels, k, pixels)
    if (trial := _trial(series, labels.ravel()[pixels], min(k, LAYERS))) is None:
        return model.state_dims[0]
    sizes = [n for n in model.state_dims if n <= trial.past.present.sum() // 2]
    scores, values = list[float](), trial.following.count.sum()
    for n in sizes:
        scores.append(trial.predictor(judge, n).log_predictive(trial.following).sum() / values)
        if not sizes[0] and n and scores[-1] < scores[0] + model.worthwhile / 3:
            break  # the strongest states are worth so little that twice as many more won't do
    return sizes[np.argmax(np.array(scores) >= max(scores) - model.worthwhile)]


def own_variance(predictor: Predictor) -> np.ndarray:
    """(M, 1): of each series over the clip, and at least its noise."""
    series = predictor.series
    return np.maximum(series.energy / np.maximum(series.count, 1), predictor.noise_var)[:, None]


def least_shares(model: Model, predictor: Predictor) -> np.ndarray:
    """Find floors under a forecast's variance, (K, horizon), as shares of `own_variance`.

    With them, its intervals would have held the clip's own last frames. A factor on the variance
    would not carry over: a fit to fewer frames can be far surer of itself.
    """
    k, n = predictor.theta.dynamics.initial_mean.shape
    trial = _trial(predictor.series, predictor.labels, k) if predictor.needs_backtest else None
    if trial is None:
        return np.zeros((k, 1))
    tried, new = trial.predictor(model, min(n, trial.past.present.sum() - 2)), trial.following
    needed, own = np.full(new.values.shape, np.nan), own_variance(tried)
    for rows, mean, variance in tried.moments(new.n_frames):
        miss = ((new.values[rows] - mean) / ndtri(0.5 + LEVEL / 2)) ** 2
        needed[rows] = np.where(new.seen[rows], (miss > variance) * miss / own[rows], np.nan)
    shares, layers = np.zeros((k, new.n_frames)), new.per_series(trial.labels)
    for j, h in np.ndindex(shares.shape):
        if np.isfinite(some := needed[layers == j, h]).any():
            shares[j, h] = np.nanquantile(some, LEVEL)
    # Pixels that were still until the last frames give enormous shares. But `own_variance` counts
    # those frames, and no value of T lies further than √T sds from their mean.
    return np.minimum(shares, predictor.series.n_frames / ndtri(0.5 + LEVEL / 2) ** 2)
