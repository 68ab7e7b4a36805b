"""The E-steps. A scheme runs one for EM, and draws from the last posterior."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ldt_ppl.labels import potts
from ldt_ppl.labels.matching import frequencies
from ldt_ppl.labels.potts import draw_stats
from ldt_ppl.models.base import Model
from ldt_ppl.models.predict import Rng
from ldt_ppl.models.state import Point, Problem, State, Statistics
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.statespace import chain
from ldt_ppl.statespace.dynamics import Paths

type Draw = tuple[Point, dict[str, float]]

BURN_IN = 3  # sweeps that take each chain of the last E-step away from their common start
GAPS_EVERY = 10  # E-steps between draws of the few gaps of a large video
# Many pixels pin the states, so the last E-step draws them only in every n-th sweep. The others
# need no pass over the video.
LARGE_VIDEO, MOST_REST = 600_000, 4  # values for each step of n, and the largest n
SMALL_VIDEO = 200_000  # values; with fewer, sweeps are cheap and noisy, so an E-step takes more


class Step(NamedTuple):
    state: State
    statistics: Statistics
    objectives: dict[str, np.ndarray]  # for the history: one value, or one for each draw


class Scheme(ABC):
    name: str
    objective: str  # the one that every history of this scheme has

    def __init__(self, model: Model, problem: Problem, state: State, label_update: str) -> None:
        self.model, self.problem = model, problem

    @abstractmethod
    def expect(self, state: State, rng: Rng) -> Step: ...

    def finish(self, state: State) -> State:
        """Bring the posterior up to date with the last M-step."""
        return state

    @abstractmethod
    def draw(self, state: State, count: int, rng: Rng) -> Iterator[Draw]:
        """One chain of the last E-step. Another thread may advance it, beside other chains."""

    def label_probs(self, state: State, labels: np.ndarray) -> np.ndarray:
        """(K, N), given the (draw, N) labels of all chains."""
        return frequencies(labels, len(state.probs))


class Gibbs(Scheme):
    """Runs the sweep that `pm.sample` runs on the model's graph, but needs no graph."""

    name, objective = "gibbs", "data_log_likelihood"

    def __init__(self, model: Model, problem: Problem, state: State, label_update: str) -> None:
        super().__init__(model, problem, state, label_update)
        self.updates, self._turns = potts.LABEL_UPDATES[label_update], itertools.count()
        choices = np.sum(problem.series.reach_of(len(state.probs)).layers >= 0, axis=0)
        inside = problem.field.inside.reshape(-1, len(choices))  # a track has a row for each frame
        self.movable = problem.field._replace(inside=(inside & (choices > 1)).ravel())
        self.sweeps = round(model.sweeps * np.clip(SMALL_VIDEO / problem.series.count.sum(), 1, 5))

    def _sweeps(
        self, state: State, resting: Iterable[Collection[str]], rng: Rng, memo: Memo
    ) -> Iterator[Draw]:
        """One sweep for each set of `resting` unknowns, which draws all the others."""
        model, series, field = self.model, self.problem.series, self.problem.field
        point, stats = model.point(self.problem, state), dict[str, float]()

        def relabel(table: np.ndarray) -> np.ndarray:
            labels = before = point["labels"].astype(np.int16).ravel()
            for update in self.updates:
                labels = update(self.movable, table, labels, rng)
            paths = Paths(point.get("states", state.paths.mean))
            log_prior = model.path_log_prior(state.theta, paths, series.edges)
            stats.update(draw_stats(field, table, labels, before, log_prior))
            return labels

        for held in resting:
            free = [name for name, x in point.items() if x.size and name not in held]
            given = point | {"labels": point["labels"].astype(np.int16)}
            sweep = model.sweep(series, state.theta, given, rng, free, memo=memo)
            with holding_interrupts(), serial_blas():
                sweep.run(relabel)
            point = point | {name: sweep.point[name].reshape(point[name].shape) for name in free}
            yield point, dict(stats)

    def expect(self, state: State, rng: Rng) -> Step:
        numbers, last, turn = [], {}, next(self._turns)
        held = ["gaps"] * (self.problem.series.few_gaps and turn % GAPS_EVERY > 0)

        def points() -> Iterator[Point]:
            for point, stats in self._sweeps(state, [held] * self.sweeps, rng, self.problem.memo):
                numbers.append([stats["log_joint"], stats[self.objective]])
                last.update(point)
                yield point

        statistics = self.model.from_draws(self.problem, state.theta, points())
        objectives = dict(zip(("log_joint", self.objective), np.transpose(numbers), strict=True))
        return Step(self.model.state_at(last, state), statistics, objectives)

    def finish(self, state: State) -> State:
        """Do once what every chain would do first."""
        problem = self.problem
        point = self.model.point(problem, state)
        self.model.label_table(problem.series, state.theta, point, problem.memo)
        return state

    def draw(self, state: State, count: int, rng: Rng) -> Iterator[Draw]:
        series = self.problem.series
        held = ["gaps"] * (series.few_gaps or not len(series.holes[0]))
        rest = [*held, "states", *self.model.with_labels] if held else []
        every = min(series.count.sum() // LARGE_VIDEO + 1, MOST_REST)
        moves = (state.paths.mean.size and not i % every for i in range(BURN_IN + count))
        resting = (held if states_move else rest for states_move in moves)
        sweeps = self._sweeps(state, resting, rng, self.problem.memo.copy())
        return itertools.islice(sweeps, BURN_IN, None)


class Variational(Scheme):
    """Structured mean field: q(X) Π q(zᵢ), with what belongs to one pixel exact given its label."""

    name, objective = "variational", "bound"

    def expect(self, state: State, rng: Rng | None = None) -> Step:
        field, probs = self.problem.field, state.probs
        table, update = self.model.mean_field(self.problem, state)
        for _ in range(2):
            probs = potts.mean_field_sweep(field, table, probs)
        bound = np.vdot(probs, table) + potts.expected_log_prior(field, probs) + entr(probs).sum()
        bound += (
            self.model.path_log_prior(state.theta, state.paths, self.problem.series.edges)
            + state.entropy
        )
        return Step(*update(probs), {self.objective: np.array([bound])})

    def finish(self, state: State) -> State:
        return self.expect(state).state

    def draw(self, state: State, count: int, rng: Rng) -> Iterator[Draw]:
        model, problem, paths, memo = self.model, self.problem, state.paths, Memo()
        point, thresholds = model.point(problem, state), np.cumsum(state.probs[:-1], axis=0)
        markov = chain.with_moments(paths) if paths.mean.size else None
        for _ in range(count):
            before = point["labels"]
            passed = np.sum(rng.random(before.size) >= thresholds, axis=0)
            labels = np.where(problem.field.inside, passed, -1).astype(np.int16)
            point = point | {"labels": labels.reshape(before.shape)}
            if markov is not None:
                paths = Paths(chain.sample(markov, rng.standard_normal(markov.offset.shape)))
                point["states"] = paths.mean
            table = model.label_table(problem.series, state.theta, point, memo)
            log_prior = model.path_log_prior(state.theta, paths, problem.series.edges)
            yield point, draw_stats(problem.field, table, labels, before.ravel(), log_prior)

    def label_probs(self, state: State, labels: np.ndarray) -> np.ndarray:
        return state.probs


SCHEMES: dict[str, type[Scheme]] = {"gibbs": Gibbs, "variational": Variational}
