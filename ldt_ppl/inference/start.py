"""From a label image, from parameters or from both, to a state that EM can iterate."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from ldt_ppl.inference import defaults
from ldt_ppl.inference.families import Family
from ldt_ppl.inference.problem import FLOOR, Problem, State, Theta, maximize
from ldt_ppl.kernels import layered, spectrum
from ldt_ppl.kernels.dynamics import Dynamics, Paths
from ldt_ppl.kernels.linalg import floored
from ldt_ppl.labels import potts
from ldt_ppl.params import Params

SAMPLE = 4000  # series per layer that the PCA looks at
POWER_STEPS = 3


def _principal_paths(y: np.ndarray, n: int, floor: float) -> tuple[np.ndarray, float]:
    """Probabilistic PCA of (rows, T) series: X and r such that Cov(y) ≈ XXᵀ + rI. Subspace
    iteration keeps the cost linear in T; its starting directions are arbitrary, and constant."""
    frames = y.shape[1]
    arbitrary = np.random.default_rng(0).standard_normal((frames, min(n + 8, frames)))
    basis = np.linalg.qr(arbitrary).Q
    for _ in range(POWER_STEPS):
        basis = np.linalg.qr(y.T @ (y @ basis) / len(y) + floor * basis).Q
    scores = y @ basis
    values, vectors = np.linalg.eigh(scores.T @ scores / len(y))
    total = np.vdot(y, y) / len(y)
    noise = max((total - values[-n:].sum()) / (frames - n), 1e-3 * total / frames, floor)
    strength = np.sqrt(np.maximum(values[-n:] - noise, 0.1 * noise))
    return (basis @ vectors[:, -n:] * strength)[:, ::-1], noise


def _least_squares(x: np.ndarray) -> Dynamics:
    """Dynamics of (K, T, n) paths, with a little ridge, and a first state like any other."""
    spread = x.mT @ x / x.shape[1]
    before, after = x[:, :-1], x[:, 1:]
    a = np.linalg.solve(before.mT @ before + 0.1 * spread, before.mT @ after).mT
    errors = after - before @ a.mT
    q = floored(errors.mT @ errors / errors.shape[1] + 1e-3 * spread, 0.0)
    return Dynamics(a, q, np.zeros(a.shape[:2]), floored(spread, 0.0))


def from_labels(family: Family, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
    """Each layer's PCA. The hierarchical model's is of series brought to a common contrast."""
    series, floor = problem.series, FLOOR * problem.variance
    layers, alive = series.per_series(labels.ravel()), series.count > 0
    paths, noise_var = np.empty((k, series.n_frames, n)), np.empty(k)
    for j in range(k):
        member = alive & (layers == j)
        rows = np.flatnonzero(member if member.any() else alive)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE)).astype(int)]
        y = series.values[rows] * np.sqrt(series.n_frames / series.count[rows, None])
        if not family.has_loadings:
            variance = np.mean(y**2, axis=1)
            weights = 1 / (variance + 0.1 * np.median(variance) + 1e-3 * variance.mean() + floor)
            y *= np.sqrt(weights / weights.mean())[:, None]
        paths[j], noise_var[j] = _principal_paths(y, n, floor)
    loadings = None
    if family.has_loadings:
        paths /= np.sqrt(np.mean(paths**2, axis=1, keepdims=True))
        loadings = layered.regress(series, Paths(paths))
    theta = Theta(_least_squares(paths), loadings, noise_var, Params.dof)
    return State(theta, potts.one_hot(labels, k), Paths(paths) if family.has_paths else None)


def from_params(family: Family, problem: Problem, theta: Theta, labels: np.ndarray | None) -> State:
    """Given parameters, and the labels that go with them. Loadings can do without labels."""
    k, n = theta.dynamics.initial_mean.shape
    if labels is not None:
        return replace(from_labels(family, problem, labels, k, n), theta=theta)
    paths = Paths(np.zeros((k, problem.series.n_frames, n))) if family.has_paths else None
    state = State(theta, np.tile(problem.field.inside / k, (k, 1)), paths)
    for _ in range(defaults.SETTLING if family.has_paths else 1):
        if family.has_paths:
            state, _ = family.mean_field(problem, state)[1](state.probs)
        state = replace(state, probs=_likeliest(family, problem, state))
    return state


def match_layers(family: Family, problem: Problem, theta: Theta, labels: np.ndarray) -> np.ndarray:
    """Renumber `labels` so that each region gets the layer of `theta` with the nearest spectrum."""
    k, n = theta.dynamics.initial_mean.shape
    eye, frequencies = np.broadcast_to(np.eye(n), (k, n, n)), np.linspace(0.02, 0.5, 25)
    own, given = (
        np.log(spectrum.power(t.dynamics, eye, frequencies) + t.noise_var[:, None])
        for t in (from_labels(family, problem, labels, k, n).theta, theta)
    )
    _, order = linear_sum_assignment(np.sum((own[:, None] - given) ** 2, axis=-1))
    return np.where(labels >= 0, order[labels], -1).astype(np.int8)


def _likeliest(family: Family, problem: Problem, state: State) -> np.ndarray:
    table = family.mean_field(problem, state)[0]
    return potts.one_hot(table.argmax(axis=0), len(table)) * problem.field.inside


def settle(family: Family, problem: Problem, state: State, learn: bool) -> State:
    """Let the states, and the parameters if they are to `learn`, adapt to the labels. Then label
    any pixel that has no label yet."""
    for _ in range(defaults.SETTLING if family.has_paths or learn else 0):
        state, stats = family.mean_field(problem, state)[1](state.probs)
        if learn:
            state = maximize(problem, state, stats)
    if (blank := problem.field.inside & ~state.probs.any(axis=0)).any():
        state = replace(
            state, probs=np.where(blank, _likeliest(family, problem, state), state.probs)
        )
    return state


def state_variance(theta: Theta) -> float:
    """The scale of the states, against which the floors of Q and S are set."""
    covs = theta.dynamics.state_cov + theta.dynamics.initial_cov
    return float(np.einsum("kaa->k", covs).max() / (2 * covs.shape[-1]))
