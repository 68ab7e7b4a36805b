"""`pm.sample` against exact posteriors."""

import numpy as np
import oracles
import pymc as pm
import pytest
from cases import GRAPHS, exact_likelihood, exact_posterior, layer_models, sample, tiny

import ldt_ppl as ldt


def features(labels):
    """Each pixel's label, and whether each pair of pixels agrees."""
    z = labels.reshape(len(labels), -1)
    first, second = np.triu_indices(z.shape[1], 1)
    return np.hstack([z == 1, z[:, first] == z[:, second]])


def assert_labels(idata, images, probs):
    draws = idata.posterior["labels"].values[0]
    oracles.assert_mean(features(draws), probs @ features(images), batches=40)


@pytest.mark.parametrize(
    ("graph", "neighbors", "update", "gaps"),
    [
        ("ldt", 4, "site", "complete"),
        ("ldt", 8, "site", "complete"),
        ("ldt", 8, "cluster", "mixed"),
        ("aldt", 4, "site", "complete"),
        ("aldt", 8, "cluster", "mixed"),
        ("explicit", 8, "site", "complete"),
    ],
)
def test_labels_match_enumeration(graph, neighbors, update, gaps):
    video, params = tiny(gaps=gaps)
    prior = ldt.LabelPrior(0.5, [1.0, 1.6], neighbors)
    idata = sample(GRAPHS[graph](video, params, prior), 4000, mrf={"label_update": update})
    assert_labels(idata, *exact_posterior(prior, exact_likelihood(graph, video, params)))


def test_hierarchical_labels_given_the_states_match_the_dense_marginal():
    video, params = tiny(shape=(2, 3, 2), gaps="random")
    prior, mask = ldt.LabelPrior(0.5, [1.0, 1.6]), np.array([[0, 0, 0], [1, 0, 0]], dtype=bool)
    states = np.random.default_rng(3).normal(size=(2, 4, 2))
    model = pm.do(GRAPHS["hierarchical"](video, params, prior, mask=mask), {"states": states})
    series = oracles.pixel_series(video - params.pixel_mean.values)
    table = [
        [oracles.hierarchical_log_marginal(y, x, r, params.dof) for y in series]
        for x, r in zip(states, params.noise_var.values, strict=True)
    ]
    exact = exact_posterior(prior, oracles.table_likelihood(np.array(table)), ~mask)
    assert_labels(sample(model, 3000), *exact)


@pytest.mark.parametrize("intervene", [pm.do, pm.observe])
def test_states_given_the_labels_match_the_dense_gaussian(intervene):
    video, params = tiny(gaps="mixed")
    z = np.array([[0, 1, 1], [0, 0, 1]])
    x = sample(intervene(ldt.ldt_model(video, params), {"labels": z}), 1500).posterior["states"]
    y, c = (video - params.pixel_mean.values)[:, z == 1], params.loadings.values[1, z == 1]
    exact, _ = oracles.path_posterior(layer_models(params)[1], y, c, params.noise_var.values[1])
    errors = x.values[0, :, 1] - exact.mean
    oracles.assert_mean(errors, 0)
    oracles.assert_mean(errors[:, 1:, :, None] * errors[:, :-1, None], exact.lag_cov)


def test_the_statistics_are_the_logp_of_the_draw():
    video, params = tiny(gaps="mixed")
    model = ldt.ldt_model(video, params, ldt.LabelPrior(0.5, [1.0, 1.6], 8))
    idata, logp = sample(model, 20).isel(chain=0), model.compile_logp(mode="FAST_COMPILE")
    stats = idata.sample_stats
    z = idata.posterior["labels"].values
    x = idata.posterior["states"].values
    exact = [logp({"labels": a, "states": b}) for a, b in zip(z, x, strict=True)]
    np.testing.assert_allclose(stats["log_joint"], exact)
    border = sum(np.count_nonzero(np.diff(z, axis=axis), axis=(1, 2)) for axis in (1, 2))
    np.testing.assert_array_equal(stats["border_length"], border)
    np.testing.assert_array_equal(stats["flips"][1:], np.sum(z[1:] != z[:-1], axis=(1, 2)))
    np.testing.assert_array_equal(stats["layer_size_0"], 3 + np.abs(z.sum(axis=(1, 2)) - 3))


def test_states_that_start_as_their_mirror_image_are_turned_round():
    turn = np.array([[[0.8, -0.5], [0.5, 0.8]]])
    params = ldt.Params(
        transition=turn,
        state_cov=[0.1 * np.eye(2)],
        initial_mean=[[0, 0]],
        initial_cov=[np.eye(2)],
        noise_var=[0.3],
    )
    model = ldt.hierarchical_model(np.zeros((40, 12, 12)), params)
    states, video = pm.draw([model["states"], model["video"]], random_seed=0, mode="FAST_COMPILE")
    pm.set_data({"frames": video}, model)
    x = sample(model, 1, initvals={"states": states * [1, -1]}).posterior["states"].values[0, 0, 0]
    assert np.linalg.lstsq(x[:-1], x[1:])[0][0, 1] > 0.3


def test_labels_with_no_data_are_drawn_from_their_prior():
    prior = ldt.LabelPrior(0.5, [1.0, 1.6])
    with pm.Model() as model:
        labels = ldt.Potts("labels", prior.weights, prior.coupling, shape=(2, 3))
    assert_labels(sample(model, 3000), *exact_posterior(prior, lambda z: 0.0))
    pm.Potential("pull", labels.sum() * 1.0, model=model)
    with pytest.raises(ldt.errors.UnsupportedModelError, match="Potential"):
        sample(model, 5)
