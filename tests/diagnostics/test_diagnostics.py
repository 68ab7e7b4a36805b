from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import oracles
import pymc as pm
import pytest
import xarray as xr
from cases import GRAPHS, aldt_table, dynamics_of, sample, tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.step_methods.compound import flat_statname
from scipy.special import logsumexp

import ldt_ppl as ldt
from ldt_ppl import diagnostics, plots
from ldt_ppl.labels.pictures import PALETTE

VIDEO, PARAMS = tiny(shape=(6, 6))
HALVES = np.indices((6, 6)) // 3


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def healthy():
    return sample(ldt.ldt_model(VIDEO, PARAMS, ldt.LabelPrior(0.3)), 400, chains=2)


def pinned(*starts):
    model = ldt.ldt_model(VIDEO, PARAMS, ldt.LabelPrior(50.0))
    return sample(model, 30, chains=len(starts), initvals=[{"labels": z} for z in starts])


def test_healthy_chains_are_not_flagged(healthy):
    assert diagnostics.summary(healthy).status == "ok"
    assert diagnostics.disagreement(healthy).max() < 0.3


def test_chains_that_stay_on_different_segmentations_are_flagged():
    idata = pinned(*HALVES)
    assert diagnostics.summary(idata).status == "stuck"
    assert diagnostics.disagreement(idata).mean() == 0.5 == diagnostics.entropy(idata).mean()


def test_frozen_chains_are_not_called_converged_even_if_numbered_differently():
    summary = diagnostics.summary(pinned(HALVES[0], 1 - HALVES[0]))
    assert summary.status == "frozen" and np.isnan(summary.table["ess_bulk"]["border_length"])


def test_a_drifting_chain_is_flagged(healthy):
    drifting = healthy.copy(deep=True)
    drifting.sample_stats["log_joint"].values[0] += np.linspace(0, 30, 400)
    assert diagnostics.summary(drifting).status == "unconverged"


def test_alignment_undoes_a_swap_in_one_chain(healthy):
    swapped = diagnostics.align(healthy).copy(deep=True)
    labels, states = swapped.posterior["labels"].values, swapped.posterior["states"].values
    labels[1], states[1] = 1 - labels[1], states[1, :, ::-1].copy()
    xr.testing.assert_equal(diagnostics.align(swapped), diagnostics.align(healthy))


def by_hand(name="", dims=(None, None)):
    """Other names for everything: the model, the labels, the video and the layers' dim."""
    with pm.Model(name=name, coords={"texture": range(2), "t": range(4), "n": range(2)}) as model:
        x = ldt.StatePaths("x", *dynamics_of(PARAMS), shape=(2, 4, 2), dims=dims[0])
        pm.Deterministic("first", x[:, 0, 0], dims=dims[1])
        z = ldt.Potts("z", [1, 1], 0.3, shape=(6, 6))
        more = {"pixel_mean": PARAMS.pixel_mean, "observed": VIDEO}
        ldt.LayeredVideo("y", z, x, PARAMS.loadings, PARAMS.noise_var, **more)
    return model


@pytest.mark.parametrize("name", ["", "pond"])
@pytest.mark.parametrize("dims", [(None, None), (("texture", "t", "n"), "texture")])
def test_names_do_not_matter(healthy, name, dims):
    model = by_hand(name, dims)
    idata = sample(model, 400, chains=2)
    (z, x, first, y) = map(model.name_for, ("z", "x", "first", "y"))
    table, plain = (diagnostics.summary(one).table for one in (idata, healthy))
    assert table[:-2].equals(plain) and table.index[-1] == f"{first}[1]"
    swapped = diagnostics.align(idata, 1 - idata.posterior[z].values[0].mean(axis=0).round())
    np.testing.assert_array_equal(swapped.posterior[z], 1 - idata.posterior[z])
    for variable in (x, first):
        np.testing.assert_array_equal(
            swapped.posterior[variable], idata.posterior[variable][:, :, ::-1]
        )
    ours = diagnostics.add_log_likelihood(idata.isel(draw=slice(5)), model).log_likelihood[y]
    built = ldt.ldt_model(VIDEO, PARAMS, ldt.LabelPrior(0.3))
    plain = diagnostics.add_log_likelihood(healthy.isel(draw=slice(5)), built)
    np.testing.assert_allclose(ours, plain.log_likelihood["video"])


def test_statistics_with_a_zarr_traces_prefix_are_judged_and_absent_ones_are_not_passed(healthy):
    stats, tree = healthy["sample_stats"].to_dataset(), healthy.copy()
    tree["sample_stats"] = xr.DataTree(stats.rename({x: flat_statname(1, x) for x in stats}))
    assert diagnostics.summary(tree).table.equals(diagnostics.summary(healthy).table)
    for broken in (stats.drop_vars("log_joint"), stats.where(stats["draw"] < 300), xr.Dataset()):
        tree["sample_stats"] = xr.DataTree(broken)
        assert diagnostics.summary(tree).status == "unchecked"


def test_chains_that_stand_still_at_different_values_have_not_converged(healthy):
    apart = healthy.copy(deep=True)
    apart.sample_stats["border_length"].values[:] = [[10], [20]]
    assert diagnostics.summary(apart).status == "unconverged"


@settings(max_examples=25)
@given(order=st.permutations(range(4)), seed=st.integers(0, 100))
def test_alignment_undoes_any_permutation(order, seed):
    z = np.random.default_rng(seed).integers(-1, 4, size=(8, 8))
    np.testing.assert_array_equal(diagnostics.align(np.array([*order, -1])[z], z), z)


