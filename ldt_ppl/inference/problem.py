"""What stays the same during EM, what changes, and the one M-step."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ldt_ppl.distributions.states import DYNAMICS
from ldt_ppl.kernels import dynamics, hierarchical, spectrum
from ldt_ppl.kernels.dynamics import Dynamics, Paths, PathSums
from ldt_ppl.kernels.linalg import floored
from ldt_ppl.labels import potts
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.params import Params
from ldt_ppl.video.series import Series

# Floors, as shares of the video's variance for r, and of the states' for Q and S. Still or
# saturated regions would drive r and Q to zero, and one video says nothing of S.
FLOOR = 1e-6
INITIAL_FLOOR = 1e-2


@dataclass(frozen=True)
class Problem:
    series: Series
    frame_shape: tuple[int, ...]
    prior: LabelPrior
    field: potts.Field
    variance: float
    fixed: frozenset[str] = frozenset()
    state_variance: float = 1.0


@dataclass(frozen=True)
class Theta:
    """`Params` in the kernels' layout."""

    dynamics: Dynamics
    loadings: np.ndarray | None  # (K, M, n)
    noise_var: np.ndarray
    dof: float

    @classmethod
    def of(cls, params: Params) -> "Theta":
        loadings = params.loadings
        if loadings is not None:
            loadings = np.array(loadings).reshape(params.n_layers, -1, params.state_dim)
        arrays = (np.array(getattr(params, name)) for name in DYNAMICS)
        return cls(Dynamics(*arrays), loadings, np.array(params.noise_var), params.dof)

    def arrays(self, frame_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The estimated fields of `Params`, by name."""
        arrays = dict(zip(DYNAMICS, self.dynamics.arrays(), strict=True), noise_var=self.noise_var)
        if self.loadings is not None:
            arrays["loadings"] = self.loadings.reshape(len(self.loadings), *frame_shape, -1)
        return arrays


@dataclass(frozen=True)
class State:
    """Everything that EM carries from one iteration to the next."""

    theta: Theta
    probs: np.ndarray  # (K, N): q(z), or the last draw of the labels as ones and zeros
    paths: Paths | None  # q(X), or the last draw; None in the ALDT
    entropy: float = 0.0  # of q(X)

    def labels(self, field: potts.Field) -> np.ndarray:
        return np.where(field.inside, self.probs.argmax(axis=0), -1).astype(np.int8)


class Statistics(NamedTuple):
    """What an E-step hands to the M-step, for each layer."""

    paths: PathSums
    squares: np.ndarray  # expected sum of squared residuals, at `loadings`
    values: np.ndarray  # expected number of observed values
    loadings: np.ndarray | None = None  # already at their maximum, unless they are fixed
    pixels: hierarchical.PixelSums | None = None


def maximize(problem: Problem, state: State, stats: Statistics) -> State:
    """(36) and (74). An empty layer keeps its parameters, unless its path would explode."""
    theta, fixed = state.theta, problem.fixed
    occupied = stats.values > 1e-6
    floors = (FLOOR * problem.state_variance, INITIAL_FLOOR * problem.state_variance)
    new = dynamics.maximize(theta.dynamics, stats.paths, fixed, occupied, floors)
    if not occupied.all() and not fixed & {*DYNAMICS}:
        new = spectrum.stabilized(new, new.state_cov + new.initial_cov, among=~occupied)
    noise_var = theta.noise_var.copy()
    if "noise_var" not in fixed:
        estimate = stats.squares[occupied] / stats.values[occupied]
        noise_var[occupied] = np.maximum(estimate, FLOOR * problem.variance)
    state = replace(state, theta=Theta(new, stats.loadings, noise_var, theta.dof))
    if stats.pixels is None or fixed & {*DYNAMICS, "noise_var"}:
        return state
    return _expand(problem, state, stats.pixels)


def _expand(problem: Problem, state: State, sums: hierarchical.PixelSums) -> State:
    """PX-EM's change of basis and of scale, applied to the parameters and to the states."""
    basis, alpha = hierarchical.expansion(sums)
    a, q, mu, s = state.theta.dynamics.in_basis(basis).arrays()
    q, s = (floored(cov, FLOOR * problem.state_variance) for cov in (q, s))
    noise_var = np.maximum(alpha * state.theta.noise_var, FLOOR * problem.variance)
    theta = replace(state.theta, dynamics=Dynamics(a, q, mu, s), noise_var=noise_var)
    assert state.paths is not None
    turn = basis[:, None]
    covs = (
        None if c is None else turn @ c @ turn.mT for c in (state.paths.cov, state.paths.lag_cov)
    )
    entropy = state.entropy + problem.series.n_frames * np.linalg.slogdet(basis)[1].sum()
    return State(theta, state.probs, Paths(state.paths.mean @ basis.mT, *covs), entropy)
