"""The local model against a dense Gaussian, enumeration, Geweke's test and numerical maxima."""

from dataclasses import replace

import numpy as np
import oracles
import pymc as pm
import pytest
import xarray as xr
from cases import exact_posterior, layer_models, quick_fit, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from local_oracle import Dense, tiny_local
from pymc.step_methods.compound import CompoundStep
from scipy import ndimage, stats

import ldt_ppl as ldt
from ldt_ppl.errors import InputError
from ldt_ppl.labels import potts
from ldt_ppl.models.local import estimates, stencil, tails
from ldt_ppl.models.local import gaps as gap_kernels
from ldt_ppl.models.local.model import MODEL
from ldt_ppl.models.local.state import LocalState, LocalTheta
from ldt_ppl.models.state import Problem
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.sampling.steps import GapSweep
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.footage import VIDEO_DIMS, check_footage
from ldt_ppl.video.grid import Lattice

PRIOR = ldt.LabelPrior(0.4, [1.0, 1.5])
LABELS = np.array([[0, 1, 1], [0, 0, 1]], np.int16)


class Case:
    def __init__(
        self, n=1, shape=(2, 3), gaps="complete", clip=None, frames=5, mask=None, seed=0, **more
    ):
        self.y, self.params = tiny_local(seed, frames=frames, shape=shape, n=n, gaps=gaps, **more)
        self.rng = rng = np.random.default_rng(seed)
        self.mask = np.zeros(shape[:2], bool) if mask is None else np.array(mask, bool)
        seen = ~np.isnan(self.y) & ~self.mask.reshape(shape[:2] + (1,) * len(shape[2:]))
        self.dense = Dense(self.params, seen, clip)
        coords = {} if clip is None else {"clip": ("time", clip)}
        self.video = xr.DataArray(self.y, coords, VIDEO_DIMS[: self.y.ndim])
        labels = np.where(self.mask, -1, np.resize(LABELS, shape[:2])).astype(np.int16)
        self.point = {"labels": labels, "scales": rng.uniform(0.5, 2, shape[:2])}
        if n:
            self.point |= {"states": rng.normal(size=(2, frames, n))}
            self.point |= {"loadings": rng.normal(size=(*shape, n))}
        if self.dense.missing.any():
            self.point["gaps"] = rng.normal(size=self.dense.missing.sum())

    def graph(self):
        return ldt.local_model(self.video, self.params, PRIOR, mask=self.mask)

    def problem(self):
        footage = check_footage(self.video, self.mask)
        footage = replace(footage, pixel_mean=self.params.pixel_mean.values)
        return Problem.of(footage, Lattice(footage.inside), PRIOR, 2)

    def table(self, params=None):
        """(K, N), from a dense multivariate t of each pixel's errors."""
        params = params or self.params
        self.dense.params = params
        d, rows = self.dense.filled(self.y, self.point.get("gaps", [])), []
        for j, r in enumerate(params.noise_var.values):
            errors, jacobian = self.dense.errors(np.full(self.mask.shape, j), d)
            x = self.point["states"][j] if "states" in self.point else np.zeros((len(errors), 0))
            pixels = oracles.pixel_series(errors)
            own = [oracles.hierarchical_log_marginal(y, x, r, params.dof) for y in pixels]
            rows.append(own + jacobian.sum(axis=(0, 3)).ravel())
        return np.array(rows)


KINDS = {
    "alone": {"n": 0},
    "grey": {"n": 2, "shape": (4, 5), "frames": 4},
    "far": {"n": 0, "shape": (9, 10), "frames": 3, "terms": 78, "gaps": "random"},
    "everything": {
        "shape": (2, 3, 3),
        "gaps": "mixed",
        "clip": [0, 0, 0, 0, 1, 1, 1],
        "frames": 7,
        "mask": [[0, 1, 0], [0, 0, 0]],
    },
}


@pytest.fixture(params=KINDS)
def case(request):
    return Case(**KINDS[request.param])


