"""`monitor` is `monitor_model` run forwards."""

import numpy as np
import pymc as pm
import pytest
from watched import TRAIN, f_measure, fit_of, painted, shore, square

import ldt_ppl as ldt
from ldt_ppl.monitoring.watch import Watch

VIDEO, WALKER = shore(TRAIN + 3, color=True), square(3, 19, {0: 20, 1: 22, 2: 24})
NEW = painted(VIDEO[TRAIN:], WALKER, [235, 200, 90])


@pytest.fixture(scope="module")
def fit():
    """Something passed in training, so every kind of look has weight."""
    return fit_of(painted(VIDEO[:TRAIN], square(TRAIN, 4, {t: 2 * t for t in range(TRAIN)})))


def test_the_evidence_is_the_graphs_likelihood_ratio(fit):
    graph, watch = ldt.monitor_model(fit, NEW[:1]), Watch(fit, 0.001, False)
    found = np.log(watch.watcher.look.ratio(watch.watcher.steadied(watch.levels.of(NEW[0]))[0]))
    logp = graph.compile_logp(graph["video"], mode="FAST_COMPILE")
    staying = logp({"labels": np.zeros((1, *found.shape), np.int16)})
    for labels in (WALKER[:1], np.random.default_rng(0).random(WALKER[:1].shape) < 0.1):
        wanted = logp({"labels": labels.astype(np.int16)}) - staying
        assert found[labels[0]].sum() == pytest.approx(wanted, rel=1e-4)
    weights = watch.watcher.look.arrays()[0]
    assert (weights.max(axis=(2, 3)) > 0).all() and np.allclose(weights.sum(axis=1), 1)


def test_its_draws_agree_with_the_monitor(fit):
    found = fit.monitor(NEW)["foreground"].values
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
    with ldt.monitor_model(fit, NEW):
        start = {"labels": np.zeros(WALKER.shape, np.int16)}
        idata = pm.sample(5, tune=30, chains=1, initvals=start, **options)
    assert f_measure(idata.posterior["labels"].values[0].mean(axis=0) > 0.5, found) > 0.9
