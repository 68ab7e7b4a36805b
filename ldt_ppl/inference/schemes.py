"""The E-steps. A scheme runs one for EM, and draws from the last posterior."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pymc.step_methods.compound import CompoundStep
from scipy.special import entr

from ldt_ppl.inference import defaults
from ldt_ppl.inference.families import Family
from ldt_ppl.inference.problem import Problem, State, Statistics
from ldt_ppl.kernels import chain, dynamics
from ldt_ppl.kernels.dynamics import Paths
from ldt_ppl.labels import potts
from ldt_ppl.labels.stats import draw_stats
from ldt_ppl.params import Params
from ldt_ppl.steps.methods import FFBS, MRF
from ldt_ppl.steps.reader import Point

type Draw = tuple[Point, dict[str, float]]

BURN_IN = 3  # sweeps that take each chain of the last E-step away from their common start
SMALL_VIDEO = 200_000  # values; with fewer, sweeps are cheap and noisy, so an E-step takes more


class Step(NamedTuple):
    state: State
    statistics: Statistics
    objectives: dict[str, np.ndarray]  # for the history: one value, or one for each draw


class Scheme:
    name: str
    watched: str  # the objective that the stopping rule looks at

    def __init__(self, family: Family, problem: Problem, state: State, label_update: str) -> None:
        self.family, self.problem = family, problem

    def expect(self, state: State, rng: np.random.Generator) -> Step:
        raise NotImplementedError

    def finish(self, state: State) -> State:
        """Bring the posterior up to date with the last M-step."""
        return state

    def draw(self, state: State, count: int, rng: np.random.Generator) -> Iterator[Draw]:
        """One chain of the last E-step."""
        raise NotImplementedError

    def label_probs(self, state: State, labels: np.ndarray) -> np.ndarray:
        """(K, N), given the (draw, N) labels of all chains."""
        return np.stack([np.mean(labels == j, axis=0) for j in range(len(state.probs))])


class Gibbs(Scheme):
    """Drives the same graph and the same step objects as `pm.sample` does."""

    name = "gibbs"
    # The log joint can climb for ever, as the noise of a state that nothing needs shrinks away.
    watched = "data_log_likelihood"

    def __init__(self, family: Family, problem: Problem, state: State, label_update: str) -> None:
        super().__init__(family, problem, state, label_update)
        series, shape = problem.series, problem.frame_shape
        params = Params(**state.theta.arrays(shape), dof=state.theta.dof)
        mask = ~problem.field.inside.reshape(shape[:2])
        self.model = family.build(np.zeros((1, *shape)), params, problem.prior, mask=mask)
        # The graph borrows the centred series, so the video is held only once.
        self.model.set_dim("time", series.n_frames)
        for name, array in (("frames", series.values), ("seen", series.seen)):
            self.model[name].set_value(array.T.reshape(-1, *shape), borrow=True)
        steps = [MRF(model=self.model, label_update=label_update)]
        self.steps = CompoundStep(steps + [FFBS(model=self.model)] if family.has_paths else steps)
        extra = min(SMALL_VIDEO / series.count.sum(), 5.0)
        self.sweeps = round(defaults.SWEEPS[family.name] * max(extra, 1.0))

    def _sweep(self, state: State, count: int, rng: np.random.Generator) -> Iterator[Draw]:
        shape = self.problem.frame_shape
        for name, array in state.theta.arrays(shape).items():
            self.model[name].set_value(array, borrow=True)
        point = {"labels": state.labels(self.problem.field).reshape(shape[:2])}
        if state.paths is not None:
            point["states"] = state.paths.mean
            if not self.family.has_loadings:  # the first step draws these afresh
                point["scales"] = np.ones(shape[:2])
                point["loadings"] = np.broadcast_to(0.0, (*shape, state.paths.mean.shape[-1]))
        self.steps.setup_chain(rng, tune=0, draws=count)
        for _ in range(count):
            point, stats = self.steps.step(point)
            yield point, stats[0]

    def expect(self, state: State, rng: np.random.Generator) -> Step:
        numbers, last = [], {}

        def points() -> Iterator[Point]:
            for point, stats in self._sweep(state, self.sweeps, rng):
                numbers.append([stats["log_joint"], stats[self.watched]])
                last.update(point)
                yield point

        statistics = self.family.from_draws(self.problem, state.theta, points())
        paths = Paths(last["states"]) if self.family.has_paths else None
        new = State(state.theta, potts.one_hot(last["labels"], len(state.probs)), paths)
        log_joint, likelihood = np.transpose(numbers)
        return Step(new, statistics, {"log_joint": log_joint, self.watched: likelihood})

    def draw(self, state: State, count: int, rng: np.random.Generator) -> Iterator[Draw]:
        for index, draw in enumerate(self._sweep(state, BURN_IN + count, rng)):
            if index >= BURN_IN:
                yield draw


class Variational(Scheme):
    """Structured mean field: q(X) Π q(zᵢ), with what belongs to one pixel exact given its label."""

    name = "variational"
    watched = "bound"

    def expect(self, state: State, rng: np.random.Generator | None = None) -> Step:
        field = self.problem.field
        table, update = self.family.mean_field(self.problem, state)
        probs = potts.mean_field_sweep(
            field, table, potts.mean_field_sweep(field, table, state.probs)
        )
        bound = np.vdot(probs, table) + potts.expected_log_prior(field, probs) + entr(probs).sum()
        bound += _state_log_prior(state) + state.entropy
        return Step(*update(probs), {self.watched: np.array([bound])})

    def finish(self, state: State) -> State:
        return self.expect(state).state

    def draw(self, state: State, count: int, rng: np.random.Generator) -> Iterator[Draw]:
        field = self.problem.field
        labels, thresholds = state.labels(field), np.cumsum(state.probs[:-1], axis=0)
        drawn, table = state, None
        markov = None if state.paths is None else _as_chain(state.paths)
        for _ in range(count):
            before, passed = labels, np.sum(rng.random(len(labels)) >= thresholds, axis=0)
            labels = np.where(field.inside, passed, -1).astype(np.int8)
            point = {"labels": labels.reshape(self.problem.frame_shape[:2])}
            if markov is not None:
                point["states"] = chain.sample(markov, rng.standard_normal(markov.offset.shape))
                drawn, table = replace(state, paths=Paths(point["states"])), None
            if table is None:
                table = self.family.mean_field(self.problem, drawn)[0]
            yield point, draw_stats(field, table, labels, before, _state_log_prior(drawn))

    def label_probs(self, state: State, labels: np.ndarray) -> np.ndarray:
        return state.probs


def _state_log_prior(state: State) -> float:
    if state.paths is None:
        return 0.0
    return dynamics.log_density(state.theta.dynamics, state.paths.sums())


def _as_chain(paths: Paths) -> chain.Conditional:
    """The Markov chain that has these moments."""
    assert paths.cov is not None and paths.lag_cov is not None
    gain, offset, cov = np.zeros(paths.cov.shape), paths.mean.copy(), paths.cov.copy()
    gain[:, 1:] = paths.lag_cov @ np.linalg.pinv(paths.cov[:, :-1], hermitian=True)
    offset[:, 1:] -= np.matvec(gain[:, 1:], paths.mean[:, :-1])
    cov[:, 1:] -= gain[:, 1:] @ paths.lag_cov.mT
    values, vectors = np.linalg.eigh(cov)
    root = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT
    return chain.Conditional(gain, offset, np.ascontiguousarray(root))


SCHEMES = {scheme.name: scheme for scheme in (Gibbs, Variational)}
