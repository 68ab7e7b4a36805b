"""Geweke's test of the Conjugate step, with every parameter random. The independent draws come from
SciPy. The means have a flat prior, so they wander, and only differences from them are compared."""

from functools import cache

import numpy as np
import oracles
import pymc as pm
import pytest
from cases import exact_posterior
from scipy import stats

import ldt_ppl as ldt
from ldt_ppl.distributions.priors import ConjugateStudent
from ldt_ppl.models import ridges
from ldt_ppl.models.hierarchical import sweep as shared
from ldt_ppl.models.local import leapfrog, stencil, tails
from ldt_ppl.models.local import means as local_means
from ldt_ppl.models.local import sweep as local_sweep
from ldt_ppl.statespace import conjugate

CLIP, FRAME, N, DOF = np.array([0, 0, 0, 1]), (2, 3), 2, 5.0
SWEEPS, BATCHES, LIMIT = 600, 30, 4.5
IMAGES, PROBS = exact_posterior(ldt.LabelPrior(0.3, [1.0, 1.5]), lambda z: 0.0)
MIX = np.array([[[1.0, 0.0], [-0.6, 1.0]], [[1.0, 0.0], [0.4, 1.0]]])
LINED, AMPLITUDE = ("lines", "local"), np.array([[2.0], [1.0]])
COVARIATE = np.array([[1.0], [-1.0], [0.5], [2.0]])  # of "lines". Its loadings wander as means do


def frame_of(model):
    return (*FRAME, 2) if model in ("local", "aldt") else FRAME


def seen_of(model):
    seen = np.ones((len(CLIP), *frame_of(model)), bool)
    seen[1, 0, 1] = seen[2, 1, 0] = False
    seen[:, 1, 2].T[-1 if seen.ndim == 4 else slice(0)] = False  # a channel that is never seen
    return seen


SEEN = np.moveaxis(seen_of("local"), 0, -1)
HOLES = ~SEEN & SEEN.any(axis=-1, keepdims=True)


def declare(model):
    frame, square = frame_of(model), (2, N, N)
    dynamics = [
        ldt.StableTransition("transition", 0.5 * np.eye(N), 0.5, shape=square),
        ldt.ConjugateInverseWishart("state_cov", 6, 3 * np.eye(N), shape=square),
        ldt.ConjugateNormal("initial_mean", 0.3, 0.7, shape=(2, N)),
        ldt.ConjugateInverseWishart("initial_cov", 5, 2 * np.eye(N), shape=square),
    ]
    r = ldt.ConjugateInverseGamma("noise_var", 3, 4, 0.8, shape=2)
    z = ldt.Potts("labels", [1.0, 1.5], 0.3, shape=FRAME)
    rest = {
        "pixel_mean": ldt.PixelMeans("pixel_mean", 0.5, shape=frame),
        "seen": seen_of(model),
        "observed": pm.Data("frames", np.zeros((len(CLIP), *frame))),
    }
    if model == "aldt":
        x = ldt.PixelStates("states", z, *dynamics, clip=CLIP, shape=(*FRAME, len(CLIP), N))
    else:
        x = ldt.StatePaths("states", *dynamics, clip=CLIP, shape=(2, len(CLIP), N))
    if model == "fixed loadings":
        return ldt.LayeredVideo("video", z, x, draw_prior("ldt", 0)["loadings"], r, **rest)
    if model in ("ldt", "aldt"):
        c = ldt.ConjugateNormal("loadings", 0, 0.7, shape=(2, *frame, N))
        return ldt.LayeredVideo("video", z, x, c, r, **rest)
    s = ldt.PixelScales("scales", DOF, shape=FRAME)
    flat = int(model == "lines")
    c = ldt.PixelLoadings("loadings", s, flat=flat, shape=(*frame, N + 2 * (model in LINED) + flat))
    rest |= {"covariates": COVARIATE} if flat else {}
    if model in LINED:
        rest["line_frequency"] = ldt.ConjugateNormal("line_frequency", 0.2, 0.1, shape=(2, 1))
        rest["line_amplitude"] = AMPLITUDE
    if model in ("hierarchical", "lines"):
        return ldt.HierarchicalVideo("video", z, x, c, s, r, **rest)
    terms = ConjugateStudent("local_terms", 8, 0.12, shape=(2, 2, 40))
    factors = {"opening_var": [[3, 2], [2, 1.5]], "channel_var": [[1, 0.5], [1, 2]]}
    factors["noise_dof"] = [4.0, 9.0]
    return ldt.LocalVideo(
        "video", z, x, c, s, terms, r, color_mix=MIX, clip=CLIP, **factors, **rest
    )