def test_the_logp_and_the_draws_are_the_dense_gaussians(case):
    graph = case.graph()
    logp = graph.compile_logp(graph["video"], mode="FAST_COMPILE")(case.point)
    assert logp == pytest.approx(case.dense.logp(case.y, case.point))
    drawn = pm.draw(pm.do(graph, case.point)["video"], 400, random_seed=0, mode="FAST_COMPILE")
    d = (drawn - case.params.pixel_mean.values).reshape(400, -1)
    mean, cov = case.dense.video(case.point)
    white = np.linalg.solve(np.linalg.cholesky(cov), (d[:, case.dense.alive] - mean).T).T
    oracles.assert_mean(np.c_[white, white**2 - 1, white[:, 1:] * white[:, :-1]], 0, limit=5.5)
    assert not d[:, ~case.dense.alive].any()


def check_table(case):
    theta = LocalTheta.of(vars(case.params))
    table = MODEL.label_table(case.problem().series, theta, case.point, Memo())
    np.testing.assert_allclose(table, case.table(), atol=1e-8)


def test_the_table_is_a_dense_multivariate_t(case):
    check_table(case)


@settings(max_examples=12)
@given(
    n=st.integers(0, 2),
    shape=st.sampled_from([(1, 3), (4, 1), (3, 3), (2, 2, 2)]),
    gaps=st.sampled_from(oracles.GAPS),
    clip=st.sampled_from([None, [0, 1, 1, 1, 1], [0, 0, 0, 1, 1]]),
    seed=st.integers(0, 100),
)
def test_the_table_of_any_video_is_too(n, shape, gaps, clip, seed):
    check_table(Case(n, shape, gaps, clip, seed=seed))


def test_labels_match_enumeration():
    case = Case(n=0, frames=3)
    images, probs = exact_posterior(PRIOR, oracles.table_likelihood(case.table()))
    draws = sample(case.graph(), 2500).posterior["labels"].values[0]
    oracles.assert_mean(draws, np.tensordot(probs, images, 1), batches=40)


def test_gaps_are_drawn_from_their_dense_conditional():
    case = Case(**KINDS["everything"])
    step, point, draws = GapSweep(model=case.graph(), rng=0), case.point, []
    for _ in range(4000):
        point = step.step(point)[0]
        draws.append(point["gaps"])
    mean, cov = case.dense.gaps_given(case.y, case.point)
    errors = np.array(draws[100:]) - mean
    oracles.assert_mean(errors, 0, batches=30)
    oracles.assert_mean(errors**2, np.diag(cov), batches=30)


