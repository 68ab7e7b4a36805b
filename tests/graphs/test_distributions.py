"""Each logp against dense Gaussians, and each draw against its moments."""

import numpy as np
import oracles
import pymc as pm
import pytest
from cases import GRAPHS, aldt_table, dynamics_of, layer_models, tiny
from scipy import stats

import ldt_ppl as ldt
from ldt_ppl.errors import InputError

PRIOR = ldt.LabelPrior(0.7, [1.0, 2.0], neighbors=8)


def path_logp(model, x):
    prior = oracles.path_prior(model, len(x))
    return stats.multivariate_normal(prior.mean.ravel(), prior.joint_cov).logpdf(x.ravel())


def dense_logp(graph, video, params, point):
    z, x, r = point["labels"], point.get("states"), params.noise_var.values
    total = oracles.potts_log_prior(z, PRIOR.weights, np.full((4, 1, 1), PRIOR.coupling))
    if graph == "aldt":
        return total + oracles.table_likelihood(aldt_table(video, params))(z)
    models, centred = layer_models(params), video - params.pixel_mean.values
    if graph != "explicit":
        total += sum(map(path_logp, models, x))
    for at in np.ndindex(z.shape):
        path, c, s = x[at if graph == "explicit" else z[at]], params.loadings.values[z[at]][at], 1
        if graph == "explicit":
            total += path_logp(models[max(z[at], 0)], path)
        if graph == "hierarchical":
            c, s = point["loadings"][at], point["scales"][at]
            total += stats.invgamma(params.dof / 2, scale=params.dof / 2).logpdf(s)
            total += stats.norm(0, np.sqrt(s)).logpdf(c).sum()
        if z[at] >= 0:
            total += np.nansum(
                stats.norm(path @ c.T, np.sqrt(s * r[z[at]])).logpdf(centred[:, *at])
            )
    return total


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(("shape", "gaps"), [((2, 3), "complete"), ((2, 3, 3), "mixed")])
def test_the_logp_is_the_dense_one(graph, shape, gaps):
    video, params = tiny(shape=shape, frames=5, gaps=gaps)
    mask = np.array([[0, gaps == "mixed", 0], [0, 0, 0]], dtype=bool)
    model, rng = GRAPHS[graph](video, params, PRIOR, mask=mask), np.random.default_rng(1)
    point = {name: rng.gamma(2, 0.5, x.shape) for name, x in model.initial_point().items()}
    point["labels"] = np.where(mask, -1, [[0, 1, 1], [1, 0, 1]]).astype(np.int8)
    logp = model.compile_logp(mode="FAST_COMPILE")
    assert logp(point) == pytest.approx(dense_logp(graph, video, params, point), abs=1e-8)
    point["labels"][0, 0] = 2
    assert logp(point) == -np.inf


@pytest.mark.parametrize("neighbors", [4, 8])
def test_potts_logp_and_draws_with_a_coupling_per_edge(neighbors):
    coupling, weights = np.random.default_rng(0).uniform(0, 1.2, (neighbors // 2, 2, 3)), [2, 1]
    potts = ldt.Potts.dist(weights, coupling, neighbors=neighbors, shape=(2, 3))
    images, probs = oracles.potts_posterior(weights, coupling, np.ones((2, 3), bool))
    logp = pm.logp(potts, images[13]).eval(mode="FAST_COMPILE")
    assert logp == pytest.approx(oracles.potts_log_prior(images[13], weights, coupling))
    draws = pm.draw(potts, 1500, random_seed=0, mode="FAST_COMPILE")
    oracles.assert_frequencies(oracles.labeling_index(draws, np.ones((2, 3), bool), 2), probs)


@pytest.mark.parametrize("graph", GRAPHS)
def test_draws_of_the_video_have_the_dense_moments(graph):
    video, params = tiny(frames=3, shape=(1, 3))
    z = np.array([[0, 1, 1]])
    model = pm.do(GRAPHS[graph](video, params), {"labels": z})
    draws = pm.draw(model["video"], 3000, random_seed=0, mode="FAST_COMPILE")
    draws = (draws - params.pixel_mean.values)[:, :, 0]
    path, c = oracles.path_prior(layer_models(params)[1], 3), params.loadings.values[1, 0]
    lagged = path.lag_cov[1] + np.outer(path.mean[2], path.mean[1])
    if graph == "hierarchical":
        s = params.dof / (params.dof - 2)
        own, across = s * (np.trace(path.second[2]) + params.noise_var.values[1]), 0.0
        later = s * np.trace(lagged)
    else:
        own, later = c[1] @ path.second[2] @ c[1] + params.noise_var.values[1], c[1] @ lagged @ c[1]
        across = c[1] @ (lagged if graph == "ldt" else np.outer(path.mean[2], path.mean[1])) @ c[2]
    products = draws[:, 2, 1, None] * draws[:, [2, 1, 1], [1, 1, 2]]
    oracles.assert_mean(products, [own, later, across])


def test_nan_in_observed_is_missing_and_does_not_split_the_variable():
    video, params = tiny(gaps="mixed")
    with pm.Model() as model:
        states = ldt.StatePaths("states", *dynamics_of(params), shape=(2, 4, 2))
        labels = ldt.Potts("labels", [1, 1], shape=(2, 3))
        rest = {"pixel_mean": params.pixel_mean, "observed": video}
        ldt.LayeredVideo("video", labels, states, params.loadings, params.noise_var, **rest)
    assert [rv.name for rv in model.free_RVs] == ["states", "labels"]
    ours, built = (
        m.compile_logp(mode="FAST_COMPILE") for m in (model, ldt.ldt_model(video, params))
    )
    assert ours(model.initial_point()) == pytest.approx(built(model.initial_point()))


@pytest.mark.parametrize("options", [{}, {"shape": (2, 3, 4, 5)}, {"size": 3}])
def test_a_variable_is_one_array_of_known_shape(options):
    with pytest.raises(InputError, match="dims= or shape="):
        ldt.Potts.dist([1, 1], **options)
