"""The graph of layers that move, against loops over its definition, enumeration and Geweke."""

import itertools

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import ldt_ppl as ldt
from ldt_ppl.errors import InputError
from ldt_ppl.labels import potts
from ldt_ppl.labels.prior import prior_arrays
from ldt_ppl.models.local import stencil
from ldt_ppl.models.moving import model as moving
from ldt_ppl.models.state import Problem
from ldt_ppl.video.footage import check_footage
from ldt_ppl.video.grid import NEAR, Lattice
from ldt_ppl.video.series import Series

DIRECTIONS = {4: [(0, 0, 1), (0, 1, 0), (1, 0, 0)]}
DIRECTIONS[8] = [(0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1), (1, 0, 0)]
WEIGHTS, TINY = np.array([1.0, 1.4]), (3, 2, 2)


def parameters(rng, *channels):
    return {
        "local_terms": rng.normal(0, 0.12, (2, *channels, len(NEAR))),
        "intercept": rng.normal(0, 0.5, (2, *channels)),
        "channel_var": rng.uniform(0.5, 2, (2, *channels)),
        "noise_var": np.array([0.5, 1.5]),
        "rim_var": np.array([2.0, 0.8]),
        "dof": 5.0,
    }


def standardized(video, p, clip=None):
    """Errors and scales, (layer, time, row, col, channel), one value at a time. NaN is missing."""
    d = video.reshape(*video.shape[:3], -1)
    clip = np.zeros(len(d)) if clip is None else clip
    terms, b, ratio = (p[name].reshape(2, d.shape[3], -1) for name in list(p)[:3])
    errors, scales = np.empty((2, 2, *d.shape))
    for t, row, col, channel in np.ndindex(d.shape):
        x = np.full(len(NEAR), np.nan)
        for k, (lag, down, right) in enumerate(NEAR.tolist()):
            r, c = row + down, col + right
            if (
                0 <= r < d.shape[1]
                and 0 <= c < d.shape[2]
                and t >= lag
                and clip[t - lag] == clip[t]
            ):
                x[k] = ([np.nan] + [y for y in d[: t - lag + 1, r, c, channel] if y == y])[-1]
        variance = p["rim_var"] if np.isnan(x).any() else p["noise_var"] * ratio[:, channel, 0]
        error = d[t, row, col, channel] - b[:, channel, 0] - terms[:, channel] @ np.nan_to_num(x)
        errors[:, t, row, col, channel] = error / np.sqrt(variance)
        scales[:, t, row, col, channel] = np.sqrt(variance)
    return errors, scales


def table(video, p, clip=None):
    errors, scales = standardized(video, p, clip)
    return np.nansum(stats.t.logpdf(errors, p["dof"]) - np.log(scales), axis=-1)


def looks_of(rng, frame_shape):
    """Three for each layer and pixel."""
    weights = np.moveaxis(rng.dirichlet([1, 1, 1], (2, *frame_shape[:2])), -1, 1)
    return weights, rng.normal(size=(2, 3, *frame_shape)), rng.uniform(0.3, 3, (2, 3, *frame_shape))


def table_with_looks(video, p, looks, clip=None):
    errors, scales = (x[:, None] for x in standardized(video, p, clip))
    weight, mean, var = (x.reshape(2, 3, 1, *video.shape[1:3], -1) for x in looks)
    each = np.nanprod(stats.t.pdf(errors * scales, p["dof"], mean, scales * var**0.5), axis=-1)
    return np.log(np.sum(weight[..., 0] * each, axis=1))


def own(array, z):
    return np.where(z >= 0, np.take_along_axis(array, z[None].clip(0), 0)[0], 0)


def log_prior(z, coupling, neighbors):
    """Of (..., time, row, col) labels."""
    shape = z.shape[-3:]
    total = np.sum(np.log(WEIGHTS / WEIGHTS.sum())[z] * (z >= 0), axis=(-3, -2, -1))
    coupling = np.broadcast_to(coupling, (len(DIRECTIONS[neighbors]), *shape))
    for (e, offset), site in itertools.product(enumerate(DIRECTIONS[neighbors]), np.ndindex(shape)):
        other = np.add(site, offset)
        if (other >= 0).all() and (other < shape).all():
            a, b = z[..., *site], z[..., *other]
            total = total - coupling[e, *site] * ((a != b) & (a >= 0) & (b >= 0))
    return total


def graph(video, p, coupling, neighbors=8, mask=None, **more):
    with pm.Model() as model:
        z = ldt.Potts(
            "labels", WEIGHTS, coupling, neighbors=neighbors, mask=mask, shape=video.shape[:3]
        )
        frames, seen = pm.Data("frames", np.nan_to_num(video)), ~np.isnan(video)
        ldt.MovingVideo("video", z, **p, **more, seen=seen, observed=frames, shape=video.shape)
    return model


