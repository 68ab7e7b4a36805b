"""Sweeps and fits of the standard video, against the floor."""

from collections.abc import Callable, Iterator

import numpy as np
import pymc as pm
from pymc.step_methods.compound import CompoundStep

import ldt_ppl as ldt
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
    for j, (x, r) in enumerate(zip(point["states"], params.noise_var.values, strict=True)):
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
    for model, name, limit in (("ldt", "LDT", 3), ("hierarchical", "hierarchical", 5)):
        fitted = ldt.fit(standard_video(), 3, model=model, state_dim=10, random_seed=0)
        sweep = our_sweeper(fitted.to_pymc(), fitted)
        point, stats = sweep()
        np.testing.assert_allclose(
            stats["data_log_likelihood"], plain_log_likelihood(fitted, point)
        )
        ours, base = side_by_side(sweep, floor(), each=20)
        yield at_most(f"One {name} sweep", ours, "the floor", base, limit)


def fit() -> Iterator[str]:
    video, product = standard_video(), floor()
    ours, base = side_by_side(
        lambda: ldt.fit(video, 3, random_seed=0, progressbar=False),
        lambda: [product() for _ in range(200)],
        rounds=3,
    )
    yield at_most("Default `fit`, warm", ours, "the floor", base / 200, 1200)
