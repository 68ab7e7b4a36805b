"""`Fit.sample`, its graph, and posterior predictives."""

import copy
import runpy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import oracles
import pymc as pm
import pytest
import xarray as xr
from cases import quick_fit

import ldt_ppl as ldt
from ldt_ppl.errors import InputError, UnsupportedModelError
from ldt_ppl.labels import potts
from ldt_ppl.sampling.chains import by_sampling
from ldt_ppl.video.grid import Lattice

SCENE = ldt.datasets.simulate(2, shape=(8, 10), frames=24, state_dim=2, random_seed=0)
VIDEO = SCENE["video"].assign_attrs(fps=10.0)
PLAIN = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
pytestmark = pytest.mark.filterwarnings("ignore:The following trace variables were implicitly")


def fit_of(video, model, **options):
    return quick_fit(video, 2, model=model, **{"state_dim": 2, "init": SCENE["labels"]} | options)


@cache
def fitted(model):
    return fit_of(VIDEO, model)


def short(fit, draws=10, **options):
    usual = {"tune": 10, "chains": 1, "cores": 1, "random_seed": 0, "progressbar": False}
    return fit.sample(draws, **usual | options)


@pytest.mark.parametrize("model", ["hierarchical", "ldt", "aldt", "local"])
def test_an_awkward_video_gives_a_small_trace_that_the_diagnostics_read(
    model, monkeypatch, tmp_path
):
    video = VIDEO.values[..., None] * [1.0, 0.5] + np.random.default_rng(0).normal(
        size=(24, 8, 10, 2)
    )
    video[3, 2:4], video[7], video[:, 5, 5, 1] = np.nan, np.nan, np.nan
    mask, known = np.zeros((8, 10), bool), np.full((8, 10), -1)
    mask[0, :2], known[4] = True, SCENE["labels"][4]
    clips = [xr.DataArray(x, attrs={"fps": 10.0}) for x in (video[:14], video[14:])]
    fit = fit_of(ldt.join_clips(clips), model, mask=mask, known=known)
    monkeypatch.setattr(pm.Model, "logp", None)
    idata = short(fit, 4, tune=4, chains=2)
    posterior = idata["posterior"]
    assert [name for name, x in posterior.variables.items() if {"draw", "row"} <= {*x.dims}] == [
        "labels"
    ]
    assert ((posterior["labels"] < 0) == mask).all() and (
        posterior["labels"][:, :, 4] == known[4]
    ).all()
    assert (posterior.attrs["model"], posterior.attrs["fps"]) == (model, 10.0)
    assert (posterior["transition"].std("draw") > 0).all()
    assert np.isfinite(ldt.diagnostics.dynamics(idata)["correlation_time"]).all()
    idata.to_netcdf(tmp_path / "draws.nc")
    if model in ("hierarchical", "local"):
        ldt.diagnostics.add_log_likelihood(idata, by="frame")
        assert np.isfinite(idata["log_likelihood"]["video"]).all()


@pytest.mark.parametrize("model", ["hierarchical", "ldt"])
def test_other_units_give_the_same_draws(model):
    plain, scaled = (short(fit) for fit in (fitted(model), fit_of(VIDEO / 1024 + 1, model)))
    np.testing.assert_allclose(
        plain.posterior["noise_var"], 1024**2 * scaled.posterior["noise_var"], 1e-3
    )


def test_the_recorded_spread_is_that_of_the_kept_loadings_and_they_predict_the_video():
    fit = fitted("hierarchical")
    idata = short(fit, keep=True)
    last = idata["posterior"].isel(chain=0, draw=-1)
    own = last["labels"].values == 1
    s, c = last["scales"].values[own], last["loadings"].values[own][:, :2]
    np.testing.assert_allclose(last["loading_spread"][1], (c.T / s) @ c / len(s))
    np.testing.assert_allclose(last["pixel_scale"][1], np.exp(np.log(s).mean()))
    assert_predicts(pm.sample_posterior_predictive(idata, fit.with_priors(), **PLAIN))


def assert_predicts(replicas):
    error = replicas.posterior_predictive["video"].mean(["chain", "draw"]).values - VIDEO.values
    assert error.std() < 0.7 * VIDEO.var("time").mean() ** 0.5


def test_the_ldts_own_draws_predict_its_video():
    fit = fitted("ldt")
    assert_predicts(pm.sample_posterior_predictive(fit.idata, fit.to_pymc(), **PLAIN))


@pytest.mark.parametrize(("model", "n"), [("hierarchical", 2), ("local", 2), ("local", 0)])
def test_draws_without_the_pixels_are_refused_a_posterior_predictive(model, n):
    fit = fit_of(VIDEO, model, state_dim=n)
    options = PLAIN if n else {"progressbar": False}  # Numba too
    with pytest.raises(UnsupportedModelError, match="keep=True"):
        pm.sample_posterior_predictive(fit.idata, fit.to_pymc(), **options)


