"""Priors on the damping and the coupling, least areas, and a further likelihood on the states."""

from functools import partial

import numpy as np
import oracles
import pymc as pm
import pytest
import xarray as xr
from cases import dynamics_of, exact_posterior, quick_fit, sample, tiny
from scipy import signal, special

import ldt_ppl as ldt
from ldt_ppl.distributions.labels import field_of
from ldt_ppl.labels import potts, windows

QUIET = {"chains": 1, "random_seed": 0, "progressbar": False}
IMAGES = exact_posterior(ldt.LabelPrior(0.0, [1, 1]), lambda z: 0.0)[0]
CUTS = sum(np.abs(np.diff(IMAGES, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
pytestmark = pytest.mark.filterwarnings("ignore:The video looks like pure noise")


def ringing(damping):
    """A wave of 12 Hz at 100 frames a second, which noise keeps up against a damping in 1/s."""
    rng, pole = np.random.default_rng(0), np.exp((2j * np.pi * 12 - damping) / 100)
    x = signal.lfilter([1], [1, -pole], rng.normal(size=(200, 2)) @ [1, 1j])[-100:]
    video = np.c_[x.real, x.imag] / x.std() @ rng.normal(size=(2, 36)) + rng.normal(size=(100, 36))
    return xr.DataArray(video.reshape(100, 6, 6), attrs={"fps": 100.0})


@pytest.mark.parametrize(("model", "n"), [("hierarchical", 3), ("local", 0)])
def test_a_wide_prior_finds_the_damping_and_a_tight_one_sets_it(model, n):
    fit = quick_fit(ringing(8), 1, model=model, state_dim=n)
    priors = {
        "damping": partial(pm.HalfNormal, sigma=30),
        "frequency": partial(pm.Normal, mu=11, sigma=3),
    }
    draws = fit.sample(30, tune=16, priors=priors, **QUIET)["posterior"]
    for name, true, sd in (("damping", 8, 5), ("frequency", 12, 1)):
        assert abs(draws[name].mean() - true) < 3 * draws[name].std() < 3 * sd
    tight = fit.sample(
        3, tune=3, priors={"damping": partial(pm.Uniform, lower=2, upper=2.1)}, **QUIET
    )
    poles = ldt.diagnostics.dynamics(tight)["eigenvalues"][0, :, 0, 0]
    np.testing.assert_allclose(-100 * np.log(np.abs(poles)), 2.05, atol=0.05)


def test_the_posterior_of_a_coupling_matches_enumeration():
    """Only the slice step runs, so the labels stay."""
    labels, grid = np.array([[0, 0, 1], [0, 0, 1]]), np.linspace(0, 8, 801)
    with pm.Model() as graph:
        ldt.Potts("z", [1, 1], pm.Exponential("beta", 1.0), shape=(2, 3))
    step, point = ldt.step_methods(graph)[-1], {"z": labels.astype(np.int16)}
    step.setup_chain(np.random.default_rng(0), tune=20, draws=200)
    point["beta_log__"] = np.array(0.0)
    draws = np.exp([(point := step.step(point)[0])["beta_log__"] for _ in range(220)][20:])
    density = special.softmax(-3 * grid - special.logsumexp(-np.outer(grid, CUTS), axis=1))
    oracles.assert_mean(np.c_[draws, draws**2], [density @ grid, density @ grid**2], batches=20)


def test_a_fit_takes_a_prior_on_its_coupling(scene):
    fit = quick_fit(
        scene["video"], 2, state_dim=2, init=scene["labels"], label_prior=ldt.LabelPrior(3)
    )
    draws = fit.sample(15, tune=3, priors={"coupling": partial(pm.HalfNormal, sigma=3)}, **QUIET)
    assert 0.8 < draws["posterior"]["coupling"][0, 5:].mean() < 1.5  # near the critical 0.88


@pytest.mark.parametrize("update", [potts.site_sweep, potts.cluster_sweep, windows.window_sweep])
def test_updates_keep_least_sizes_and_each_pixels_own_weights(update):
    rng = np.random.default_rng(0)
    weights, none = rng.uniform(0.3, 1, (2, 2, 3)), np.array(0)
    field = field_of([weights, np.full(2, 0.5), none, none - 1, np.array([1, 3]), 1.0], (2, 3))
    logs = np.log(weights[IMAGES, *np.indices((2, 3))]).sum(axis=(1, 2)) - 0.5 * CUTS
    probs = special.softmax(np.where(np.isin(IMAGES.sum(axis=(1, 2)), [3, 4, 5]), logs, -np.inf))
    z, draws = np.array([0, 0, 1, 1, 1, 1], np.int16), []
    for _ in range(4000):
        z = update(
            field, np.zeros((2, 6)), z.reshape(2, 3) if update is windows.window_sweep else z, rng
        )
        draws.append(z := potts.site_sweep(field, np.zeros((2, 6)), z, rng))
    oracles.assert_mean(np.array(draws), probs @ IMAGES.reshape(-1, 6), batches=40)
    variable = ldt.Potts.dist(weights, 0.5, least=[1, 3], shape=(2, 3))
    found = [pm.logp(variable, IMAGES[i]).eval(mode="FAST_COMPILE") for i in (7, 31, 63)]
    np.testing.assert_allclose(special.softmax(found), probs[[7, 31, 63]] / probs[[7, 31]].sum())


def test_the_prior_predictive_has_varied_layers_and_tame_video(scene):
    fit = quick_fit(scene["video"], 2, model="local", state_dim=2, init=scene["labels"])
    graph = fit.with_priors()
    labels, video = pm.draw([graph["labels"], graph["video"]], 12, 0, mode="FAST_COMPILE")
    shares = labels.mean(axis=(1, 2))
    assert 0 < shares.min() < 0.4 and 0.6 < shares.max() < 1
    assert np.median(video.std(axis=1).mean(axis=(1, 2))) < 5 * scene["video"].std("time").mean()


@pytest.mark.parametrize("kind", ["observed", "potential"])
def test_a_further_likelihood_on_the_states_gives_their_dense_posterior(kind):
    video, params = tiny(k=1)
    with pm.Model() as graph:
        x = ldt.StatePaths("x", *dynamics_of(params), shape=(1, 4, 2))
        given = np.zeros((2, 3), int), x, params.loadings, params.noise_var
        ldt.LayeredVideo("y", *given, pixel_mean=params.pixel_mean, observed=video)
        if kind == "observed":
            pm.Normal("probe", x[0, 2, 0], 0.5, observed=2.0)
        else:
            pm.Potential("probe", -2 * (x[0, 2, 0] - 2) ** 2)
    y, c = (video - params.pixel_mean.values).reshape(4, 6), params.loadings.values.reshape(6, 2)
    model = [array[0] for array in dynamics_of(params)]
    plain = oracles.path_posterior(model, y, c, params.noise_var.item())[0]
    gain = plain.joint_cov[4] / (plain.joint_cov[4, 4] + 0.25)
    mean = plain.mean.ravel() + gain * (2 - plain.mean[2, 0])
    errors = sample(graph, 300, tune=10).posterior["x"].values.reshape(-1, 8) - mean
    variance = np.diag(plain.joint_cov) - gain * plain.joint_cov[4]
    oracles.assert_mean(np.c_[errors, errors**2], np.r_[0 * mean, variance], batches=30)
