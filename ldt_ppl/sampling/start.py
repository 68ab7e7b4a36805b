"""A fit as a point of the graph with random parameters, and dispersed points around it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ldt_ppl import models
from ldt_ppl.labels import potts
from ldt_ppl.models.base import Model
from ldt_ppl.models.local.gaps import Holes
from ldt_ppl.models.local.model import Local
from ldt_ppl.models.local.state import Filled, LocalTheta
from ldt_ppl.models.predict import PointEstimate
from ldt_ppl.models.state import Point, Problem, Theta
from ldt_ppl.params import DYNAMICS, Params
from ldt_ppl.record import FitRecord, fitted_footage
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.statespace.linalg import floored, mean_outer
from ldt_ppl.statespace.rhythms import without
from ldt_ppl.statespace.stable import radius
from ldt_ppl.video.series import Series

STABLE = 0.99  # the largest modulus with which an eigenvalue starts
FACTORS = {"noise_var": (1.0, 3.0), "state_cov": (1.0, 3.0), "transition": (0.5, 1.0)}
BLUR = 0.2  # of each state's sd


class LineNoise(NamedTuple):
    """How well the pixels fix the frequency of each line, (K, L)."""

    sd: np.ndarray  # in cycles a frame, if their errors were independent
    excess: np.ndarray  # the variance that they share, in units of that one


@dataclass(frozen=True)
class Start:
    model: Model
    params: Params  # loadings that are to be drawn are turned to have unit covariance
    point: Point  # the other unknowns
    noise_floor: float
    state_var: np.ndarray  # (K,): the states' mean square, summed over their dimensions
    frames: int
    line_noise: LineNoise
    line_gain: np.ndarray | None = None  # (K, L): the lines' size in the errors, over the video's

    @classmethod
    def of(cls, fit: FitRecord, fixed: Collection[str], covariates: int = 0) -> Self:
        model, params, labels = models.named(fit.model), fit.params, fit.labels.values
        series, theta = Series.of(fitted_footage(fit)), model.theta.of(vars(params))
        k = params.n_layers
        paths = Paths.none(k, series.n_frames) if fit.states is None else Paths(fit.states.values)
        line_noise = _line_noise(series, theta, labels.ravel(), paths)
        if theta.n_waves and isinstance(model, Local):
            plain, design = replace(theta, lines=Theta.lines), theta.lines.after(paths)
            pixels = model.pixels(series, plain, labels.ravel(), design)._replace(theta=theta)
            pixels, gain = _with_line_gain(pixels, series)
        else:
            pixels, gain = model.fitted(series, theta, labels.ravel(), paths), None
        member = series.per_series(potts.one_hot(labels, k) / pixels.scales)
        point = {"labels": labels, "scales": pixels.scales.reshape(labels.shape)}
        if "gaps" in model.latents:
            point["gaps"] = Holes.of(series).bridged(series)
        if not theta.loadings.size:
            lacking = params.state_dim + theta.n_waves + covariates - pixels.loadings.shape[1]
            loadings = np.pad(pixels.loadings, [(0, 0), (0, lacking)])  # the first sweep finds them
            point["loadings"] = loadings.reshape(*series.frame_shape, loadings.shape[1])
        elif not {*fixed} & {*DYNAMICS, "loadings"}:
            spread = mean_outer(member + 1e-6, theta.loadings)
            basis = np.linalg.cholesky(floored(spread, 1e-6 * spread.max() + 1e-100)).mT
            loadings = theta.loadings @ np.linalg.inv(basis)
            theta = replace(theta, dynamics=theta.dynamics.in_basis(basis), loadings=loadings)
            turned: dict[str, Any] = theta.arrays(series.frame_shape)
            params = replace(params, **turned)
            paths = paths.in_basis(basis) if paths.mean.size else paths
        state_var = np.einsum("kaa->k", theta.dynamics.state_cov + theta.dynamics.initial_cov)
        if paths.mean.size:
            point["states"] = paths.mean
            state_var = state_var + np.mean(paths.mean**2, axis=1).sum(axis=1)
        floor = model.noise_floor(Problem.without_prior(series, k))
        return cls(
            model,
            params,
            point,
            min(floor, theta.noise_var.min()),
            state_var,
            series.n_frames,
            line_noise,
            gain,
        )

    def values(self) -> Point:
        """Everything by name, inside the default priors' support."""
        params = self.params
        values = {name: x.values for name, x in vars(params).items() if np.ndim(x)} | self.point
        shrunk = STABLE / np.maximum(radius(params.transition.values), STABLE)
        return values | {"transition": values["transition"] * shrunk[:, None, None]}


def _line_noise(series: Series, theta: Theta, labels: np.ndarray, paths: Paths) -> LineNoise:
    """Measure the noise along each line's own pattern of loadings, in the fit's residuals.

    The models take the pixels' errors as independent. In a smooth texture they are not, and that
    noise is several times what the models expect.
    """
    k, count, frames = len(theta.noise_var), theta.n_waves // 2, series.n_frames
    found = LineNoise(np.ones((k, count)), np.zeros((k, count)))
    if count and isinstance(theta, LocalTheta):
        series = Filled(series, theta.mix, Holes.of(series).bridged(series)).own(theta, labels)
    for j, x in enumerate(theta.lines.after(paths).mean if count else ()):
        if not (rows := series.per_series(labels == j) & (series.energy > 0)).any():
            continue
        unit = x / (np.linalg.norm(x, axis=0) + 1e-300)
        rest, loadings = without(series.values[rows], series.seen[rows], unit)
        sds = np.sqrt(np.vecdot(rest, rest) / series.count[rows])[:, None] + 1e-100
        for line in np.flatnonzero(theta.lines.amplitude[j]):
            c = loadings[:, [line - 2 * count, line - count]] / sds
            power = np.vdot(c, c) + 1e-100
            signal = max(power - c.size, np.sqrt(2 * c.size))
            found.sd[j, line] = np.sqrt(12 * power) / signal / (2 * np.pi * frames)
            found.excess[j, line] = max(np.sum((c.T @ (rest / sds)) ** 2) / frames / power - 1, 0)
    return found


def _with_line_gain(pixels: PointEstimate, series: Series) -> tuple[PointEstimate, np.ndarray]:
    """Measure how much of each line the local terms leave, and rescale its loadings to that.

    It is never taken as less than the noise could hide.
    """
    theta, c = pixels.theta, pixels.loadings.copy()
    squares = np.einsum("kaa->ka", pixels.loading_spread(series))[:, -theta.n_waves :]
    unseen = (
        4
        * theta.noise_var[:, None]
        / series.n_frames
        / np.where(theta.lines.amplitude, theta.lines.amplitude, 1) ** 2
    )
    gain = np.sqrt(squares.reshape(len(squares), 2, -1).mean(axis=1) + unseen)
    c[:, -theta.n_waves :] /= np.tile(gain, 2)[series.per_series(pixels.labels)]
    return pixels._replace(loadings=c), gain


def dispersed(point: Point, rng: np.random.Generator) -> Point:
    """Move a chain's start further from the fit than the posterior reaches.

    The variances double or so, the dynamics are damped and the states blurred. The labels are left
    to the heat of tuning.
    """
    new = {}
    for name in (name for name in FACTORS if name in point):
        new[name] = (point[name].T * rng.uniform(*FACTORS[name], len(point[name]))).T
    if (x := point.get("states")) is not None:
        new["states"] = rng.normal(x, BLUR * x.std(axis=1, keepdims=True))
    return point | new
