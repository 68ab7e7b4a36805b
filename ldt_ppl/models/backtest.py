"""Fit a clip's earlier frames again, and see how its last frames are predicted. The labels stay,
and a sample of each layer's pixels stands for all, so this costs a small part of a fit."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ldt_ppl.models.base import HORIZON, Model
from ldt_ppl.models.predictor import Predictor
from ldt_ppl.models.state import Problem
from ldt_ppl.video.series import Series

PIXELS = 800  # of each layer
ROUNDS = 5  # of EM
WORTHWHILE = 0.01  # nats a value: a larger state must gain more than this
LEVEL = 0.9  # the interval that is made to hold


class Trial(NamedTuple):
    past: Series
    following: Series
    labels: np.ndarray
    n_layers: int

    def predictor(self, model: Model, n: int) -> Predictor:
        problem = Problem.without_prior(self.past, self.n_layers)
        state = model.start(problem, self.labels, self.n_layers, n)
        state = model.settle(problem, state, learn=True, rounds=ROUNDS)[1]
        fitted = model.fitted(self.past, state.theta, self.labels, state.paths)
        return model.predictor(fitted, self.past)


def _trial(series: Series, labels: np.ndarray, k: int) -> Trial | None:
    """None if the clip is too short, or too empty, to hold any frames out."""
    frames = np.flatnonzero(series.present)
    if (held := min(HORIZON, len(frames) // 4)) < 1:
        return None
    cut = frames[-held]
    known = series.per_pixel(series.seen[:, :cut].any(axis=1) * 1.0) == series.channels
    layers = [np.flatnonzero(known & (labels == j)) for j in range(k)]
    pixels = np.concatenate([own[:: len(own) // PIXELS + 1] for own in layers])
    past, following = series.split(pixels, cut, min(cut + held, frames[-1] + 1))
    if not (following.count.any() and past.energy.any()):
        return None
    return Trial(past, following, labels[pixels], k)


def choose_state_dim(model: Model, problem: Problem, labels: np.ndarray, k: int) -> int:
    """The smallest of the model's `state_dims` that predicts about as well as any."""
    judge, series = model.for_states(problem, labels, k)
    if (trial := _trial(series, labels.ravel(), k)) is None:
        return model.state_dims[0]
    sizes = [n for n in model.state_dims if n <= trial.past.present.sum() // 2]
    scores = np.array(
        [trial.predictor(judge, n).log_predictive(trial.following).sum() for n in sizes]
    )
    return sizes[np.argmax(scores >= scores.max() - WORTHWHILE * trial.following.count.sum())]


def widening(model: Model, predictor: Predictor) -> np.ndarray:
    """(K, horizon), at least 1: the factors on a forecast's variance at which its intervals would
    have held the clip's own last frames."""
    k, n = predictor.spread.shape[:2]
    trial = None if predictor.backtests_itself else _trial(predictor.series, predictor.labels, k)
    if trial is None:
        return np.ones((k, 1))
    tried, new = trial.predictor(model, min(n, trial.past.present.sum() - 2)), trial.following
    misses = np.full(new.values.shape, np.nan)
    for rows, mean, variance in tried.moments(new.n_frames):
        misses[rows] = np.where(new.seen[rows], (new.values[rows] - mean) ** 2 / variance, np.nan)
    factors, layers = np.ones((k, new.n_frames)), new.per_series(trial.labels)
    for j, h in np.ndindex(factors.shape):
        if np.isfinite(own := misses[layers == j, h]).any():
            factors[j, h] = np.nanquantile(own, LEVEL) / ndtri(0.5 + LEVEL / 2) ** 2
    return np.maximum(factors, 1.0)