def test_an_aligned_fit_is_the_same_model(fitted, scene):
    fitted = replace(fitted, label_prior=ldt.LabelPrior(weights=[1, 3]))
    swapped = diagnostics.align(fitted, 1 - fitted.labels)
    assert swapped.label_prior.weights.tolist() == [3, 1]
    np.testing.assert_array_equal(swapped.history["noise_var"][-1], swapped.params.noise_var)
    np.testing.assert_array_equal(swapped.labels, 1 - fitted.labels)
    np.testing.assert_array_equal(
        swapped.idata.posterior["labels"], 1 - fitted.idata.posterior["labels"]
    )
    np.testing.assert_allclose(
        swapped.score(scene["video"][34:]), fitted.score(scene["video"][34:])[:, ::-1]
    )


def test_the_pixel_log_likelihood_sums_the_label_out():
    video, params = tiny()
    model = ldt.aldt_model(video, params, ldt.LabelPrior(0.8, [1, 2], 8))
    idata = diagnostics.add_log_likelihood(sample(model, 3), model)
    z, table = idata.posterior["labels"].values[0, -1], aldt_table(video, params)
    for i, found in enumerate(idata.log_likelihood["video"].values[0, -1]):
        either = [np.where(np.arange(6).reshape(2, 3) == i, j, z) for j in (0, 1)]
        prior = np.array(
            [oracles.potts_log_prior(x, [1, 2], np.full((4, 1, 1), 0.8)) for x in either]
        )
        assert found == pytest.approx(logsumexp(prior + table[:, i]) - logsumexp(prior))


def run_arviz(idata, model):
    stats = {"group": "sample_stats", "var_names": ["log_joint"]}
    assert np.isfinite(az.summary(idata, **stats)["mean"].astype(float)).all()
    assert az.rhat(idata)["labels"].shape == az.ess(idata)["labels"].shape
    az.plot_trace(idata, **stats)
    loo = az.loo(diagnostics.add_log_likelihood(idata, model), pointwise=True)
    assert np.isfinite(loo.elpd) and loo.elpd_i.size == idata.posterior["labels"][0, 0].size


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("graph", GRAPHS)
def test_arviz_takes_what_pm_sample_returns(graph):
    model = GRAPHS[graph](*tiny())
    run_arviz(sample(model, 100, chains=2), model)


@pytest.mark.filterwarnings("ignore")
def test_arviz_takes_a_fit(fitted):
    run_arviz(fitted.idata.copy(), fitted.to_pymc())


def test_plots_are_labelled_and_a_layer_keeps_its_colour(fitted):
    single = (plots.segmentation, plots.uncertainty, plots.disagreement, plots.history)
    axes = [
        *(plot(fitted) for plot in single),
        plots.labels(fitted.labels),
        *plots.dynamics(fitted),
    ]
    assert all(ax.get_xlabel() and ax.get_ylabel() and ax.get_title() for ax in axes)
    for color in (
        axes[0].get_legend().legend_handles[1].get_facecolor(),
        axes[-2].collections[1].get_facecolor()[0],
        axes[-1].lines[1].get_color(),
    ):
        np.testing.assert_allclose(color[:3], PALETTE[1] / 255)


@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.ConvergenceWarning")
def test_compare_scores_every_pair_on_frames_that_it_has_not_seen(scene):
    options = {"state_dim": 2, "max_iter": 5, "draws": 10, "random_seed": 0}
    found = ldt.compare(scene["video"], 2, holdout=5, true_labels=scene["labels"], **options)
    table, fit = found.table, found.fits["ldt", "gibbs"]
    assert len(table) == 6 and len(fit.video) == 35 and len(found.figure.axes) == 9
    assert table["score"]["ldt", "gibbs"] == fit.score(scene["video"][35:]).attrs["nats_per_value"]
    assert table["ess_per_second"].xs("variational", level="scheme").isna().all()
    assert table["ess_per_second"]["ldt", "gibbs"] > 0 and table["rand_index"]["ldt"].min() > 0.9
    others = [diagnostics.rand_index(fit.labels, x.labels) for x in found.fits.values()]
    assert table["agreement"]["ldt", "gibbs"] == pytest.approx((sum(others) - 1) / 5)
    assert table["difference"].max() == 0 and (table["score"] > table["baseline"]).all()


def test_the_overlay_shows_a_whole_frame_from_the_middle(fitted):
    assert plots.segmentation(fitted).get_title().endswith("frame 17")
    video = fitted.video.copy()
    video[15:19, 0, 0] = np.nan
    assert plots.segmentation(replace(fitted, video=video)).get_title().endswith("frame 19")


@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.ConvergenceWarning")
def test_full_bayes_is_a_third_scheme(scene, tmp_path):
    pairs = [("ldt", "gibbs"), ("ldt", "bayes")]
    options = {"state_dim": 2, "draws": 20, "random_seed": 0, "progressbar": False}
    found = ldt.compare(scene["video"], 2, pairs=pairs, init=scene["labels"], **options)
    em, bayes = (found.fits[pair] for pair in pairs)
    assert "transition" not in em.idata.posterior
    assert bayes.idata.posterior["transition"].sizes["draw"] == 20
    assert (found.table["score"] > found.table["baseline"]).all()
    bayes.save(tmp_path / "fit.nc")
    loaded = ldt.load(tmp_path / "fit.nc").idata.posterior
    np.testing.assert_array_equal(loaded["transition"], bayes.idata.posterior["transition"])
