"""The one EM loop, its stopping rule and its last E-step."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from ldt_ppl.inference.problem import State, maximize
from ldt_ppl.inference.schemes import Scheme
from ldt_ppl.runtime.progress import Report

WINDOW = 3
INTERRUPTED_DRAWS = 4
_DRAW_DIMS = {"labels": ("row", "col"), "states": ("layer", "time", "state")}


@dataclass(frozen=True)
class Limits:
    max_iter: int
    tol: float
    draws: int
    chains: int


class _Row(NamedTuple):
    objectives: dict[str, np.ndarray]
    changed: float
    noise_var: np.ndarray


class Outcome(NamedTuple):
    state: State  # its probabilities are those of the last E-step
    history: xr.Dataset
    idata: xr.DataTree


def has_converged(objectives: list[np.ndarray], enough: float) -> bool:
    """Compare the last `WINDOW` iterations with those before. EM has converged when the gain per
    iteration is below `enough`, or the whole gain is within two Monte Carlo standard errors."""
    if len(objectives) < 2 * WINDOW:
        return False
    recent = objectives[-2 * WINDOW :]
    means = np.array([values.mean() for values in recent])
    gain = means[WINDOW:].mean() - means[:WINDOW].mean()
    error = np.sqrt(
        2 / WINDOW * np.mean([_standard_error(values) ** 2 for values in recent[WINDOW:]])
    )
    return bool(abs(gain) < max(WINDOW * enough, 2 * error))


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0


def run(
    scheme: Scheme, state: State, limits: Limits, rng: np.random.Generator, report: Report
) -> Outcome:
    """Iterate, then draw from the posterior at the last parameters. Ctrl-C keeps the last whole
    iteration and cuts the draws short; a second one gets through."""
    problem = scheme.problem
    enough = limits.tol * problem.series.count.sum()
    rows: list[_Row] = []
    stop = "max_iter"
    try:
        while stop == "max_iter" and len(rows) < limits.max_iter:
            report("EM", len(rows), None)
            step = scheme.expect(state, rng)
            new = maximize(problem, step.state, step.statistics)
            changed = np.abs(new.probs - state.probs).sum() / (2 * problem.field.inside.sum())
            state, rows = new, [*rows, _Row(step.objectives, changed, new.theta.noise_var)]
            if enough and has_converged([row.objectives[scheme.watched] for row in rows], enough):
                stop = "converged"
        state, idata = _last_step(scheme, state, limits.draws, limits.chains, rng, report)
    except KeyboardInterrupt:
        stop, draws = "interrupted", min(limits.draws, INTERRUPTED_DRAWS)
        state, idata = _last_step(scheme, state, draws, limits.chains, rng, report)
    history = _history(rows, scheme.watched, len(state.probs))
    return Outcome(state, history.assign_attrs(stop=stop), idata)


def _history(rows: list[_Row], watched: str, n_layers: int) -> xr.Dataset:
    names = rows[0].objectives if rows else [watched]
    columns = {name: [row.objectives[name].mean() for row in rows] for name in names}
    columns["standard_error"] = [_standard_error(row.objectives[watched]) for row in rows]
    columns["labels_changed"] = [row.changed for row in rows]
    noise_var = np.reshape([row.noise_var for row in rows], (-1, n_layers))
    return xr.Dataset(
        {name: ("iteration", column) for name, column in columns.items()},
        coords={"iteration": np.arange(1, len(rows) + 1)},
    ).assign(noise_var=(("iteration", "layer"), noise_var))


def _last_step(
    scheme: Scheme, state: State, draws: int, chains: int, rng: np.random.Generator, report: Report
) -> tuple[State, xr.DataTree]:
    began, state = time.perf_counter(), scheme.finish(state)
    posterior: dict[str, np.ndarray] = {}
    stats: dict[str, np.ndarray] = {}
    for chain, chain_rng in enumerate(rng.spawn(chains)):
        for draw, (point, numbers) in enumerate(scheme.draw(state, draws, chain_rng)):
            report("Drawing", chain * draws + draw, chains * draws)
            kept = {name: point[name] for name in _DRAW_DIMS if name in point}
            for group, values in ((posterior, kept), (stats, numbers)):
                for name, value in values.items():
                    if name not in group:
                        shape, dtype = np.shape(value), np.asarray(value).dtype
                        group[name] = np.empty((chains, draws, *shape), dtype)
                    group[name][chain, draw] = value
    attrs = {
        "inference_library": "ldt_ppl",
        "inference": scheme.name,
        "sampling_time": time.perf_counter() - began,
    }
    groups = {"posterior": _dataset(posterior, attrs), "sample_stats": _dataset(stats, attrs)}
    probs = scheme.label_probs(state, posterior["labels"].reshape(chains * draws, -1))
    return State(state.theta, probs, state.paths, state.entropy), xr.DataTree.from_dict(groups)


def _dataset(arrays: dict[str, np.ndarray], attrs: dict) -> xr.Dataset:
    dataset = xr.Dataset(
        {name: (("chain", "draw", *_DRAW_DIMS.get(name, ())), x) for name, x in arrays.items()},
        attrs=attrs,
    )
    return dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