def labellings():
    return np.array(list(itertools.product((0, 1), repeat=12)), np.int8).reshape(-1, *TINY)


def features(z):
    """Each label, and the agreement along each direction."""
    pairs = (
        z[..., 1:, :, :] == z[..., :-1, :, :],
        z[..., 1, :] == z[..., 0, :],
        z[..., 1] == z[..., 0],
    )
    return np.hstack([x.reshape(len(z), -1) for x in (z, *pairs)])


def standard_error(chain):
    return chain.reshape(40, -1, chain.shape[1]).mean(axis=1).std(axis=0, ddof=1) / np.sqrt(40)


@pytest.mark.parametrize(
    ("channels", "neighbors", "mixed"), [((), 4, 0), ((2,), 8, 0), ((2,), 4, 1)]
)
def test_the_logp_and_the_step_both_follow_the_definition(channels, neighbors, mixed):
    rng, shape, clip = np.random.default_rng(0), (7, 6, 8), np.array([0, 0, 0, 0, 1, 1, 1])
    video, p = rng.normal(size=(*shape, *channels)), parameters(rng, *channels)
    video[rng.random(video.shape) < 0.15] = np.nan
    mask, mean = np.zeros(shape[1:], bool), rng.normal(size=video.shape[1:])
    mask[0, 0] = True
    coupling = rng.random((len(DIRECTIONS[neighbors]), *shape))
    looks = looks_of(rng, video.shape[1:]) if mixed else None
    model = graph(
        video + mean, p, coupling, neighbors, mask, clip=clip, pixel_mean=mean, looks=looks
    )
    point, (numbers,) = ldt.MRF(model=model, rng=0).step(model.initial_point())
    video[:, mask] = np.nan
    z = point["labels"]
    cells = table_with_looks(video, p, looks, clip) if mixed else table(video, p, clip)
    expected = own(cells, z).sum() + log_prior(z, coupling, neighbors)
    assert ((z < 0) == mask).all()
    assert numbers["log_joint"] == pytest.approx(expected)
    assert model.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(expected)


@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 6)] * 3), st.sampled_from([0.0, 0.3]), st.integers(0, 99))
def test_the_table_follows_the_definition_at_any_size(shape, missing, seed):
    rng = np.random.default_rng(seed)
    video, p = rng.normal(size=shape), parameters(rng)
    video[rng.random(shape) < missing] = np.nan
    held = moving.Held.of(Series.from_video(video, 0.0, ~np.isnan(video)))
    found = moving.log_densities(held, moving.MovingTheta.of(p))
    np.testing.assert_allclose(found.reshape(2, *shape), table(video, p))


def test_a_drawn_video_leaves_student_errors():
    rng, shape = np.random.default_rng(1), (12, 9, 10)
    p, z, seen = parameters(rng, 2), rng.integers(2, size=shape), rng.random((*shape, 2)) > 0.2
    p["intercept"], clip = 8 * p["intercept"], np.arange(12) // 6
    drawn = ldt.MovingVideo.dist(z, **p, seen=seen, clip=clip, shape=seen.shape)
    video = np.where(seen, pm.draw(drawn, random_seed=0, mode="FAST_COMPILE"), np.nan)
    errors = own(standardized(video, p, clip)[0], z[..., None])[seen]
    assert stats.kstest(errors, stats.t(p["dof"]).cdf).pvalue > 0.001


def test_a_drawn_video_follows_each_pixels_looks():
    rng, shape = np.random.default_rng(1), (150, 3, 4)
    weight, mean, var = looks = looks_of(rng, shape[1:])
    z, none = rng.integers(2, size=shape), np.zeros((2, len(NEAR)))
    drawn = ldt.MovingVideo.dist(z, none, [0, 0], [1, 1], looks=looks, dof=5.0, shape=shape)
    video = pm.draw(drawn, random_seed=0, mode="FAST_COMPILE")
    ranks = np.sum(weight * stats.t.cdf(video[:, None, None], 5, mean, var**0.5), axis=2)
    assert stats.kstest(own(ranks.swapaxes(0, 1), z).ravel(), "uniform").pvalue > 0.001


