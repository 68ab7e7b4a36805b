"""What every model says about itself. The steps, the schemes and prediction ask nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ldt_ppl.labels import potts
from ldt_ppl.models.predict import PointEstimate, Predictor
from ldt_ppl.models.state import INITIAL_FLOOR, Point, Problem, State, Statistics, Theta
from ldt_ppl.models.sweep import Sweep
from ldt_ppl.params import DYNAMICS
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.statespace import chain, dynamics, stationary
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.statespace.linalg import mean_outer
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.series import FLOOR, Series

# Given new label probabilities: the state with them and with q(X) updated, and its statistics.
type Update = Callable[[np.ndarray], tuple[State, Statistics]]

HORIZON = 10  # frames
SETTLING = 3  # rounds in which the parameters adapt to the starting labels before those move


class Model(ABC):
    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]  # the optional fields of `Params` that it needs
    latents: ClassVar[dict[str, tuple[str, ...]]]  # its unknowns, and their dims
    theta: ClassVar[type[Theta]] = Theta
    sweep: ClassVar[type[Sweep]]
    with_labels: ClassVar[tuple[str, ...]] = ()  # those that are drawn in one block with the labels
    # The defaults of `fit`, chosen by measurement.
    state_dim: ClassVar[int | None]  # at most half the number of frames; None is "auto"
    state_dims: ClassVar[tuple[int, ...]] = (1, 2, 4, 8, 15)  # what "auto" chooses from
    worthwhile: ClassVar[float] = 0.01  # nats a value that a larger state must gain there
    sweeps: ClassVar[int]  # in one Gibbs E-step, at least
    tol: ClassVar[float] = 5e-4
    strength: ClassVar[float] = 0.4  # as in `LabelPrior.from_video`

    def floats_per_series(self, k: int, n: int, frames: int) -> float:
        """The most that a fit holds in memory at once."""
        return 2.5 * frames + 5 * k * n

    def floats_for_gaps(self, k: int, frames: int) -> float:
        """What missing values add to that."""
        return 0.0

    def noise_floor(self, problem: Problem) -> float:
        return FLOOR * problem.variance

    def pixel_mean(self, footage: Footage) -> np.ndarray:
        return footage.pixel_mean

    def for_states(
        self, problem: Problem, labels: np.ndarray, k: int, pixels: np.ndarray
    ) -> tuple["Model", Series]:
        """The model by which the state dimension is chosen, and its series of some `pixels`."""
        return self, problem.series.within(0, pixels)

    @abstractmethod
    def start(self, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
        """First parameters and paths for these labels."""

    def start_at(self, problem: Problem, theta: Theta, search: Callable[[], np.ndarray]) -> State:
        """Labels and paths for these parameters. `search` finds labels from the video alone."""
        k, n = theta.dynamics.initial_mean.shape
        paths = Paths(np.zeros((k, problem.series.n_frames, n * ("states" in self.latents))))
        state = State(theta, np.tile(problem.field.inside / k, (k, 1)), paths)
        for _ in range(SETTLING if paths.mean.size else 1):
            state = replace(state, probs=self.likeliest(problem, self.update(problem, state)[0]))
        return state

    def settle(
        self, problem: Problem, state: State, learn: bool, rounds: int = SETTLING
    ) -> tuple[Problem, State]:
        """Let the states adapt to the labels, and the parameters too if they are to `learn`.

        It also sets the floors of Q and S, by the scale of the states.
        """
        covs = state.theta.dynamics.state_cov + state.theta.dynamics.initial_cov
        scale = np.einsum("kaa->k", covs).max() / max(2 * covs.shape[-1], 1)
        problem = replace(problem, state_variance=float(scale))
        for _ in range(rounds if learn or state.paths.mean.size else 0):
            state, stats = self.update(problem, state)
            state = self.maximize(problem, state, stats) if learn else state
        return problem, state

    def labelled(self, problem: Problem, state: State, labels: np.ndarray | None) -> State:
        """With these `labels`, if any are given. A site that has none gets its likeliest."""
        probs = state.probs if labels is None else potts.one_hot(labels, len(state.probs))
        if (blank := problem.field.inside & ~probs.any(axis=0)).any():
            probs = np.where(blank, self.likeliest(problem, state), probs)
        return replace(state, probs=probs)

    def label_table(self, series: Series, theta: Theta, point: Point, memo: Memo) -> np.ndarray:
        """(K, N) log-likelihoods given `point`, with `with_labels` integrated out."""
        return self.sweep(series, theta, point, np.random.default_rng(0), memo=memo).table()

    def point(self, problem: Problem, state: State) -> Point:
        """Where a chain starts from `state`."""
        paths = {"states": state.paths.mean} if state.paths.mean.size else {}
        return {"labels": state.labels(problem.lattice), **paths}

    def state_at(self, point: Point, state: State) -> State:
        """The reverse of `point`."""
        paths = Paths(point.get("states", state.paths.mean))
        return State(state.theta, potts.one_hot(point["labels"], len(state.probs)), paths)

    def path_log_prior(self, theta: Theta, paths: Paths, edges: np.ndarray) -> float:
        return dynamics.log_density(theta.dynamics, paths.sums(edges))

    @abstractmethod
    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        """The Gibbs E-step's statistics."""

    @abstractmethod
    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        """The (K, N) log-likelihoods, expected under `state.paths`, and the rest of the E-step."""

    def update(self, problem: Problem, state: State) -> tuple[State, Statistics]:
        """A mean-field E-step in which the labels stay."""
        return self.mean_field(problem, state)[1](state.probs)

    def likeliest(self, problem: Problem, state: State) -> np.ndarray:
        """Each site's best layer, whatever its neighbours say, as ones and zeros."""
        table = self.mean_field(problem, state)[0]
        return potts.one_hot(table.argmax(axis=0), len(table)) * problem.field.inside

    def maximize(self, problem: Problem, state: State, stats: Statistics) -> State:
        """The M-step: (36) and (74) of the report.

        An empty layer keeps its parameters, unless its path would explode.
        """
        theta, fixed = state.theta, problem.fixed
        occupied = stats.values > 1e-6
        floors = (FLOOR * problem.state_variance, INITIAL_FLOOR * problem.state_variance)
        new = dynamics.maximize(theta.dynamics, stats.paths, fixed, occupied, floors)
        if new.transition.size and not occupied.all() and not fixed & {*DYNAMICS}:
            new = stationary.stabilized(new, new.state_cov + new.initial_cov, among=~occupied)
        noise_var = theta.noise_var.copy()
        if "noise_var" not in fixed:
            estimate = stats.squares[occupied] / stats.values[occupied]
            noise_var[occupied] = np.maximum(estimate, self.noise_floor(problem))
        theta = replace(theta, dynamics=new, loadings=stats.loadings, noise_var=noise_var)
        return replace(state, theta=theta)

    def for_em(self, theta: Theta) -> Theta:
        """Without the parameters that are `concluded`."""
        return theta

    def concluded(self, problem: Problem, state: State) -> Theta:
        """With the parameters that are estimated once, after EM, as no other depends on them."""
        return state.theta

    def loading_spread(self, problem: Problem, state: State) -> np.ndarray:
        """(K, n, n): the mean of c cᵀ over each layer."""
        return mean_outer(problem.series.per_series(state.probs), state.theta.loadings)

    def forecast_entropy(self, problem: Problem, state: State) -> np.ndarray:
        """The entropy of a typical pixel's next frames, (K,), in nats a value and up to a constant.

        As in a stabilised forecast, the variance stays below the layer's own.
        """
        dyn = state.theta.dynamics
        gram = self.loading_spread(problem, state)
        series = problem.series
        ahead = chain.propagate(dyn, dyn.initial_mean, 0 * dyn.state_cov, HORIZON).cov
        own = state.probs @ series.per_pixel(series.energy) / (problem.values(state.probs) + 1)
        variance = np.minimum(np.sum(gram[:, None] * ahead, axis=(2, 3)), own[:, None])
        return np.log(variance + state.theta.noise_var[:, None]).mean(axis=1) / 2

    def fitted(
        self, series: Series, theta: Theta, labels: np.ndarray, paths: Paths
    ) -> PointEstimate:
        """Each pixel's own model, in the layer that the flat `labels` give it."""
        layers = series.per_series(labels)
        loadings = theta.loadings[layers, np.arange(len(layers))]
        return PointEstimate(theta, labels, loadings, np.ones(len(labels)))

    @abstractmethod
    def predictor(self, fitted: PointEstimate, series: Series) -> Predictor:
        """The fitted model, given a clip: the one that it learned from, or any other."""
