"""Confined layers must give what unconfined ones give, wherever they reach."""

from dataclasses import replace

import numpy as np
import pytest

import ldt_ppl as ldt
from ldt_ppl import models
from ldt_ppl.labels.potts import RULED_OUT
from ldt_ppl.models.local import stencil
from ldt_ppl.models.local.state import Filled
from ldt_ppl.models.state import ABSENT, Problem
from ldt_ppl.video.reach import MARGIN, Reach
from ldt_ppl.video.series import Series

LABELS = np.zeros((20, 24), int)
for j in range(8):
    LABELS[3 + j // 4 * 9 :, 1 + j % 4 * 6 :][:3, :3] = j + 1
K = 9


def test_small_layers_share_slots_and_reach_their_margin():
    reach = Reach.around(LABELS, K)
    areas = [np.sum(reach.layers[reach.slot[j]] == j) for j in range(K)]
    assert len(reach.layers) == 3 and areas[0] == LABELS.size and areas[6] == (3 + 2 * MARGIN) ** 2
    assert Reach.around(LABELS % 6, 6) is None


def test_with_a_margin_large_layers_reach_that_far_beyond_their_border():
    reach = Reach.around((np.indices((20, 24))[1] >= 10) * 1, 2, margin=4)
    left, right = (reach.layers[reach.slot[j]].reshape(20, 24) == j for j in range(2))
    assert (left == (np.arange(24) < 14)).all() and (right == (np.arange(24) >= 6)).all()


@pytest.mark.parametrize("name", ["local", "hierarchical"])
@pytest.mark.parametrize(("channels", "missing"), [((), 0.0), ((2,), 0.1)])
@pytest.mark.slow
def test_the_table_and_an_em_step_are_those_without_a_reach(name, channels, missing):
    rng, model = np.random.default_rng(0), models.named(name)
    video = rng.standard_normal((16, *LABELS.shape, *channels)).cumsum(axis=0)
    series, reach = (
        Series.from_video(video, 0.0, rng.random(video.shape) >= missing),
        Reach.around(LABELS, K),
    )
    dense, sparse = (Problem.without_prior(replace(series, reach=x), K) for x in (None, reach))
    state = model.start(dense, LABELS, K, 2)
    whole, part = (model.mean_field(problem, state)[0] for problem in (dense, sparse))
    reached = reach.layers[reach.slot] == np.c_[:K]
    np.testing.assert_allclose(part[reached], whole[reached])
    assert (part[~reached] < RULED_OUT / 2).all()
    a, b = (model.maximize(problem, *model.update(problem, state)) for problem in (dense, sparse))
    np.testing.assert_allclose(a.paths.mean, b.paths.mean, atol=1e-6)
    np.testing.assert_allclose(a.theta.noise_var, b.theta.noise_var, rtol=1e-6)


@pytest.mark.parametrize("channels", [(), (2,)])
@pytest.mark.parametrize("changed", ["terms", "opening_var"])
def test_errors_that_are_kept_follow_the_layers_that_change(channels, changed):
    video = np.random.default_rng(0).standard_normal((8, *LABELS.shape, *channels)).cumsum(axis=0)
    series = replace(Series.from_video(video), reach=Reach.around(LABELS, K))
    theta = models.named("local").start(Problem.without_prior(series, K), LABELS, K, 0).theta
    kept, values = Filled(series, theta.mix, ABSENT), getattr(theta, changed).copy()
    assert kept.each(theta) is kept.each(replace(theta, terms=theta.terms.copy()))
    values[[0, 3]] *= 1.1
    theta = replace(theta, **{changed: values})
    found, fresh = kept.each(theta), Filled(series, theta.mix, ABSENT).each(theta)
    np.testing.assert_array_equal(found.values, fresh.values)
    np.testing.assert_array_equal(found.energy, fresh.energy)


@pytest.mark.parametrize("scale", [1.0, 1e-11, 1e9, 1e30])
def test_float32_changes_a_large_video_s_table_by_under_a_hundredth_of_a_nat(monkeypatch, scale):
    rng, model = np.random.default_rng(0), models.named("local")
    video = rng.standard_normal((40, *LABELS.shape)).cumsum(axis=0) + rng.normal(0, 9, (40, 1, 1))
    problem = Problem.without_prior(Series.from_video(scale * video), 2)
    state = model.start(problem, np.minimum(LABELS, 1), 2, 2)
    exact = model.mean_field(problem, state)[0]
    monkeypatch.setattr(stencil, "LARGE", 0)
    found = model.mean_field(Problem.without_prior(problem.series, 2), state)[0]
    assert (found != exact).any() == (scale < 1e30)
    np.testing.assert_allclose(found, exact, rtol=0, atol=0.01)


@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.VideoWarning")
@pytest.mark.slow
def test_gibbs_keeps_small_layers_near_their_start_even_with_no_coupling():
    video = np.random.default_rng(0).standard_normal((12, *LABELS.shape))
    options = {"label_prior": ldt.LabelPrior(0.0), "max_iter": 1, "draws": 3, "progressbar": False}
    fit = ldt.fit(video, init=LABELS, state_dim=1, random_seed=0, **options)
    reach, probs = Reach.around(LABELS, K), fit.label_probs.values.reshape(K, -1)
    assert not probs[reach.layers[reach.slot] != np.c_[:K]].any()
    assert probs[1:, LABELS.ravel() == 0].any()
