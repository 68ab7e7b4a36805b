"""Several clips: each is a path of its own, under shared labels and parameters."""

from dataclasses import replace

import numpy as np
import oracles
import pymc as pm
import pytest
import xarray as xr
from cases import (
    GRAPHS,
    aldt_table,
    exact_likelihood,
    exact_posterior,
    layer_models,
    quick_fit,
    sample,
    tiny,
)
from scipy.linalg import block_diag

import ldt_ppl as ldt
from ldt_ppl.errors import InputError
from ldt_ppl.models import layered
from ldt_ppl.models.aldt import pixel_paths
from ldt_ppl.models.state import Theta
from ldt_ppl.statespace import chain, dynamics
from ldt_ppl.statespace.dynamics import add_up
from ldt_ppl.video.footage import check_footage
from ldt_ppl.video.series import Series

VIDEO, PARAMS = tiny(frames=7, gaps="random")
PARTS = VIDEO[:3], VIDEO[3:4], VIDEO[4:]
JOINED, THETA = ldt.join_clips(PARTS), Theta.of(vars(PARAMS))
SERIES = Series.of(replace(check_footage(JOINED), pixel_mean=PARAMS.pixel_mean.values))
PRIOR = ldt.LabelPrior(0.5, [1.0, 1.6])


def test_the_states_posterior_is_one_dense_gaussian_for_each_clip():
    evidence = layered.evidence(SERIES, np.ones((2, 6)), THETA.loadings)[0].over(THETA.noise_var)
    conditional = chain.condition(THETA.dynamics, evidence, SERIES.edges)
    paths, log_prior = chain.moments(conditional), 0.0
    for j, model in enumerate(layer_models(PARAMS)):
        ys = [(y - PARAMS.pixel_mean.values).reshape(len(y), -1) for y in PARTS]
        own = [
            oracles.path_posterior(model, y, THETA.loadings[j], THETA.noise_var[j])[0] for y in ys
        ]
        whole = oracles.Gaussian(
            np.vstack([x.mean for x in own]), block_diag(*(x.joint_cov for x in own))
        )
        for name in ("mean", "cov", "lag_cov"):
            np.testing.assert_allclose(getattr(paths, name)[j], getattr(whole, name), atol=1e-9)
        log_prior += sum(
            oracles.expected_log_density(oracles.path_prior(model, len(x.mean)), x) for x in own
        )
    assert dynamics.log_density(THETA.dynamics, paths.sums(SERIES.edges)) == pytest.approx(
        log_prior
    )


def test_the_aldts_table_and_sums_add_up_over_the_clips():
    given, probs = (THETA.dynamics, THETA.loadings, THETA.noise_var), np.full((2, 6), 0.5)
    np.testing.assert_allclose(
        pixel_paths.table(SERIES, *given), sum(aldt_table(y, PARAMS) for y in PARTS)
    )
    video = np.nan_to_num(VIDEO)
    whole = Series.from_video(video, edges=SERIES.edges)
    parts = [Series.from_video(y) for y in np.split(video, [3, 4])]
    found, *apart = (
        pixel_paths.sums_and_loadings(x, *given, probs, False) for x in (whole, *parts)
    )
    for ours, theirs in zip(found[0], add_up([part[0] for part in apart]), strict=True):
        np.testing.assert_allclose(ours, theirs)
    np.testing.assert_allclose(found[2], sum(part[2] for part in apart))


@pytest.mark.parametrize("graph", ["ldt", "aldt"])
def test_labels_of_joined_clips_match_enumeration(graph):
    each = [exact_likelihood(graph, y, PARAMS) for y in PARTS]
    images, probs = exact_posterior(PRIOR, lambda z: sum(one(z) for one in each))
    draws = sample(GRAPHS[graph](JOINED, PARAMS, PRIOR), 2500).posterior["labels"].values[0]
    oracles.assert_mean(draws, np.tensordot(probs, images, 1), batches=40)


@pytest.mark.parametrize("graph", ["ldt", "aldt", "explicit"])
def test_the_logp_adds_up_over_the_clips(graph):
    rng, z = np.random.default_rng(0), np.array([[0, 1, 1], [0, 0, 1]], np.int8)
    x = rng.normal(size={"explicit": (2, 3, 7, 2)}.get(graph, (2, 7, 2)))

    def logp(video, frames):
        model = GRAPHS[graph](video, PARAMS, PRIOR)
        point = {"labels": z} | ({} if graph == "aldt" else {"states": x[..., frames, :]})
        terms = [rv for rv in model.basic_RVs if rv.name != "labels"]
        return model.compile_logp(terms, mode="FAST_COMPILE")(point)

    apart = logp(VIDEO[:3], slice(3)) + logp(VIDEO[3:], slice(3, 7))
    assert logp(ldt.join_clips([VIDEO[:3], VIDEO[3:]]), slice(7)) == pytest.approx(apart)


def test_prior_draws_restart():
    x = pm.draw(ldt.ldt_model(JOINED, PARAMS)["states"], 1000, random_seed=0, mode="FAST_COMPILE")
    errors = x[:, :, 4] - PARAMS.initial_mean.values
    oracles.assert_mean(errors[..., None] * errors[..., None, :], PARAMS.initial_cov.values)
    oracles.assert_mean(errors[..., None] * x[:, :, 3, None], 0)


def short_clips(seed):
    """Five clips of one simulated scene, cut so far apart that their states are unrelated."""
    scene = ldt.datasets.simulate(2, shape=(16, 16), frames=500, state_dim=2, random_seed=seed)
    clips = [scene["video"][100 * i :][:n] for i, n in enumerate([12, 40, 18, 25, 15])]
    return scene, clips


@pytest.mark.slow
def test_joined_clips_give_better_eigenvalues_than_the_longest_or_than_one_long_clip():
    errors = []
    for seed in range(8):
        scene, clips = short_clips(seed)
        truth = np.sort(np.linalg.eigvals(scene["transition"].values))
        options = {"state_dim": 2, "init": scene["labels"], "inference": "variational"}
        videos = ldt.join_clips(clips), clips[1], np.concatenate(clips)
        found = [quick_fit(video, 2, **options).params.transition for video in videos]
        errors.append([np.abs(np.sort(np.linalg.eigvals(a)) - truth).mean() for a in found])
    joined, longest, as_one = np.mean(errors, axis=0)
    assert joined < min(longest, as_one)


def test_joining_keeps_values_the_rate_and_earlier_joins():
    a = xr.DataArray(VIDEO[:3], dims=("time", "row", "col"), attrs={"fps": 25, "first_frame": 0})
    joined = ldt.join_clips(
        [ldt.join_clips([a, VIDEO[3:4]]), a.copy().transpose("col", "time", "row")]
    )
    np.testing.assert_array_equal(joined, VIDEO[[0, 1, 2, 3, 0, 1, 2]])
    assert joined["clip"].values.tolist() == [0, 0, 0, 1, 2, 2, 2] and joined.attrs == {"fps": 25}


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([], "no clips"),
        (VIDEO, "list of videos"),
        (["a.mp4"], "read_video"),
        ([VIDEO, VIDEO[:, :1]], "one size"),
        ([xr.DataArray(VIDEO, attrs={"fps": fps}) for fps in (25, 30)], "one rate"),
    ],
)
def test_clips_that_cannot_be_joined(clips, message):
    with pytest.raises(InputError, match=message):
        ldt.join_clips(clips)
