"""The hierarchical LDT, in which each pixel has a random scale and random loadings.

Both are integrated out while the labels move.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.optimize import linear_sum_assignment

from ldt_ppl.labels import potts
from ldt_ppl.labels.matching import renumber
from ldt_ppl.models.base import Model, Update
from ldt_ppl.models.hierarchical import collapsed
from ldt_ppl.models.hierarchical.collapsed import Collapsed
from ldt_ppl.models.hierarchical.sweep import HierarchicalSweep
from ldt_ppl.models.paths import PATHS, with_paths
from ldt_ppl.models.predict import PointEstimate, Predictor, SharedPredictor, WithLines
from ldt_ppl.models.start import (
    first_paths,
    layer_rhythms,
    least_squares,
    steady_lines,
    to_one_contrast,
)
from ldt_ppl.models.state import ABSENT, Point, Problem, State, Statistics, Theta
from ldt_ppl.models.sweep import Sweep
from ldt_ppl.params import DYNAMICS, OF_LINES
from ldt_ppl.statespace import stationary
from ldt_ppl.statespace.dynamics import Dynamics, Paths, average
from ldt_ppl.statespace.linalg import floored
from ldt_ppl.statespace.rhythms import Rhythm
from ldt_ppl.video.reach import Reach
from ldt_ppl.video.series import FLOOR, Series


def collapse(series: Series, theta: Theta, paths: Paths) -> Collapsed:
    return Collapsed(series, theta.lines.after(paths), theta.noise_var, theta.dof)


def mean_of(parts: list[Statistics]) -> Statistics:
    paths, squares, values, _, own = zip(*parts, strict=True)
    return Statistics(
        average(paths), np.mean(squares, axis=0), np.mean(values, axis=0), own=average(own)
    )


class Hierarchical(Model):
    name = "hierarchical"
    sweep: ClassVar[type[Sweep]] = HierarchicalSweep
    parameters: ClassVar[tuple[str, ...]] = OF_LINES
    latents = {
        "labels": ("row", "col"),
        "states": PATHS,
        "scales": ("row", "col"),
        "loadings": ("row", "col", "channel", "loading"),
    }
    with_labels = ("scales", "loadings")
    state_dim: ClassVar[int | None] = 15
    sweeps = 2

    def floats_per_series(self, k: int, n: int, frames: int) -> float:
        return 2.5 * frames + (2 * k + 3) * n

    def start(self, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
        rhythms = layer_rhythms(problem, labels, k)
        state = self.start_with(problem, labels, rhythms, n)
        lines = steady_lines(problem.series, labels, rhythms)
        return replace(state, theta=replace(state.theta, lines=lines))

    def start_with(
        self, problem: Problem, labels: np.ndarray, rhythms: list[list[Rhythm]], n: int
    ) -> State:
        series, floor = problem.series, self.noise_floor(problem)
        x, noise_var = first_paths(series, labels, rhythms, n, floor, to_one_contrast, lines=True)
        theta = Theta(least_squares(x, series.edges), noise_var, ABSENT)
        return State(theta, potts.one_hot(labels, len(rhythms)), Paths(x))

    def start_at(self, problem: Problem, theta: Theta, search: Callable[[], np.ndarray]) -> State:
        """Start from given parameters, with the regions that the search finds.

        The parameters say nothing about single pixels, so each region gets the layer with the
        nearest `signature`.
        """
        labels, (k, n) = search(), theta.dynamics.initial_mean.shape
        own, given = map(self.signature, (self.start(problem, labels, k, n).theta, theta))
        order = linear_sum_assignment(np.sum((given[:, None] - own) ** 2, axis=-1))[1]
        return replace(self.start(problem, renumber(labels, order), k, n), theta=theta)

    def signature(self, theta: Theta) -> np.ndarray:
        eye = np.eye(theta.dynamics.transition.shape[-1]) + 0 * theta.dynamics.transition
        power = stationary.power(theta.dynamics, eye, np.linspace(0.02, 0.5, 25))
        return np.log(power + theta.noise_var[:, None])

    def point(self, problem: Problem, state: State) -> Point:
        """The first step draws the scales and loadings afresh."""
        shape = (*problem.series.frame_shape, state.paths.mean.shape[-1] + state.theta.n_waves)
        unset = {"scales": np.ones(shape[:2]), "loadings": np.zeros(shape)}
        return super().point(problem, state) | unset

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        """One draw at a time: the loadings are large."""
        return mean_of([self.of_draw(problem.series, theta, x) for x in draws])

    def of_draw(self, series: Series, theta: Theta, point: Point) -> Statistics:
        x, k = Paths(point["states"]), len(theta.noise_var)
        design, member = theta.lines.after(x), potts.one_hot(point["labels"], k)
        loadings = point["loadings"].reshape(len(series.count), design.mean.shape[-1])
        sums = collapsed.pixel_sums(series, member, 1 / point["scales"].ravel(), [loadings] * k)
        return Statistics(x.sums(series.edges), sums.squares(design), sums.values, own=sums)

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        pixels = collapse(problem.series, state.theta, state.paths)
        return pixels.table, lambda probs: self.updated(pixels, state, probs)

    def updated(
        self, pixels: Collapsed, state: State, probs: np.ndarray
    ) -> tuple[State, Statistics]:
        sums = pixels.expected_sums(probs)
        new = with_paths(state, probs, sums.evidence, pixels.series)
        squares = sums.squares(state.theta.lines.after(new.paths))
        return new, Statistics(new.paths.sums(pixels.series.edges), squares, sums.values, own=sums)

    def maximize(self, problem: Problem, state: State, stats: Statistics) -> State:
        return self.expanded(problem, super().maximize(problem, state, stats), stats.own)

    def expanded(self, problem: Problem, state: State, sums: collapsed.PixelSums) -> State:
        """PX-EM's change of basis and of scale, applied to the parameters and to the states."""
        if problem.fixed & {*DYNAMICS, "noise_var"}:
            return state
        return self.rescaled(
            problem, state, *collapsed.expansion(sums, state.paths.mean.shape[-1], state.theta.dof)
        )

    def rescaled(
        self, problem: Problem, state: State, turn: np.ndarray, alpha: np.ndarray
    ) -> State:
        """With the states in the basis `turn`, and the noise variance times `alpha`."""
        a, q, mu, s = state.theta.dynamics.in_basis(turn).arrays()
        q, s = (floored(cov, FLOOR * problem.state_variance) for cov in (q, s))
        noise_var = np.maximum(alpha * state.theta.noise_var, self.noise_floor(problem))
        theta = replace(state.theta, dynamics=Dynamics(a, q, mu, s), noise_var=noise_var)
        entropy = state.entropy + problem.series.n_frames * np.linalg.slogdet(turn)[1].sum()
        return replace(state, theta=theta, paths=state.paths.in_basis(turn), entropy=entropy)

    def loading_spread(self, problem: Problem, state: State) -> np.ndarray:
        return np.eye(state.paths.mean.shape[-1])[None]

    def fitted(
        self, series: Series, theta: Theta, labels: np.ndarray, paths: Paths
    ) -> PointEstimate:
        """The lines come first, and get all that the series and the states hold of them."""
        if not theta.n_waves:
            return self.pixels(series, theta, labels, paths)
        lines = Hierarchical.pixels(self, series, theta, labels, Paths(paths.mean[..., :0]))
        lines = lines._replace(line_loadings=lines.loadings)
        waves, x = theta.lines.waves(series.n_frames), paths.mean
        paths = Paths(x - waves @ (np.linalg.pinv(waves, 1e-6) @ x), paths.cov)
        rest = series.minus(lines.line_signal(series))
        fitted = self.pixels(rest, replace(theta, lines=Theta.lines), labels, paths)
        return fitted._replace(theta=theta, line_loadings=lines.loadings)

    def pixels(
        self, series: Series, theta: Theta, labels: np.ndarray, paths: Paths
    ) -> PointEstimate:
        """Each pixel's posterior mean loadings, and its scale."""
        pixels = collapse(replace(series, reach=Reach.own(labels, len(paths.mean))), theta, paths)
        scales = pixels.rate[labels, np.arange(len(labels))] / pixels.shape
        return PointEstimate(theta, labels, pixels.mean_loadings(labels), scales)

    def predictor(self, fitted: PointEstimate, series: Series) -> Predictor:
        return WithLines.around(SharedPredictor, fitted, series)


MODEL = Hierarchical()