def draw_prior(model, seed):
    rng, frame = np.random.default_rng(seed), frame_of(model)
    a, r = rng.normal(0.5 * np.eye(N), 0.5, (40, N, N)), 4 / rng.gamma(3, size=40)
    point = {
        "transition": a[np.abs(np.linalg.eigvals(a)).max(axis=1) < 1][:2],
        "state_cov": stats.invwishart.rvs(6, 3 * np.eye(N), 2, rng),
        "initial_mean": rng.normal(0.3, 0.7, (2, N)),
        "initial_cov": stats.invwishart.rvs(5, 2 * np.eye(N), 2, rng),
        "noise_var": r[r > 0.8][:2],
        "labels": IMAGES[rng.choice(len(PROBS), p=PROBS)],
        "pixel_mean": np.zeros(frame),
    }
    of, x = point["labels"] if model == "aldt" else np.arange(2), []
    for begins in np.diff(CLIP, prepend=-1):
        mean = point["initial_mean"][of] if begins else np.matvec(point["transition"][of], x[-1])
        root = np.linalg.cholesky(point["initial_cov" if begins else "state_cov"])[of]
        x.append(mean + np.matvec(root, rng.normal(size=mean.shape)))
    point["states"] = np.stack(x, axis=-2)
    if model in ("ldt", "aldt"):
        point["loadings"] = rng.normal(0, 0.7, (2, *frame, N))
    elif model != "fixed loadings":
        point["scales"] = DOF / rng.chisquare(DOF, FRAME)
        normal = rng.normal(size=(*frame, N + 2 * (model in LINED)))
        point["loadings"] = (np.sqrt(point["scales"]).T * normal.T).T
    if model == "lines":
        point["loadings"] = np.pad(point["loadings"], [(0, 0), (0, 0), (0, 1)])
    if model in LINED:
        point["line_frequency"] = rng.normal(0.2, 0.1, (2, 1))
    if model == "local":
        point["local_terms"] = (
            stats.multivariate_t(np.zeros(80), 0.12**2, 8).rvs(2, rng).reshape(2, 2, 40)
        )
    return point


def features(model, point, video):
    """Bounded or logarithmic, since the tails are heavy."""
    if model == "lines":
        video = video - COVARIATE[..., None] * point["loadings"][..., -1]
        point = point | {"loadings": point["loadings"][..., :-1]}
    d = np.where(seen_of(model), video - point["pixel_mean"], 0)
    if "video_gaps" in point:
        np.moveaxis(d, 0, -1)[HOLES] = point["video_gaps"]
    d = d.reshape(len(CLIP), *FRAME, -1)
    z, x, a = point["labels"], point["states"], point["transition"]
    log_r, log_d = np.log(point["noise_var"]), np.log(np.mean(d**2, axis=(0, 3)))
    parts = [z.mean(), a, a**2, log_r, log_r**2, point["initial_mean"], log_d.mean()]
    parts += [np.linalg.slogdet(point[name])[1] for name in ("state_cov", "initial_cov")]
    parts += [np.tanh(point["state_cov"]), np.mean(log_d * log_r[z])]
    parts += [np.tanh(v).reshape(-1, N).mean(axis=0) for v in (x, x**2, x.mean(axis=-2) ** 2)]
    level = d.mean(axis=0)
    parts += [np.tanh(v).mean(axis=(0, 1)) for v in (level**2, level[:, 1:] * level[:, :-1])]
    if model in LINED:
        frequency = point["line_frequency"]
        x = np.concatenate([x, oracles.waves(frequency, AMPLITUDE, len(CLIP))], axis=2)
        parts += [frequency, (frequency - 0.2) ** 2]
    if "loadings" in point:
        c, n = point["loadings"], x.shape[-1]
        parts += [np.tanh(c**2).reshape(-1, n).mean(axis=0), np.tanh(c.prod(axis=-1)).mean()]
        c = (c if "scales" in point else c[z, *np.indices(FRAME)]).reshape(*FRAME, -1, n)
        signal = np.moveaxis(c @ (x if x.ndim == 4 else x[z]).mT, -1, 0)
        errors = (d - signal) / np.sqrt(point.get("scales", 1) * point["noise_var"][z])[..., None]
        parts += [np.tanh(errors**2).mean(), np.tanh(errors.mean(axis=0) ** 2).mean()]
    if "scales" in point:
        parts += [np.log(point["scales"]).mean(), np.mean(np.log(point["scales"]) * log_r[z])]
    if "local_terms" in point:
        left = point["local_terms"][z[:, 1:], 0, 0]  # the term of the pixel to the left
        parts += [np.mean(point["local_terms"] ** 2), point["local_terms"].mean()]
        parts += [np.mean(left * np.tanh(d[:, :, 1:, 0] * d[:, :, :-1, 0]))]
    return np.concatenate([np.ravel(part) for part in parts])


