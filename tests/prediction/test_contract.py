"""Results follow from the parameters, and `score` and `synthesize` use the graph's law."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from cases import DYNAMICS, quick_fit
from scipy import stats

import ldt_ppl as ldt
from ldt_ppl.errors import InputError
from ldt_ppl.prediction.common import estimates_of

SCENE = ldt.datasets.simulate(2, shape=(6, 8), frames=44, state_dim=2, random_seed=0)
_RNG = np.random.default_rng(0)
VIDEO = SCENE["video"].values[..., None] * [1, 0.5] + 0.5 * _RNG.normal(size=(44, 6, 8, 2))
VIDEO += 3 * np.sin(2.6 * np.arange(44))[:, None, None, None]
VIDEO[:38][_RNG.random((38, 6, 8, 2)) < 0.05] = np.nan
VIDEO[0, 0, 0, 0] = np.nan

USES = {
    "score": lambda fit: fit.score(VIDEO[40:]),
    "forecast": lambda fit: fit.forecast(2).to_dataarray(),
    "reconstruct": lambda fit: fit.reconstruct().to_dataarray(),
    "synthesize": lambda fit: fit.synthesize(3, random_seed=0),
    "dynamics": lambda fit: ldt.diagnostics.dynamics(fit)["spectrum"],
}
# The spectrum takes the states' power from their path, and is that of the first channel. A filled
# gap is a conditional mean, which the noise's tails don't enter.
UNAFFECTED = {
    "dynamics": {"state_cov", "initial_mean", "initial_cov", "noise_dof"},
    "reconstruct": {"noise_dof"},
}
ALDT_FORGETS = {"initial_mean", "initial_cov"}  # over 40 frames, each pixel's filter does


@cache
def fitted(model):
    return quick_fit(VIDEO[:40], 2, model=model, state_dim=2, init=SCENE["labels"], correct=False)


def changed(name, value):
    if name == "color_mix":
        return value + 0.3 * np.tri(2, k=-1)
    return value + 1 if name in ("initial_mean", "pixel_mean", "noise_dof") else 0.9 * value


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("model", ["local", "hierarchical", "ldt", "aldt"])
def test_each_parameter_changes_each_result_that_depends_on_it(model, use):
    fit = fitted(model)
    names = {name for name, x in vars(fit.params).items() if x is not None}
    assert ("line_frequency" in names) == (model in ("local", "hierarchical"))
    names -= UNAFFECTED.get(use, set()) | (set() if "line_frequency" in names else {"dof"})
    names -= set() if use == "reconstruct" else ALDT_FORGETS
    names -= {"pixel_mean"} if use == "dynamics" else set()
    before = USES[use](fit)
    assert before.equals(USES[use](fit.with_params()))
    edits = {
        name: fit.with_params(**{name: changed(name, getattr(fit.params, name))}) for name in names
    }
    assert [
        name for name, edit in edits.items() if np.allclose(USES[use](edit), before, 1e-9, 0)
    ] == []


def test_the_monitor_reads_the_means_and_the_terms():
    """It follows each pixel's scale itself, and new frames don't continue the fitted states."""
    video = ldt.datasets.rings(2, shape=(40, 40), frames=36, random_seed=0)["video"].values
    fit = quick_fit(video[:24], 1, model="local", state_dim=0, max_iter=1)
    before = fit.monitor(video[24:])["surprise"]
    assert before.equals(fit.with_params().monitor(video[24:])["surprise"])
    for name in ("pixel_mean", "local_terms"):
        edit = fit.with_params(**{name: changed(name, getattr(fit.params, name))})
        assert not np.allclose(edit.monitor(video[24:])["surprise"], before)


def test_the_predictive_check_sees_edited_terms():
    fit, options = fitted("local"), {"replicates": 5, "random_seed": 0, "progressbar": False}
    checks = (
        ldt.diagnostics.predictive_check(x, **options)
        for x in (fit, fit.with_params(local_terms=0))
    )
    assert not next(checks).replicated.equals(next(checks).replicated)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"noise": 1}, "noise_var"),
        ({"noise_var": [1, 2, 3]}, "shape"),
        ({"loadings": np.ones((2, 6, 8, 2, 2))}, "no parameter"),
    ],
)
def test_a_bad_edit_is_named(fields, message):
    with pytest.raises(InputError, match=message):
        fitted("local").with_params(**fields)


@pytest.fixture(scope="module", params=[0, 1])
def known_states(request):
    """A local fit whose states, if it has any, are a known constant."""
    video = np.random.default_rng(1).standard_t(4, (24, 9, 10, 2)).cumsum(axis=2)
    fit = quick_fit(
        video[:20], 2, model="local", state_dim=request.param, init=np.indices((9, 10))[1] > 4
    )
    if request.param:
        fit = fit.with_params(**dict(zip(DYNAMICS, (1.0, 1e-14, 0.5, 1e-14), strict=True)))
        fit = replace(fit, states=0 * fit.states + 0.5)
    estimates = estimates_of(fit)[0]
    point = {"labels": fit.labels.values, "scales": estimates.scales.reshape(9, 10)}
    if request.param:
        point |= {"loadings": estimates.loadings.reshape(9, 10, 2, 1)}
    return (
        fit,
        video,
        lambda frames: point | ({"states": np.full((2, frames, 1), 0.5)} if request.param else {}),
    )


def test_the_score_is_the_graphs_logp(known_states):
    fit, video, point = known_states

    def logp(frames):
        graph = ldt.local_model(video[:frames], fit.params)
        return graph.compile_logp(graph["video"], mode="FAST_COMPILE")(point(frames))

    assert fit.score(video[20:]).sum() == pytest.approx(logp(24) - logp(20), rel=1e-6)


def test_new_video_is_a_draw_from_the_graph(known_states):
    fit, video, point = known_states
    graph = pm.do(ldt.local_model(np.zeros((300, *video.shape[1:])), fit.params), point(300))
    theirs = pm.draw(graph["video"], random_seed=0, mode="FAST_COMPILE")
    ours = fit.synthesize(300, random_seed=0).values
    for measure in (lambda x: x, lambda x: np.diff(x, axis=0), lambda x: np.diff(x, axis=2)):
        sizes = (
            np.median(np.abs(measure(x - fit.params.pixel_mean.values)), axis=(1, 2, 3))[20::2]
            for x in (ours, theirs)
        )
        assert stats.ttest_ind(*sizes).pvalue > 1e-3


def test_a_local_fit_of_format_2_predicts_even_if_its_terms_would_explode():
    fit = ldt.load(Path(__file__).parents[1] / "fixtures/fit-v2-local.nc")
    assert fit.params.local_terms.sizes["offset"] == 40 and fit.params.noise_dof is None
    inside, sd = fit.labels.values >= 0, float(fit.video.std())
    for terms in (fit.params.local_terms, 3 * fit.params.local_terms):
        forecast = fit.with_params(local_terms=terms).forecast(60)
        assert (
            np.abs(forecast["mean"].values - fit.params.pixel_mean.values)[:, inside].std() < 2 * sd
        )
        assert np.isfinite(forecast["upper"].values[:, inside]).all()
