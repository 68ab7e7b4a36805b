"""The exported priors against SciPy, and the graphs that the step takes and refuses."""

import numba
import numpy as np
import oracles
import pymc as pm
import pytest
from cases import sample, tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ldt_ppl as ldt
from ldt_ppl.errors import InputError, UnsupportedModelError
from ldt_ppl.statespace import conjugate, stable

SCALE = np.array([[2.0, 0.5], [0.5, 1.0]])
VIDEO, PARAMS = tiny()


def logp(dist, value):
    return pm.logp(dist, value).eval(mode="FAST_COMPILE")


def test_the_densities_are_scipys():
    q, r = PARAMS.state_cov.values, np.array([0.9, 2.0])
    wanted = sum(stats.invwishart(4.5, SCALE).logpdf(x) for x in q)
    assert logp(ldt.ConjugateInverseWishart.dist(4.5, SCALE, shape=q.shape), q) == pytest.approx(
        wanted
    )
    floored, plain = ldt.ConjugateInverseGamma.dist(3, 2, 0.8, shape=2), stats.invgamma(3, scale=2)
    assert logp(floored, r) == pytest.approx(np.sum(plain.logpdf(r) - plain.logsf(0.8)))
    assert logp(floored, r / 2) == -np.inf
    a, prior = np.array([[[0.9, 5], [0, 0.5]]]), ldt.StableTransition.dist(0, 2, shape=(1, 2, 2))
    assert logp(prior, a) == pytest.approx(stats.norm(0, 2).logpdf(a).sum())
    assert logp(prior, 1.2 * a) == -np.inf


def test_prior_draws_have_their_moments_and_stay_stable():
    wishart = ldt.ConjugateInverseWishart.dist(9, SCALE, shape=(4000, 2, 2))
    oracles.assert_mean(pm.draw(wishart, random_seed=0, mode="FAST_COMPILE"), SCALE / 6)
    hard = ldt.StableTransition.dist(0, 1, shape=(1, 8, 8))
    assert 0.5 < stable.radius(pm.draw(hard, random_seed=0, mode="FAST_COMPILE")) < 1


def test_numba_draws_what_python_does_and_compiles_once():
    def draws(mode):
        return pm.draw(ldt.ConjugateNormal.dist(0, 1, shape=2), 3, random_seed=0, mode=mode)

    np.testing.assert_array_equal(draws("NUMBA"), draws("FAST_COMPILE"))
    with numba.core.event.install_recorder("numba:compile") as events:
        assert np.ptp(draws("NUMBA"), axis=0).all()
    assert not any("fgraph" in repr(x.data["dispatcher"]) for _, x in events.buffer)


def test_slice_steps_find_a_transition_that_the_data_push_against_its_bound():
    rng, a, draws = np.random.default_rng(0), np.zeros((1, 1, 1)), []
    prior = conjugate.Stable(a, a + 1e3)
    for _ in range(1050):
        draws.append(a := prior.draw(np.full((1, 1, 1), 100.0), np.full((1, 1), 125.0), a, rng))
    oracles.assert_mean(np.ravel(draws)[50:], stats.truncnorm(-22.5, -2.5, 1.25, 0.1).mean(), 20)


@settings(max_examples=40)
@given(st.sampled_from([1, 2, 5, 15, 18]), st.floats(-7, 0), st.booleans(), st.integers(0, 99))
def test_squaring_and_eigenvalues_agree_on_stability(n, closeness, inside, seed):
    a = np.random.default_rng(seed).normal(size=(n, n))
    a *= (1 + 10**closeness) ** (-1 if inside else 1) / np.abs(np.linalg.eigvals(a)).max()
    assert stable.is_stable(a) == inside


@settings(max_examples=15)
@given(st.floats(3, 1e6), st.floats(1e-4, 3))
def test_a_variance_has_its_conditional_however_hard_it_presses_on_its_floor(shape, ratio):
    prior = conjugate.InverseGamma(*np.outer([shape, shape * ratio, 1], np.ones(300)))
    precisions = 1 / prior.draw(0.0, 0.0, np.random.default_rng(0))
    grid = min(1, 1 / ratio) * np.exp(np.linspace(-20, 20, 40001) / shape**0.5 / 2)
    grid = np.unique(np.r_[grid[grid < 1], 1 - np.geomspace(1e-10, 0.99, 40000), 1])
    logs = stats.gamma(shape, scale=1 / (shape * ratio)).logpdf(grid)
    density = np.exp(logs - logs.max())
    oracles.assert_mean(
        precisions, np.trapezoid(grid * density, grid) / np.trapezoid(density, grid)
    )


def declare(**given):
    p = {name: x.values for name, x in vars(PARAMS).items() if np.ndim(x)} | given
    dynamics = (p[name] for name in ("transition", "state_cov", "initial_mean", "initial_cov"))
    x = ldt.StatePaths("states", *dynamics, shape=(2, 4, 2))
    z = ldt.Potts("labels", [1, 1], shape=(2, 3))
    ldt.LayeredVideo("video", z, x, p["loadings"], p["noise_var"], observed=VIDEO)


def test_pymc_gives_our_priors_to_our_step_and_its_own_to_nuts():
    with pm.Model() as graph:
        guess = pm.LogNormal("guess", 0, 0.1)
        declare(
            noise_var=ldt.ConjugateInverseGamma("r", 3, guess, shape=2),
            transition=ldt.StableTransition("a", shape=(2, 2, 2)),
        )
    assigned = pm.sampling.mcmc.assign_step_methods(graph)[1]
    assert {x.name for x in assigned[ldt.Conjugate]} == {"r", "a"}
    idata = sample(graph, 5, tune=5, compile_kwargs={"mode": "FAST_COMPILE"})
    assert "diverging" in idata.sample_stats and idata.sample_stats["flips"].ndim == 2
    assert all((idata.posterior[name].std("draw") > 0).all() for name in ("r", "a", "guess"))


def random_sigma():
    return ldt.StableTransition("a", 0, pm.HalfNormal("sigma"), shape=(2, 2, 2))


def used_twice():
    r = ldt.ConjugateInverseGamma("r", 3, 1, shape=2)
    pm.Normal("other", r.sum(), observed=0.0)
    return r


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("noise_var", lambda: 2 * ldt.ConjugateInverseGamma("r", 3, 1, shape=2), "unchanged"),
        ("noise_var", lambda: ldt.ConjugateNormal("r", 5, shape=2), "is conjugate as"),
        ("noise_var", used_twice, "depends on 'r'"),
        ("noise_var", lambda: ldt.ConjugateInverseGamma("r", 3, [1, -1], 5, shape=2), "beta"),
        ("transition", random_sigma, "normaliser"),
        ("state_cov", lambda: ldt.ConjugateInverseWishart("q", 1, SCALE, shape=(2, 2, 2)), "nu"),
        ("loadings", lambda: ldt.ConjugateNormal("c", 1, shape=(2, 2, 3, 2)), "mu=0"),
    ],
)
def test_a_graph_that_it_would_get_wrong_is_refused(name, make, message):
    with pm.Model() as graph:
        declare(**{name: make()})
        with pytest.raises((UnsupportedModelError, InputError), match=message):
            ldt.Conjugate().step(graph.initial_point())