@pytest.mark.parametrize(("model", "keep"), [("ldt", False), ("hierarchical", True)])
def test_draws_of_the_parameters_are_refused_by_a_graph_that_holds_them(model, keep):
    fit = fitted(model)
    with pytest.raises(UnsupportedModelError, match="with_priors"):
        pm.sample_posterior_predictive(short(fit, keep=keep), fit.to_pymc(), **PLAIN)


def test_the_climb_and_the_chains_have_random_streams_of_their_own(monkeypatch):
    firsts, setup = [], ldt.Conjugate.setup_chain

    def note(step, rng, tune, draws):
        firsts.append(copy.deepcopy(rng).random())
        setup(step, rng, tune, draws)

    monkeypatch.setattr(ldt.Conjugate, "setup_chain", note)
    short(fitted("hierarchical"), chains=2)
    assert len(set(firsts)) == len(firsts) >= 3


@pytest.mark.parametrize(("coupling", "held"), [(2.0, False), (4.0, True)])
def test_a_binding_label_prior_holds_borders_within_a_pixel_of_the_fits(coupling, held):
    """The fit's border lies three pixels from the true one. A pixel has 24 values."""
    true, wrong = (np.tile(np.arange(12) >= col, (8, 1)) * 1 for col in (7, 4))
    time = np.arange(24)[:, None, None]
    video = np.random.default_rng(0).normal(size=(24, 8, 12)) + 9 * np.sin(time * (0.7 + true))
    prior = ldt.LabelPrior(coupling, neighbors=8)
    fit = fit_of(video, "hierarchical", init=true, label_prior=prior)
    fit = replace(fit, labels=fit.labels.copy(data=wrong.astype(fit.labels.dtype)))
    last = short(fit, 2, tune=8)["posterior"]["labels"][0, -1]
    assert (last == (np.arange(12) >= (5 if held else 7))).all()


def test_labels_are_heated_in_tuning_and_never_after():
    step, rng = ldt.Conjugate(model=fitted("hierarchical").with_priors()), np.random.default_rng(0)
    image, table = np.zeros((8, 10), np.int16), np.repeat([[0.0], [-50.0]], 80, axis=1)
    field = potts.make_field(np.ones(2), np.ones((2, 1, 1)), Lattice(image == 0))
    step.heat = 1e3
    for tune in (10, 0):
        step.setup_chain(rng, tune, 1)
        assert step._move(field, table, image).any() == bool(tune)


def test_priors_can_be_replaced_and_parameters_held():
    fit, sure = fitted("hierarchical"), partial(ldt.ConjugateInverseGamma, alpha=1e9, beta=3e9)
    idata = short(fit, priors={"noise_var": sure}, fixed="transition")
    np.testing.assert_allclose(idata["posterior"]["noise_var"], 3, 1e-3)
    assert (idata["constant_data"]["transition"] == fit.params.transition).all()


def test_a_layer_that_never_changes_rests_on_the_floor():
    fit = fit_of(VIDEO.where(SCENE["labels"] == 0, 5.0), "hierarchical", correct=False)
    still = short(fit)["posterior"]["noise_var"].sel(layer=1)
    np.testing.assert_allclose(still, fit.params.noise_var[1], 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 0},
        {"keep": ["gaps"]},
        {"fixed": ["loadings"]},
        {"priors": {"noise_var": 3}},
        {"var_names": ["labels"]},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        short(fitted("hierarchical"), **options)


@pytest.mark.parametrize("model", ["hierarchical", "ldt"])
def test_as_a_scheme_it_predicts_about_as_well_as_em(model, monkeypatch):
    monkeypatch.setattr(pm, "sample", partial(pm.sample, cores=1))
    fit = fit_of(VIDEO[:20], model)
    sampled = by_sampling(fit, draws=20, tune=10, chains=1, random_seed=0)
    ours, theirs = (x.score(VIDEO[20:]).attrs["nats_per_value"] for x in (sampled, fit))
    assert ours != theirs and ours > theirs - 0.1


@pytest.mark.parametrize("model", ["ldt", "local"])
@pytest.mark.slow
def test_the_truth_ranks_evenly_among_the_draws(model):
    """A small run of benchmarks/calibration.py, with all its quantities pooled."""
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/calibration.py"))
    ranks = np.transpose(list(benchmark["ranks"](model, 8).values()))
    pooled = np.c_[ranks.mean(axis=1), np.abs(ranks - 4.5).mean(axis=1)]
    oracles.assert_mean(pooled, [4.5, 2.5], limit=4)