@cache
def prepared(model):
    with pm.Model() as graph:
        video = declare(model)
    inputs = [rv for rv in graph.free_RVs if rv.name != "video_gaps"]
    draw = pm.compile(inputs, video, random_seed=0, mode="FAST_COMPILE", on_unused_input="ignore")

    def film(point):
        video = draw(*(point[rv.name] for rv in inputs))
        if model == "local":
            point["video_gaps"] = np.moveaxis(video - point["pixel_mean"], 0, -1)[HOLES]
        return video

    points = (draw_prior(model, seed) for seed in range(SWEEPS))
    return graph, draw, film, [features(model, point, film(point)) for point in points]


def largest_z_score(model):
    graph, draw, film, independent = prepared(model)
    streams = [x for x in draw.get_shared() if isinstance(x.get_value(), np.random.Generator)]
    pm.pytensorf.reseed_rngs(streams, 2)  # whichever tests ran before
    step, point = ldt.Conjugate(graph.free_RVs, model=graph), draw_prior(model, 0)
    step.setup_chain(np.random.default_rng(1), tune=0, draws=SWEEPS)
    chained, tuned = [], step._memo("tuned", (), local_sweep.Tuned)
    tuned.near = np.array([[1, 1, 1, 0, 1, 1], [1, 0, 1, 1, 1, 1]], bool)  # any must do
    metrics = {at: leapfrog.Metric(0.1 * np.eye(40)) for at in np.ndindex(2, 2)}
    for sweep in range(SWEEPS):
        if model == "local" and not sweep % (SWEEPS // BATCHES):
            point = draw_prior(model, SWEEPS + sweep)  # or its labels would last for many batches
        tuned.metrics = metrics if sweep % 2 else {}  # leapfrogs and Gibbs draws take turns
        video = film(point)
        graph["frames"].set_value(video)
        point, _ = step.step(point)
        chained.append(features(model, point, video))
    batches = np.reshape(chained, (BATCHES, SWEEPS // BATCHES, -1)).mean(axis=1)
    plain = np.var(independent, axis=0, ddof=1)  # no chain does better than independent draws
    variance = plain / SWEEPS + np.maximum(batches.var(axis=0, ddof=1) / BATCHES, plain / SWEEPS)
    return np.max(np.abs(np.mean(independent, axis=0) - batches.mean(axis=0)) / np.sqrt(variance))


@pytest.mark.parametrize(
    "model", ["hierarchical", "lines", "ldt", "fixed loadings", "aldt", "local"]
)
def test_the_sweep_keeps_the_joint_distribution(model):
    assert largest_z_score(model) < LIMIT


BUGS = {
    "shift": ("lines", ridges, "draw_shifts", lambda right, *args: 1.9 * right(*args)),
    "covariances": (
        "fixed loadings",
        conjugate.InverseWishart,
        "draw",
        lambda right, prior, count, *rest: right(prior, 0, *rest),
    ),
    "loadings": ("aldt", conjugate, "gaussian", lambda right, p, h, rng: right(4 * p, 4 * h, rng)),
    "frequencies": (
        "lines",
        shared,
        "draw_frequencies",
        lambda right, *x: right(*x[:4], (x[4][0], 6 * x[4][1]), x[5]),
    ),
    "terms": ("local", stencil, "gram", lambda right, *args: 9 * right(*args)),
    "means": ("local", local_means, "sweep", lambda right, *x: right(*x[:-1], 3 * x[-1])),
    "copies": ("local", tails.Approximation, "log_density", lambda right, *x: 6 * right(*x)),
    "leapfrog": (
        "local",
        leapfrog,
        "move",
        lambda right, *x: right(*x[:5], x[5]._replace(sigma=3 * x[5].sigma), *x[6:]),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.slow
def test_it_catches_a_bug_in_each_move(bug, monkeypatch):
    """The moves of basis and scale change too little here: see test_ridge_moves.py."""
    model, owner, name, wrong = BUGS[bug]
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: wrong(right, *args))
    assert largest_z_score(model) > LIMIT
