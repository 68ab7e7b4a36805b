"""The LDT of section 2: one path for each layer, and loadings that are parameters."""

from collections.abc import Iterable

import numpy as np

from ldt_ppl.labels import potts
from ldt_ppl.labels.matching import frequencies
from ldt_ppl.models import layered
from ldt_ppl.models.base import Model, Update
from ldt_ppl.models.ldt.sweep import LDTSweep
from ldt_ppl.models.paths import PATHS, with_paths
from ldt_ppl.models.predict import PointEstimate, Predictor, SharedPredictor
from ldt_ppl.models.start import first_paths, layer_rhythms, least_squares
from ldt_ppl.models.state import Point, Problem, State, Statistics, Theta
from ldt_ppl.statespace.dynamics import Paths, average
from ldt_ppl.video.series import FLOOR, Series


class LDT(Model):
    name, parameters, sweep = "ldt", ("loadings",), LDTSweep
    latents = {"labels": ("row", "col"), "states": PATHS}
    state_dim, sweeps = 10, 4
    strength = 1.0  # with one noise variance for a whole layer, less would sort pixels by contrast

    def start(self, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
        rhythms = layer_rhythms(problem, labels, k)
        x, noise_var = first_paths(problem.series, labels, rhythms, n, FLOOR * problem.variance)
        paths = Paths(x / np.sqrt(np.mean(x**2, axis=1, keepdims=True)))
        theta = Theta(
            least_squares(paths.mean, problem.series.edges),
            noise_var,
            layered.regress(problem.series, paths),
        )
        return State(theta, potts.one_hot(labels, k), paths)

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        pairs = [(point["labels"].ravel(), point["states"]) for point in draws]
        labels, states = map(np.stack, zip(*pairs, strict=True))
        held = theta.loadings if "loadings" in problem.fixed else None
        loadings, squares = layered.maximize_from_draws(problem.series, labels, states, held)
        values = problem.values(frequencies(labels, len(squares)))
        return Statistics(
            average([Paths(x).sums(problem.series.edges) for x in states]),
            squares,
            values,
            loadings,
        )

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        series, loadings = problem.series, state.theta.loadings

        def update(probs: np.ndarray) -> tuple[State, Statistics]:
            new = with_paths(state, probs, layered.evidence(series, probs, loadings)[0], series)
            paths = new.paths
            best = loadings if "loadings" in problem.fixed else layered.regress(series, paths)
            squares = np.vecdot(series.per_series(probs), layered.residuals(series, paths, best))
            return new, Statistics(paths.sums(series.edges), squares, problem.values(probs), best)

        return layered.table(series, state.paths, loadings, state.theta.noise_var), update

    def predictor(self, fitted: PointEstimate, series: Series) -> Predictor:
        return SharedPredictor(fitted, series)


MODEL = LDT()
