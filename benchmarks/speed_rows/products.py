"""Sweeps and fits of the standard video, against the floor."""

from collections.abc import Callable, Iterator

import numpy as np
import pymc as pm
from pymc.step_methods.compound import CompoundStep

import ldt_ppl as ldt
from ldt_ppl.models.state import Theta
from ldt_ppl.statespace.dynamics import Paths
from speed_rows.common import at_most, floor, side_by_side, standard_video


def sweeper(steps: list, point: dict) -> Callable[[], tuple[dict, dict]]:
    """A function that makes one more sweep, as `pm.sample` does, and returns point and stats."""
    compound = CompoundStep(steps)
    compound.setup_chain(np.random.default_rng(0), tune=0, draws=0)

    def sweep() -> tuple[dict, dict]:
        new, stats = compound.step(point)
        point.update(new)
        return new, stats[-1]

    return sweep


def our_sweeper(model: pm.Model, fitted: ldt.Fit) -> Callable[[], tuple[dict, dict]]:
    point = model.initial_point() | {"labels": fitted.labels.values, "states": fitted.states.values}
    point, _ = ldt.MRF(model=model, rng=0).step(point)
    return sweeper([ldt.FFBS(model=model), ldt.MRF(model=model)], point)


def plain_log_likelihood(fitted: ldt.Fit, point: dict) -> float:
    """The data's log-likelihood at a point, from one T×T covariance per layer."""
    from scipy import stats

    params, total = fitted.params, 0.0
    centred = (fitted.video - params.pixel_mean).values
    design = Theta.of(vars(params)).lines.after(Paths(point["states"])).mean
    for j, (x, r) in enumerate(zip(design, params.noise_var.values, strict=True)):
        own = point["labels"] == j
        if params.loadings is None:
            marginal = stats.multivariate_t(shape=x @ x.T + r * np.eye(len(x)), df=params.dof)
            total += marginal.logpdf(centred[:, own].T).sum()
        else:
            total += (
                stats.norm(x @ params.loadings.values[j, own].T, r**0.5)
                .logpdf(centred[:, own])
                .sum()
            )
    return total


def sweeps() -> Iterator[str]:
    for model, limit in (("ldt", 1.8), ("hierarchical", 3), ("local", 6)):
        fitted = ldt.fit(standard_video(), 3, model=model, state_dim=10, max_iter=8, random_seed=0)
        sweep = our_sweeper(fitted.to_pymc(), fitted)
        point, stats = sweep()
        if model != "local":
            np.testing.assert_allclose(
                stats["data_log_likelihood"], plain_log_likelihood(fitted, point)
            )
        ours, base = side_by_side(sweep, floor(), each=20)
        yield at_most(f"One {model.replace('ldt', 'LDT')} sweep", ours, "the floor", base, limit)
        if model == "ldt":
            yield _under_pymc(fitted)


def _under_pymc(fitted: ldt.Fit, draws: int = 300) -> str:
    graph, product, times = fitted.to_pymc(), floor(), []
    start = {"labels": fitted.labels.values, "states": fitted.states.values}
    options = {"chains": 1, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}
    for _ in range(3):
        run = pm.sample(draws, tune=0, model=graph, initvals=start, **options)
        (base,) = side_by_side(product, rounds=5, each=20)
        times.append((run.posterior.attrs["sampling_time"] / draws, base))
    ours, base = np.median(times, axis=0)
    return at_most("An LDT sweep under `pm.sample`, with its trace", ours, "the floor", base, 2.5)


def _fitter(video: np.ndarray, **options: str) -> Callable[[], ldt.Fit]:
    return lambda: ldt.fit(video, 3, random_seed=0, progressbar=False, **options)


def gaps() -> Iterator[str]:
    video = standard_video().astype(np.float32)
    holed = np.where(np.random.default_rng(0).random(video.shape) < 0.2, np.nan, video)
    ours, base = side_by_side(_fitter(holed), _fitter(video), rounds=2)
    yield at_most("Default `fit` with 20% of values missing", ours, "complete", base, 3)
