"""The graphs in PyMC's own workflow, and the graphs that the steps refuse."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from cases import GRAPHS, dynamics_of, sample, tiny

import ldt_ppl as ldt
from ldt_ppl.errors import InputError, UnsupportedModelError

VIDEO, PARAMS = tiny()


@pytest.mark.parametrize(
    ("graph", "context"), [("ldt", "fork"), ("hierarchical", "fork"), ("hierarchical", "spawn")]
)
@pytest.mark.slow
def test_chains_differ_and_are_the_same_in_any_process(graph, context):
    model = GRAPHS[graph](VIDEO, PARAMS)
    serial = sample(model, 20, chains=2).posterior.to_dataset()
    parallel = sample(model, 20, chains=2, cores=2, mp_ctx=context).posterior.to_dataset()
    xr.testing.assert_equal(serial, parallel)
    assert (serial["labels"][0] != serial["labels"][1]).any()
    assert serial["labels"].dims == ("chain", "draw", "row", "col")
    assert serial["states"].dims == ("chain", "draw", "layer", "time", "state")


@pytest.mark.filterwarnings("error::UserWarning")
def test_both_predictives_and_graphviz():
    model = ldt.ldt_model(VIDEO, PARAMS)
    prior = pm.sample_prior_predictive(5, model=model, random_seed=0)
    after = pm.sample_posterior_predictive(
        sample(model, 7), model, random_seed=0, progressbar=False
    )
    assert prior.prior_predictive["video"].shape == (1, 5, *VIDEO.shape)
    assert after.posterior_predictive["video"].dims == ("chain", "draw", "time", "row", "col")
    assert (after.posterior_predictive["video"].std("draw") > 0).all()
    source = pm.model_to_graphviz(model).source
    assert "labels -> video" in source and "states -> video" in source and "Potts" in source


@pytest.mark.parametrize("graph", GRAPHS)
def test_set_data_gives_the_draws_of_a_new_model(graph):
    video, params = tiny(seed=5, frames=6)
    model, prior = GRAPHS[graph](VIDEO, PARAMS), ldt.LabelPrior(0.3)
    names = {"loadings"} - {rv.name for rv in model.free_RVs} | {"noise_var", "pixel_mean"}
    names |= {"transition", "state_cov", "initial_mean", "initial_cov"}
    data = {"frames": video, "seen": np.ones(video.shape, bool), "coupling": 0.3}
    pm.set_data(data | {name: getattr(params, name).values for name in names}, model=model)
    changed, new = (sample(m, 10).posterior for m in (model, GRAPHS[graph](video, params, prior)))
    xr.testing.assert_equal(changed.to_dataset(), new.to_dataset())


def by_hand(coupling=lambda: 1.0, through=lambda x: x, observed=VIDEO):
    states = ldt.StatePaths("x", *dynamics_of(PARAMS), shape=(2, 4, 2))
    labels = ldt.Potts("z", [1, 1], coupling(), shape=(2, 3))
    inputs = labels, through(states), PARAMS.loadings, PARAMS.noise_var
    ldt.LayeredVideo(
        "y", *inputs, pixel_mean=PARAMS.pixel_mean, observed=observed, shape=VIDEO.shape
    )
    return labels, states


def test_a_model_by_hand_with_deterministics_gives_the_builders_draws():
    with pm.Model() as model:
        labels, _ = by_hand(through=lambda x: pm.Deterministic("same", x))
        pm.Deterministic("share", labels.mean())
    ours, built = sample(model, 30).posterior, sample(ldt.ldt_model(VIDEO, PARAMS), 30).posterior
    np.testing.assert_array_equal(ours["z"], built["labels"])
    np.testing.assert_allclose(ours["share"], built["labels"].mean(["row", "col"]))


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (
            lambda: pm.Potential("extra", by_hand()[0].sum() * 1.0),
            "Potential 'extra' depends on 'z'",
        ),
        (lambda: pm.Normal("both", sum(x.sum() for x in by_hand())), "'both' depends"),
        (lambda: pm.Normal("seen", by_hand()[0].mean(), observed=0.3), "'seen' depends on 'z'"),
        (lambda: pm.Normal("far", pm.Deterministic("d", by_hand()[0][0, 0])), "'far' depends"),
        (lambda: by_hand(coupling=lambda: pm.HalfNormal("beta", shape=(2, 2, 3))), "normaliser"),
        (lambda: by_hand(through=lambda x: 2 * x), "directly|depends"),
        (lambda: by_hand(observed=None), "observed"),
    ],
)
@pytest.mark.filterwarnings("ignore:Support point")
def test_a_graph_that_would_be_sampled_wrongly_is_refused(declare, reason):
    with pm.Model() as model:
        declare()
    with pytest.raises(UnsupportedModelError, match=reason):
        sample(model, 5)


@pytest.mark.parametrize("graph", ["hierarchical", "explicit"])
def test_the_block_cannot_be_split(graph):
    model = GRAPHS[graph](VIDEO, PARAMS)
    with pytest.raises(UnsupportedModelError, match="one block"):
        ldt.MRF([model["labels"]], model=model)


@pytest.mark.parametrize("start", [np.full((2, 3), 2), np.full((2, 3), -1)])
def test_a_start_out_of_range_is_refused(start):
    with pytest.raises(InputError, match="labels start"):
        sample(ldt.ldt_model(VIDEO, PARAMS), 5, initvals={"labels": start})


def test_a_fits_own_arrays_go_back_into_pymc(fitted):
    model = fitted.to_pymc()
    pm.set_data(
        {"noise_var": fitted.params.noise_var, "coupling": 1e3 * fitted.label_prior.coupling}, model
    )
    idata = sample(model, 3, tune=0, initvals={"labels": fitted.labels})
    assert (idata.posterior["labels"] == fitted.labels).mean() > 0.9
    assert "labels" not in [rv.name for rv in pm.do(model, {"labels": fitted.labels}).free_RVs]


def test_set_data_can_lift_a_mask():
    model = ldt.ldt_model(VIDEO, PARAMS, mask=np.eye(2, 3))
    pm.set_data({"mask": np.zeros((2, 3), bool)}, model)
    lifted, plain = (sample(m, 10).posterior for m in (model, ldt.ldt_model(VIDEO, PARAMS)))
    xr.testing.assert_equal(lifted.to_dataset(), plain.to_dataset())