def largest_z_score(sweeps=1200, batches=40):
    """Geweke's test, with states, gaps and heavy tails."""
    case = Case(frames=3, gaps="random", dof=(dof := np.array([3.0, 8.0])))
    rng, dense, params = case.rng, case.dense, case.params
    images, probs = exact_posterior(PRIOR, lambda z: 0.0)
    paths = [oracles.path_prior(model, 3) for model in layer_models(params)]
    operators = {tuple(z.flat): dense.operator(z) for z in images}

    def signal_and_sd(point):
        z = point["labels"]
        signal = np.einsum("rcta,rca->trc", point["states"][z], point["loadings"])
        return signal, np.sqrt(point["scales"] * params.noise_var.values[z])

    def latents():
        scales = params.dof / rng.chisquare(params.dof, (2, 3))
        return {
            "labels": images[rng.choice(len(probs), p=probs)],
            "scales": scales,
            "loadings": np.sqrt(scales)[..., None] * rng.normal(size=(2, 3, 1)),
            "states": np.array(
                [rng.multivariate_normal(p.mean.ravel(), p.joint_cov) for p in paths]
            )[..., None],
        }

    def video(point):
        (matrix, rho), (signal, sd) = operators[tuple(point["labels"].flat)], signal_and_sd(point)
        nu = dof[point["labels"]]
        noise = stats.t.rvs(nu, scale=np.sqrt(1 - 2 / nu), size=signal.shape, random_state=rng)
        return np.linalg.solve(matrix, rho * (signal + sd * noise).ravel())

    def features(point, d):
        (matrix, rho), (signal, sd) = operators[tuple(point["labels"].flat)], signal_and_sd(point)
        errors = np.tanh((((matrix @ d / rho).reshape(signal.shape) - signal) / sd) ** 2)
        x, log_s = np.tanh(point["states"]), np.log(point["scales"])
        parts = [point["labels"], x, x**2, errors, log_s.mean(), np.mean(log_s**2)]
        return np.concatenate([np.ravel(part) for part in parts])

    independent = [features(point, video(point)) for point in (latents() for _ in range(sweeps))]
    graph, point, chained = case.graph(), latents(), []
    steps = CompoundStep([kind(model=graph) for kind in (ldt.MRF, ldt.FFBS, GapSweep)])
    steps.setup_chain(np.random.default_rng(1), tune=0, draws=sweeps)
    for _ in range(sweeps):
        d = video(point)
        graph["frames"].set_value(d.reshape(case.y.shape) + params.pixel_mean.values)
        point = steps.step(point | {"gaps": d[dense.gap_order]})[0]
        d[dense.gap_order] = point["gaps"]
        chained.append(features(point, d))
    means = [
        np.reshape(x, (batches, sweeps // batches, -1)).mean(1) for x in (independent, chained)
    ]
    error = np.sqrt(sum(x.var(axis=0, ddof=1) for x in means) / batches)
    return np.max(np.abs(means[0].mean(axis=0) - means[1].mean(axis=0)) / error)


@pytest.mark.slow
def test_the_local_steps_keep_the_joint_distribution():
    assert largest_z_score() < 4.5


@pytest.mark.slow
def test_geweke_catches_gaps_that_are_only_their_mean(monkeypatch):
    sweep = gap_kernels.sweep
    monkeypatch.setattr(gap_kernels, "sweep", lambda *args: sweep(*args[:-1], 0 * args[-1]))
    assert largest_z_score(400) > 4.5


@pytest.mark.slow
def test_geweke_catches_weights_that_ignore_the_errors(monkeypatch):
    draw = tails.draw_weights
    monkeypatch.setattr(tails, "draw_weights", lambda errors, *rest: draw(0 * errors, *rest))
    assert largest_z_score(400) > 4.5


def test_a_pixels_copies_estimate_its_likelihood_without_bias():
    """Beside a sum over a grid of its scale and its loading."""
    rng = np.random.default_rng(0)
    x, y, alive = rng.normal(size=(12, 1)), 3 * rng.standard_t(3, 12), np.ones((4000, 1), bool)
    s, c = np.geomspace(0.01, 300, 200)[:, None], np.linspace(-12, 12, 300)
    noise = stats.t.pdf(y - c[:, None] * x.T, 4, scale=np.sqrt(2 * s / 2)[..., None]).prod(axis=2)
    joint = noise * stats.norm.pdf(c, 0, s**0.5) * stats.invgamma.pdf(s, 2.5, scale=2.5)
    exact = np.trapezoid(np.trapezoid(joint, c), s[:, 0])
    layer, errors = tails.Layer(x, 2.0, np.array(4.0), 5.0, 0), np.tile(y, (4000, 1, 1))
    drawn = (q := layer.approximate(errors, alive)).draw(rng)
    weights = np.exp(layer.log_joint(errors, alive, *drawn) - q.log_density(*drawn)) / exact
    oracles.assert_mean(weights, 1)
    assert weights.std() < 0.5


def test_heavy_tails_have_students_density_and_draws():
    case = Case(**KINDS["everything"], dof=(dof := np.array([3.0, 9.0])))
    graph, z, point = case.graph(), case.point["labels"], case.point
    signal = np.einsum("rcta,rcda->trcd", point["states"][z], point["loadings"])
    variance = point["scales"] * case.params.noise_var.values[z] * (1 - 2 / dof[z])
    noise = stats.t(dof[z, None], signal, np.sqrt(variance)[..., None])
    errors, jacobian = case.dense.errors(z, case.dense.filled(case.y, point["gaps"]))
    logp = graph.compile_logp(graph["video"], mode="FAST_COMPILE")(point)
    assert logp == pytest.approx(np.nansum(noise.logpdf(errors)) + jacobian.sum())
    drawn = pm.draw(pm.do(graph, point)["video"], 60, random_seed=0, mode="FAST_COMPILE")
    centred = (drawn - case.params.pixel_mean.values).reshape(60, -1)
    ranks = np.array([noise.cdf(case.dense.errors(z, d)[0]) for d in centred])
    assert stats.kstest(ranks[np.isfinite(ranks)], "uniform").pvalue > 1e-3


@pytest.fixture
def no_penalty(monkeypatch):
    """The M-step of the terms is then the likelihood's own, wherever that is stable."""

    def plain(problem, state, filled, weights, grams, counts, *_):
        return np.where(counts[..., None] > 0, estimates.least_squares(grams), state.theta.terms)

    monkeypatch.setattr(estimates, "best_terms", plain)


def test_the_terms_and_channel_variances_are_a_numerical_maximum(no_penalty):
    """Of the density of the video given labels, scales and states, with the loadings summed out."""
    case = Case(n=1, shape=(5, 6, 2), frames=8, clip=[0] * 5 + [1] * 3)
    problem, theta, x = case.problem(), LocalTheta.of(vars(case.params)), case.point["states"]
    member, scales = potts.one_hot(case.point["labels"], 2), case.point["scales"].ravel()
    state = LocalState(theta, member, Paths(x))
    held = replace(problem, fixed=frozenset({"noise_var"}))
    new = MODEL.maximize_terms(held, state, member / scales).theta
    d, own, zeros = case.dense.filled(case.y, []), member[0] > 0, np.zeros((5, 6), int)

    def errors(terms):
        case.dense.params = replace(case.params, local_terms=terms, channel_var=None)
        return case.dense.errors(zeros, d)[0][..., 1].reshape(8, -1)[:, own]

    plain = errors(np.zeros((2, 2, 40)))  # the errors are linear in the terms
    slopes = np.array([errors(np.tile(unit, (2, 2, 1))) - plain for unit in np.eye(40)])
    marginal = stats.multivariate_normal(cov=x[0] @ x[0].T + theta.noise_var[0] * np.eye(8))

    def log_density(terms, channel_var):
        e = (plain + np.tensordot(terms, slopes, 1)) / np.sqrt(channel_var * scales[own])
        return marginal.logpdf(e.T).sum() - e.size / 2 * np.log(channel_var)

    best = oracles.numerical_maximum(log_density, {"terms": np.zeros(40), "channel_var": 1.0})
    np.testing.assert_allclose(new.terms[0, 1], best["terms"], atol=1e-4)
    assert new.channel_var[0, 1] == pytest.approx(best["channel_var"], rel=1e-4)


def test_the_opening_variances_are_a_numerical_maximum():
    case = Case(n=1, shape=(3, 3), frames=6, clip=[0, 0, 0, 1, 1, 1])
    case.y[[0, 1, 3, 4]] *= 4
    problem, theta = case.problem(), LocalTheta.of(vars(case.params))
    problem = replace(problem, fixed=frozenset({"noise_var", "local_terms"}))
    point = case.point | {"gaps": np.empty(0)}
    state = LocalState(theta, potts.one_hot(point["labels"], 2), Paths(point["states"]))
    new = MODEL.maximize(problem, state, MODEL.from_draws(problem, theta, [point])).theta

    def log_density(opening_var):
        case.dense.params = replace(case.params, opening_var=opening_var)
        return case.dense.logp(case.y, case.point)

    best = oracles.numerical_maximum(log_density, {"opening_var": np.full((2, 2), 5.0)})
    np.testing.assert_allclose(new.opening_var, best["opening_var"], rtol=1e-3)


@pytest.fixture(scope="module")
def flowing():
    """Two textures that flow in opposite directions, drawn from the model."""
    _, params = tiny_local(shape=(24, 24), n=0)
    at = params.local_terms
    toward = [(at.lag == 1) & (at.down == 0) & (at.right == side) for side in (-1, 1)]
    params = replace(params, local_terms=0.8 * np.array(toward), opening_var=None, dof=50.0)
    labels = (np.indices((24, 24))[0] >= 11).astype(np.int16)
    graph = pm.do(ldt.local_model(np.zeros((40, 24, 24)), params), {"labels": labels})
    return pm.draw(graph["video"], random_seed=0, mode="FAST_COMPILE"), labels, params


@pytest.mark.parametrize("inference", ["gibbs", "variational"])
@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_em_mends_a_border_and_recovers_terms_and_noise(flowing, inference, missing):
    video, labels, truth = flowing
    video = np.where(np.random.default_rng(0).random(video.shape) < missing, np.nan, video)
    options = {"inference": inference, "label_prior": ldt.LabelPrior(1.0), "max_iter": 15}
    fit = quick_fit(video, 2, model="local", init=np.indices((24, 24))[0] >= 14, **options)
    assert (fit.labels == labels).mean() > 0.99 and fit.params.state_dim == 0
    np.testing.assert_allclose(
        fit.params.local_terms, np.pad(truth.local_terms, [(0, 0), (0, 38)]), atol=0.07
    )
    np.testing.assert_allclose(fit.params.noise_var, truth.noise_var, rtol=0.12)


@pytest.mark.parametrize("n", [0, 2])
def test_the_local_bound_never_falls(flowing, n, no_penalty):
    rng = np.random.default_rng(0)
    video = flowing[0][:12, 6:16, :8, None] * [1, 0.5] + 0.3 * rng.normal(size=(12, 10, 8, 2))
    video = ldt.join_clips(np.split(oracles.with_gaps(video, "mixed", rng), [7]))
    options = {"state_dim": n, "inference": "variational", "max_iter": 15, "tol": 0}
    start = rng.integers(2, size=(10, 8))
    bound = quick_fit(video, 2, model="local", init=start, **options).history["bound"]
    assert bound[-1] > bound[0] + 1 and bound.diff("iteration").min() > -1e-5


@pytest.mark.parametrize("model", ["local", "hierarchical", "ldt"])
def test_auto_finds_the_states_that_are_there(model):
    scene = ldt.datasets.simulate(2, shape=(24, 24), frames=60, state_dim=4, random_seed=0)
    fit = quick_fit(scene["video"], 2, model=model, state_dim="auto", init=scene["labels"])
    assert fit.params.state_dim == 4


@pytest.mark.slow
def test_a_local_fit_continues_saves_and_is_its_graph(flowing, tmp_path):
    video, labels, _ = flowing
    color = video[:15, ..., None] * [1, 0.5, 2] + np.random.default_rng(0).normal(
        size=(15, 24, 24, 3)
    )
    fit = quick_fit(color, 2, model="local", init=labels)
    fit.save(tmp_path / "fit.nc")
    loaded = ldt.load(tmp_path / "fit.nc")
    for name in (
        "local_terms",
        "noise_dof",
        "opening_var",
        "channel_var",
        "color_mix",
        "transition",
    ):
        xr.testing.assert_identical(getattr(loaded.params, name), getattr(fit.params, name))
    again = quick_fit(color, 2, init=loaded, fixed=["local_terms", "channel_var"])
    assert again.model == "local" and again.params.local_terms.equals(fit.params.local_terms)
    assert again.params.channel_var.equals(fit.params.channel_var)
    idata = sample(loaded.to_pymc(), 5, tune=0, initvals={"labels": fit.labels})
    assert (idata.posterior["labels"] == labels).mean() > 0.98


def test_a_graph_by_hand_gets_its_gaps():
    case = Case(n=0, gaps="random")
    p = case.params
    with pm.Model() as graph:
        z = ldt.Potts("labels", PRIOR.weights, PRIOR.coupling, shape=(2, 3))
        s = ldt.PixelScales("scales", p.dof, shape=(2, 3))
        more = {"opening_var": p.opening_var, "pixel_mean": p.pixel_mean, "observed": case.y}
        ldt.LocalVideo("y", z, None, None, s, p.local_terms, p.noise_var, **more)
    ours, built = (sample(m, 10).posterior for m in (graph, case.graph()))
    np.testing.assert_allclose(ours["y_gaps"], built["gaps"])


def test_the_weighted_gram_integrates_each_pixels_loadings_out():
    rng, edges = np.random.default_rng(0), np.array([0, 7])
    u, x, tau = rng.normal(size=(3, 4, 1, 7)), rng.normal(size=(7, 2)), rng.gamma(2, size=(12, 7))
    away = x @ np.linalg.inv(np.linalg.cholesky(x.T @ x + np.eye(2))).T
    v = stencil.regressors(u, edges, np.arange(12), 0, np.ones(12), 40)
    precisions = np.linalg.inv(x @ x.T + np.eye(7) / tau[:, None])
    found = stencil.gram(u, edges, 0, np.ones(12), np.ones(7), away, 40, tau)
    np.testing.assert_allclose(found, np.einsum("apt,pts,bps->ab", v, precisions, v), atol=1e-9)


def test_the_gram_is_that_of_the_regressors():
    rng, edges = np.random.default_rng(0), np.array([0, 4, 9])
    u, weights, gains = rng.normal(size=(9, 8, 2, 9)), rng.random(72), rng.uniform(0.5, 1, 9)
    away = 0.2 * rng.normal(size=(9, 2))
    v = stencil.regressors(u, edges, np.arange(72), 1, np.sqrt(weights), 40) * gains
    expected = np.einsum("apt,ts,bps->ab", v, np.eye(9) - away @ away.T, v, optimize=True)
    np.testing.assert_allclose(
        stencil.gram(u, edges, 1, weights, gains, away, 40), expected, atol=1e-9
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y, p: ldt.fit(y, 2, model="ldt", state_dim=0), "at least 1"),
        (lambda y, p: ldt.hierarchical_model(y, p), "local_terms=None"),
        (lambda y, p: ldt.local_model(y, replace(p, local_terms=None)), "no local_terms"),
        (lambda y, p: replace(p, local_terms=np.zeros((2, 39))), "offset=78"),
        (lambda y, p: replace(p, noise_dof=[2, 5]), "no variance"),
        (lambda y, p: replace(p, color_mix=np.ones((3, 3))), "triangular"),
        (lambda y, p: ldt.local_model(np.stack([y] * 3, axis=-1), p), "colour"),
    ],
)
def test_bad_local_input(call, message):
    with pytest.raises(InputError, match=message):
        call(*tiny_local())


def test_terms_from_a_sample_of_pixels_cost_little_and_leave_the_noise_to_all(monkeypatch):
    rng = np.random.default_rng(0)
    video = ndimage.gaussian_filter(rng.normal(size=(36, 50, 50)), 0.6)
    options = {"model": "local", "inference": "variational", "state_dim": 0, "max_iter": 20}
    whole = quick_fit(video[:30], 1, **options)
    monkeypatch.setattr(stencil, "SAMPLE", 3000)
    monkeypatch.setattr(stencil, "FEWEST", 1)
    thin = quick_fit(video[:30], 1, **options)
    scores = [fit.score(video[30:]).nats_per_value for fit in (whole, thin)]
    overfit = len(stencil.STENCIL) / 3000  # the expected share by which errors grow
    assert 0.2 < (scores[0] - scores[1]) / (overfit / 2) < 2.5
    growth = thin.params.noise_var.item() / whole.params.noise_var.item() - 1
    assert 0.2 < growth / overfit < 2.5