@pytest.mark.parametrize("update", ["site", "cluster"])
def test_pm_sample_agrees_with_enumeration(update):
    rng = np.random.default_rng(2)
    video, p, coupling = rng.normal(0, 1.5, TINY), parameters(rng), 0.5 * rng.random((5, *TINY))
    coupling[4] += 0.4
    looks = looks_of(rng, TINY[1:]) if update == "site" else None
    every, cells = labellings(), table_with_looks(video, p, looks) if looks else table(video, p)
    joint = log_prior(every, coupling, 8) + np.where(every, cells[1], cells[0]).sum(axis=(1, 2, 3))
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
    with graph(video, p, coupling, looks=looks):
        idata = pm.sample(2000, tune=10, chains=1, mrf={"label_update": update}, **options)
    chain = features(idata.posterior["labels"].values[0])
    misses = chain.mean(axis=0) - special.softmax(joint) @ features(every)
    assert np.abs(misses / standard_error(chain)).max() < 4.5


def geweke(sweeps=1200):
    """The largest z-score of the labels' features, when a fresh video follows each step."""
    rng = np.random.default_rng(3)
    p, every = parameters(rng), labellings()
    prior = special.softmax(log_prior(every, 0.3, 4))
    point, chain = {"labels": every[rng.choice(len(every), p=prior)]}, []
    model = graph(np.zeros(TINY), p, 0.3, neighbors=4)
    step = ldt.MRF(model=model, rng=4)
    redraw = pm.compile([model["labels"]], model["video"], random_seed=5, mode="FAST_COMPILE")
    for _ in range(sweeps):
        model["frames"].set_value(redraw(point["labels"]))
        point = step.step(point)[0]
        chain.append(point["labels"])
    chain = features(np.array(chain))
    return np.abs((chain.mean(axis=0) - prior @ features(every)) / standard_error(chain)).max()


def test_the_step_keeps_the_joint_distribution():
    assert geweke() < 4.5


def test_geweke_sees_a_lost_edge_between_frames(monkeypatch):
    make = potts.make_field
    monkeypatch.setattr(potts, "make_field", lambda w, beta, *rest: make(w, beta[:4], *rest))
    assert geweke() > 4.5


@pytest.mark.parametrize("neighbors", [4, 8])
def test_a_label_prior_couples_frames_as_potts_does(neighbors):
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=TINY)
    for coupling in (0.7, rng.random((len(DIRECTIONS[neighbors]), *TINY))):
        arrays = prior_arrays(ldt.LabelPrior(coupling, WEIGHTS, neighbors), 2, TINY)
        field = potts.make_field(*arrays, Lattice(np.ones(TINY, bool)))
        found = potts.expected_log_prior(field, potts.one_hot(z, 2))
        assert found == pytest.approx(log_prior(z, coupling, neighbors))


def test_couplings_without_the_next_frame_are_refused():
    with pytest.raises(InputError, match="5 directions"):
        ldt.Potts.dist(WEIGHTS, np.ones((4, *TINY)), neighbors=8, shape=TINY)


@pytest.mark.parametrize("sample", [4000, stencil.SAMPLE])
def test_the_m_step_climbs_to_the_true_parameters(monkeypatch, sample):
    monkeypatch.setattr(stencil, "SAMPLE", sample)
    monkeypatch.setattr(stencil, "FEWEST", 0)
    rng, shape = np.random.default_rng(5), (40, 24, 24)
    p = parameters(rng, 2) | {"dof": moving.DOF}
    p["local_terms"] *= 0.3
    z = np.broadcast_to(np.arange(24) < np.arange(40)[:, None, None] // 2, shape).astype(np.int8)
    drawn = ldt.MovingVideo.dist(z, **p, shape=(*shape, 2))
    video, truth = pm.draw(drawn, random_seed=0, mode="FAST_COMPILE"), moving.MovingTheta.of(p)
    footage = check_footage(video)
    footage.pixel_mean[:] = 0
    problem = Problem.of(footage, Lattice(np.ones(shape, bool)), ldt.LabelPrior(), 2)
    state, whole, climb = moving.MODEL.start(problem, z, 2, 0), np.s_[2:, 2:-2, 2:-2], []
    for _ in range(5):
        state = moving.MODEL.maximize(problem, *moving.MODEL.update(problem, state))
        cells = moving.MODEL.mean_field(problem, state)[0].reshape(2, *shape)
        climb.append(own(cells, z)[whole].sum())
    steps = np.diff(climb)
    assert (np.abs(steps[1:]) < np.abs(steps[:-1]) / 2).all()
    if sample >= z.size:  # a thinned step climbs the likelihood of its own values instead
        assert (steps > 0).all()
    error = min(sample, *np.bincount(z[whole].ravel())) ** -0.5  # the unit of standard errors
    np.testing.assert_allclose(state.theta.terms, truth.terms, atol=4.5 * error)
    np.testing.assert_allclose(state.theta.variances, truth.variances, rtol=9 * error)
