"""The three models as EM sees them. Each supplies its graph, a table of log-likelihoods, an
update of the states, and sufficient statistics. Nothing else asks which model it has."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from ldt_ppl.builders import aldt_model, hierarchical_model, ldt_model
from ldt_ppl.inference.problem import Problem, State, Statistics, Theta
from ldt_ppl.kernels import chain, hierarchical, layered, pixelwise
from ldt_ppl.kernels.dynamics import Paths, add_up
from ldt_ppl.labels import potts
from ldt_ppl.steps.reader import Point

# Given new label probabilities: the state with them and with q(X) updated, and its statistics.
type Update = Callable[[np.ndarray], tuple[State, Statistics]]


class Family:
    name: str
    build: Callable[..., pm.Model]
    has_loadings = True  # as parameters
    has_paths = True  # one for each layer

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        """The (K, N) log-likelihoods, expected under `state.paths`, and the rest of the E-step."""
        raise NotImplementedError

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        raise NotImplementedError

    def pixel_models(self, problem: Problem, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Each series' loadings (M, n) and each pixel's scale (N,), in its likeliest layer."""
        layers = problem.series.per_series(state.labels(problem.field))
        return _loadings(state.theta)[layers, np.arange(len(layers))], np.ones(state.probs.shape[1])


def _loadings(theta: Theta) -> np.ndarray:
    assert theta.loadings is not None
    return theta.loadings


def _paths(state: State) -> Paths:
    assert state.paths is not None
    return state.paths


def _values(problem: Problem, probs: np.ndarray) -> np.ndarray:
    return probs @ problem.series.per_pixel(problem.series.count)


def _mean[S: tuple](sums: list[S]) -> Any:
    return type(sums[0])(*(field / len(sums) for field in add_up(sums)))


def _frequencies(labels: np.ndarray, n_layers: int) -> np.ndarray:
    return np.stack([np.mean(labels == j, axis=0) for j in range(n_layers)])


def with_states(state: State, probs: np.ndarray, evidence: chain.Evidence) -> State:
    theta = state.theta
    conditional = chain.condition(theta.dynamics, evidence.over(theta.noise_var))
    return State(theta, probs, chain.moments(conditional), chain.entropy(conditional))


class LDT(Family):
    name = "ldt"
    build = staticmethod(ldt_model)

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        series, loadings = problem.series, _loadings(state.theta)

        def update(probs: np.ndarray) -> tuple[State, Statistics]:
            new = with_states(state, probs, layered.evidence(series, probs, loadings)[0])
            paths = _paths(new)
            best = loadings if "loadings" in problem.fixed else layered.regress(series, paths)
            squares = np.vecdot(series.per_series(probs), layered.residuals(series, paths, best))
            return new, Statistics(paths.sums(), squares, _values(problem, probs), best)

        return layered.table(series, _paths(state), loadings, state.theta.noise_var), update

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        pairs = [(point["labels"].ravel(), point["states"]) for point in draws]
        labels, states = map(np.stack, zip(*pairs, strict=True))
        held = theta.loadings if "loadings" in problem.fixed else None
        loadings, squares = layered.maximize_from_draws(problem.series, labels, states, held)
        values = _values(problem, _frequencies(labels, len(squares)))
        return Statistics(_mean([Paths(x).sums() for x in states]), squares, values, loadings)


class ALDT(Family):
    name = "aldt"
    build = staticmethod(aldt_model)
    has_paths = False

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        theta = state.theta

        def update(probs: np.ndarray) -> tuple[State, Statistics]:
            return replace(state, probs=probs), self._statistics(problem, theta, probs)

        table = pixelwise.table(problem.series, theta.dynamics, _loadings(theta), theta.noise_var)
        return table, update

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        labels = np.stack([point["labels"].ravel() for point in draws])
        return self._statistics(problem, theta, _frequencies(labels, len(theta.noise_var)))

    def _statistics(self, problem: Problem, theta: Theta, probs: np.ndarray) -> Statistics:
        free = "loadings" not in problem.fixed
        sums, loadings, squares = pixelwise.sums_and_loadings(
            problem.series, theta.dynamics, _loadings(theta), theta.noise_var, probs, free
        )
        return Statistics(sums, squares, _values(problem, probs), loadings)


class Hierarchical(Family):
    name = "hierarchical"
    build = staticmethod(hierarchical_model)
    has_loadings = False

    def _collapse(self, problem: Problem, state: State) -> hierarchical.Collapsed:
        theta = state.theta
        return hierarchical.Collapsed(problem.series, _paths(state), theta.noise_var, theta.dof)

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        collapsed = self._collapse(problem, state)

        def update(probs: np.ndarray) -> tuple[State, Statistics]:
            sums = collapsed.expected_sums(probs)
            new = with_states(state, probs, sums.evidence)
            paths = _paths(new)
            return new, Statistics(paths.sums(), sums.squares(paths), sums.values, pixels=sums)

        return collapsed.table, update

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        k, n = theta.dynamics.initial_mean.shape
        pixels, paths, squares = [], [], []
        for point in draws:  # one at a time: the loadings are large
            member, loadings = potts.one_hot(point["labels"], k), point["loadings"].reshape(-1, n)
            inverse_scales, x = 1 / point["scales"].ravel(), Paths(point["states"])
            sums = hierarchical.pixel_sums(problem.series, member, inverse_scales, [loadings] * k)
            pixels.append(sums)
            paths.append(x.sums())
            squares.append(sums.squares(x))
        sums = _mean(pixels)
        return Statistics(_mean(paths), np.mean(squares, axis=0), sums.values, pixels=sums)

    def pixel_models(self, problem: Problem, state: State) -> tuple[np.ndarray, np.ndarray]:
        collapsed, labels = self._collapse(problem, state), state.labels(problem.field)
        layers = problem.series.per_series(labels)
        loadings = np.zeros((len(layers), _paths(state).mean.shape[-1]))
        for j in range(len(state.probs)):
            loadings[layers == j] = collapsed.mean_loadings(j)[layers == j]
        return loadings, collapsed.rate[labels, np.arange(len(labels))] / collapsed.shape


FAMILIES = {family.name: family for family in (Hierarchical(), LDT(), ALDT())}
