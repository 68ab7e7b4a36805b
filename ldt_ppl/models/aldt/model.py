"""The ALDT of section 3: a path for each pixel, which the Kalman filter integrates out."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ldt_ppl.labels.matching import frequencies
from ldt_ppl.models.aldt import pixel_paths
from ldt_ppl.models.aldt.predict import ALDTPredictor
from ldt_ppl.models.aldt.sweep import ALDTSweep
from ldt_ppl.models.base import Model, Update
from ldt_ppl.models.ldt import model as ldt
from ldt_ppl.models.predict import PointEstimate, Predictor
from ldt_ppl.models.state import Point, Problem, State, Statistics, Theta
from ldt_ppl.statespace.dynamics import Dynamics, Paths
from ldt_ppl.video.series import Series


def _unpacked(theta: Theta) -> tuple[Dynamics, np.ndarray, np.ndarray]:
    return theta.dynamics, theta.loadings, theta.noise_var


class ALDT(Model):
    name, parameters, sweep = "aldt", ("loadings",), ALDTSweep
    latents = {"labels": ("row", "col")}
    state_dim, sweeps = 4, 10
    state_dims = (1, 2, 4, 6)  # its cost grows with the cube
    tol = 3e-3  # its EM creeps on long after its labels have settled

    def floats_for_gaps(self, k: int, frames: int) -> float:
        return 2.0 * frames

    def start(self, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
        state = ldt.MODEL.start(problem, labels, k, n)
        return replace(state, paths=Paths(state.paths.mean[..., :0]))

    def path_log_prior(self, theta: Theta, paths: Paths, edges: np.ndarray) -> float:
        return 0.0

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        labels = np.stack([point["labels"].ravel() for point in draws])
        return self._statistics(problem, theta, frequencies(labels, len(theta.noise_var)))

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        table = pixel_paths.table(problem.series, *_unpacked(state.theta))
        return table, lambda probs: self.update(problem, replace(state, probs=probs))

    def update(self, problem: Problem, state: State) -> tuple[State, Statistics]:
        return state, self._statistics(problem, state.theta, state.probs)

    def _statistics(self, problem: Problem, theta: Theta, probs: np.ndarray) -> Statistics:
        sums, loadings, squares = pixel_paths.sums_and_loadings(
            problem.series, *_unpacked(theta), probs, "loadings" not in problem.fixed
        )
        return Statistics(sums, squares, problem.values(probs), loadings)

    def predictor(self, fitted: PointEstimate, series: Series) -> Predictor:
        return ALDTPredictor(fitted, series)


class ALDTWithStates(ALDT):
    """For the graph that keeps each pixel's states."""

    latents = {"labels": ("row", "col"), "states": ("row", "col", "time", "state")}
    with_labels = ("states",)


MODEL = ALDT()
