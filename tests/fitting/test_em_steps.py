"""The E-steps against enumeration, and the M-step against numerical maxima."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from cases import (
    DYNAMICS,
    MODELS,
    aldt_table,
    exact_likelihood,
    exact_posterior,
    layer_models,
    quick_fit,
    tiny,
)
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

import ldt_ppl as ldt
from ldt_ppl import models
from ldt_ppl.fitting import em, schemes
from ldt_ppl.fitting.schemes import BURN_IN, Gibbs, Variational
from ldt_ppl.labels import potts
from ldt_ppl.models import layered
from ldt_ppl.models.base import Model
from ldt_ppl.models.state import Problem, State, Theta
from ldt_ppl.sampling.steps import WholeSweep
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.footage import check_footage
from ldt_ppl.video.grid import Lattice

PRIOR = ldt.LabelPrior(0.5, [1.0, 1.6])


def set_up(model, video, params, prior=PRIOR):
    footage = replace(check_footage(video), pixel_mean=params.pixel_mean.values)
    family, problem = models.named(model), Problem.of(footage, Lattice(footage.inside), prior, 2)
    theta = Theta.of(
        vars(params if "loadings" in family.parameters else replace(params, loadings=None))
    )
    width = 2 * ("states" in family.latents)
    paths = Paths(np.random.default_rng(0).normal(size=(2, len(video), width)))
    return family, problem, State(theta, potts.one_hot(np.arange(6) % 2, 2), paths)


def test_the_gibbs_e_step_matches_enumeration():
    """ẑ, the state moments of (10) and their sums, and the per-pixel sums Φ and Γ of (22)."""
    video, params = tiny(gaps="random")
    y = (video - params.pixel_mean.values).reshape(4, 6)
    c, r = params.loadings.values[1].reshape(6, 2), params.noise_var.values[1]
    exact = 0
    for z, p in zip(*exact_posterior(PRIOR, exact_likelihood("ldt", video, params)), strict=True):
        own = z.ravel() == 1
        x, _ = oracles.path_posterior(layer_models(params)[1], y[:, own], c[own], r)
        cross = (x.lag_cov + x.mean[1:, :, None] * x.mean[:-1, None]).sum(axis=0)
        squares = oracles.expected_squares(y[:, own], c[own], x)
        grams = np.einsum("i,ti,tab->iab", own, ~np.isnan(y), x.second)
        targets = own[:, None] * (np.nan_to_num(y).T @ x.mean)
        parts = [x.mean[0], x.second[0], x.second[:-1].sum(0), x.second[1:].sum(0), cross]
        parts += [squares, np.sum(~np.isnan(y[:, own])), own, grams, targets]
        exact = exact + p * np.concatenate([np.ravel(part) for part in parts])
    family, problem, state = set_up("ldt", video, params)
    problem = replace(problem, fixed=frozenset({"loadings"}))
    chain = Gibbs(family, problem, state, "site").draw(state, 4000, np.random.default_rng(0))
    points, batches = [point for point, _ in chain], []
    for batch in (points[start : start + 100] for start in range(0, 4000, 100)):
        found = family.from_draws(problem, state.theta, batch)
        member = np.array([point["labels"].ravel() == 1 for point in batch])
        states = np.array([point["states"][1] for point in batch])
        parts = [field[1] for field in (*found.paths[2:], found.squares, found.values)]
        parts += [
            member.mean(0),
            *layered.loading_sums(problem.series, np.arange(6), member, states),
        ]
        batches.append(np.concatenate([np.ravel(part) for part in parts]))
    oracles.assert_mean(batches, exact)


@pytest.mark.parametrize("model", ["ldt", "hierarchical"])
def test_em_draws_what_the_step_method_draws_on_the_graph(model):
    video, params = tiny(frames=8, gaps="random")
    family, problem, state = set_up(model, video, params)
    ours = Gibbs(family, problem, state, "site").draw(state, 5, np.random.default_rng(0))
    declared = params if model == "ldt" else replace(params, loadings=None)
    step = WholeSweep(model=getattr(ldt, f"{model}_model")(video, declared, PRIOR))
    step.setup_chain(np.random.default_rng(0), tune=0, draws=5)
    points = [family.point(problem, state)]
    for _ in range(BURN_IN + 5):
        points.append(step.step(points[-1])[0])
    for (point, _), expected in zip(ours, points[-5:], strict=True):
        for name in point:
            np.testing.assert_allclose(point[name], expected[name], atol=1e-9)


def test_in_a_large_video_the_states_rest_and_the_labels_keep_their_posterior(monkeypatch):
    monkeypatch.setattr(schemes, "LARGE_VIDEO", 10)
    video, params = tiny()
    labels, exact = exact_posterior(PRIOR, exact_likelihood("ldt", video, params))
    family, problem, state = set_up("ldt", video, params)
    chain = Gibbs(family, problem, state, "site").draw(state, 3000, np.random.default_rng(0))
    z, x = zip(*((p["labels"].ravel(), p["states"][0, 0, 0]) for p, _ in chain), strict=True)
    assert len(set(x)) == 1000
    oracles.assert_mean(np.reshape(z, (30, 100, 6)).mean(1), exact @ np.reshape(labels, (-1, 6)))


def hierarchical_draws():
    video, params = tiny(frames=8, gaps="random")
    family, problem, state = set_up("hierarchical", video, params, ldt.LabelPrior(0.1))
    chain = Gibbs(family, problem, state, "site").draw(state, 6, np.random.default_rng(0))
    points = [point for point, _ in chain]
    return (
        video - params.pixel_mean.values,
        problem,
        state,
        points,
        family.from_draws(problem, state.theta, points),
    )


@pytest.mark.parametrize("fixed", [*DYNAMICS, "noise_var"])
def test_the_hierarchical_m_step_is_the_maximum(fixed):
    y, problem, state, points, statistics = hierarchical_draws()

    def q_function(transition, state_cov, initial_mean, initial_cov, noise_var):
        prior = oracles.path_prior((transition, state_cov, initial_mean, initial_cov), len(y))
        paths = [point["states"][0].ravel() for point in points]
        total = stats.multivariate_normal(prior.mean.ravel(), prior.joint_cov).logpdf(paths).sum()
        for point in points:
            own = point["labels"] == 0
            errors = y[:, own] - point["states"][0] @ point["loadings"][own].T
            var = point["scales"][own] * noise_var
            total -= 0.5 * np.nansum(errors**2 / var + np.log(var))
        return total

    old = {name: value[0] for name, value in state.theta.arrays((2, 3)).items()}
    best = oracles.numerical_maximum(q_function, old, [fixed])
    new = (
        models.named("hierarchical")
        .maximize(replace(problem, fixed=frozenset({fixed})), state, statistics)
        .theta
    )
    for name, value in new.arrays((2, 3)).items():
        np.testing.assert_allclose(value[0], best[name], rtol=1e-3, atol=1e-4, err_msg=name)


def test_the_expanded_m_step_is_the_maximum_of_the_expanded_model():
    """With c ~ N(0, sΣ) and s ~ α·InverseGamma, and n imaginary series at Σ = I and α = 1."""
    _, problem, state, points, statistics = hierarchical_draws()
    s = np.concatenate([point["scales"][point["labels"] == 0] for point in points])
    c = np.concatenate([point["loadings"][point["labels"] == 0] for point in points])
    half = state.theta.dof / 2

    def q_function(loading_cov, scale_var):
        real = stats.invgamma(half, scale=half * scale_var).logpdf(s).sum()
        real += stats.multivariate_normal(cov=loading_cov).logpdf(c / np.sqrt(s[:, None])).sum()
        imaginary = stats.invgamma(half, scale=half * scale_var).logpdf(1.0)
        imaginary -= 0.5 * (
            np.linalg.slogdet(loading_cov)[1] + np.trace(np.linalg.inv(loading_cov))
        )
        return real / len(points) + 2 * imaginary

    best = oracles.numerical_maximum(q_function, {"loading_cov": np.eye(2), "scale_var": 1.0})
    model = models.named("hierarchical")
    plain, new = (
        step(model, problem, state, statistics) for step in (Model.maximize, type(model).maximize)
    )
    alpha, cov = best["scale_var"], best["loading_cov"]
    x, moved = state.paths.mean[0], new.paths.mean[0]
    np.testing.assert_allclose(moved @ moved.T, alpha * x @ cov @ x.T, rtol=1e-3, atol=1e-4)
    assert new.theta.noise_var[0] == pytest.approx(alpha * plain.theta.noise_var[0], rel=1e-4)
    basis = np.linalg.lstsq(x, moved)[0].T
    turned = basis @ plain.theta.dynamics.state_cov[0] @ basis.T
    np.testing.assert_allclose(new.theta.dynamics.state_cov[0], turned)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("gaps", ["complete", "mixed"])
def test_the_bound_never_falls(scene, model, gaps):
    video = oracles.with_gaps(scene["video"].values[:20, :10, :10], gaps, np.random.default_rng(0))
    start = np.random.default_rng(1).integers(2, size=(10, 10))
    options = {"init": start, "label_prior": ldt.LabelPrior(0.5), "max_iter": 25, "tol": 0}
    bound = quick_fit(
        video, 2, model=model, inference="variational", state_dim=2, **options
    ).history["bound"]
    assert len(bound) == 25 and bound[-1] > bound[0] + 1
    assert bound.diff("iteration").min() > -1e-7


@pytest.mark.parametrize("model", ["ldt", "aldt"])
@pytest.mark.parametrize("prior", [PRIOR, ldt.LabelPrior(0.0, [1, 1e-12])])
def test_the_bound_is_below_the_evidence_and_tight_when_the_labels_are_certain(model, prior):
    video, params = tiny(gaps="random")
    likelihood = exact_likelihood(model, video, params)
    coupling = np.full((2, 1, 1), prior.coupling)
    images = oracles.all_labelings(np.ones((2, 3), bool), 2)
    evidence = logsumexp(
        [oracles.potts_log_prior(z, prior.weights, coupling) + likelihood(z) for z in images]
    )
    family, problem, state = set_up(model, video, params, prior)
    for _ in range(20):
        state, _, found = Variational(family, problem, state, "site").expect(state)
    assert 0 <= evidence - found["bound"][0] + 1e-9 < (3 if prior is PRIOR else 1e-6)


def test_exact_aldt_em_never_lowers_the_likelihood():
    video, params = tiny(frames=12, gaps="random")
    family, problem, state = set_up("aldt", video, params, ldt.LabelPrior(0.0, [1, 3]))
    likelihoods = []
    for _ in range(12):
        now = replace(params, **state.theta.arrays((2, 3)))
        likelihoods.append(logsumexp(aldt_table(video, now), b=[[0.25], [0.75]], axis=0).sum())
        step = Variational(family, problem, state, "site").expect(state)
        assert step.objectives["bound"][0] == pytest.approx(likelihoods[-1])
        state = family.maximize(problem, step.state, step.statistics)
    assert np.diff(likelihoods).min() > 0


def test_variational_draws_have_the_moments_of_the_approximation():
    family, problem, state = set_up("ldt", *tiny())
    scheme = Variational(family, problem, state, "site")
    state = scheme.finish(state)
    points = [point for point, _ in scheme.draw(state, 2000, np.random.default_rng(0))]
    errors = np.array([point["states"] for point in points]) - state.paths.mean
    oracles.assert_mean([point["labels"].ravel() for point in points], state.probs[1])
    oracles.assert_mean(errors[..., None] * errors[..., None, :], state.paths.cov)
    oracles.assert_mean(errors[:, :, 1:, :, None] * errors[:, :, :-1, None], state.paths.lag_cov)


def outlooks(shares, entropies):
    return [(np.array([x, 1 - x]), h) for x, h in zip(shares, entropies, strict=True)]


def test_drift_is_a_rate_and_layers_do_not_cancel():
    t = np.arange(30.0)
    assert em.drift(outlooks(0.5 + 0 * t, 0.01 * np.c_[t, -t])) == pytest.approx(0.01)
    assert em.drift(outlooks(0.2 + 0.003 * t, np.ones((30, 2)))) == pytest.approx(0.003)


def test_correlated_noise_averages_out_but_does_not_hide_a_slow_climb():
    rng, t = np.random.default_rng(0), np.arange(90)
    noise = 0.003 * lfilter([1], [1, -0.7], rng.normal(size=(100, 90, 2)), axis=1)
    for slope, share in ((0.0, 1.0), (1e-3, 0.0)):
        rates = [em.drift(outlooks(0.5 + 0 * t, x + slope * t[:, None])) for x in noise]
        assert np.mean(np.less(rates, 5e-4)) == share


@pytest.mark.slow
def test_forecasts_of_a_converged_fit_stay_as_they_are():
    video = ldt.datasets.rings(2, shape=(40, 40), frames=40, random_seed=0)["video"]
    fit = ldt.fit(video, 2, random_seed=0, progressbar=False)
    longer = quick_fit(video, 2, init=fit, max_iter=30, tol=0)
    before, after = (float(one.forecast(10)["sd"].mean()) for one in (fit, longer))
    assert fit.converged and before == pytest.approx(after, rel=0.05)
    assert before < 1.15 * 6  # the rings are their noise, of sd 6, on a pure oscillation
