"""Scores, forecasts, filled gaps and new video of local fits, on footage made here."""

import numpy as np
import pytest
from cases import quick_fit
from scipy import ndimage
from threadpoolctl import threadpool_limits

import ldt_ppl as ldt

pytestmark = pytest.mark.filterwarnings("ignore::ldt_ppl.errors.VideoWarning")
HALVES = np.arange(56) // 28 * np.ones((32, 1), int)


def flowing(frames, step, rng, shape=HALVES.shape):
    """Smooth noise of sd 1, which moves by `step` = (down, right) a frame and slowly renews."""
    video = ndimage.gaussian_filter(rng.normal(size=(frames + 30, *shape)), (0, 1, 1), mode="wrap")
    for t in range(1, len(video)):
        video[t] += 0.9 * np.roll(video[t - 1], step, (0, 1))
    return video[30:] / video[30:].std()


def local_fit(video, labels=None, **options):
    labels = np.zeros(video.shape[1:3], int) if labels is None else labels
    options = {"state_dim": 0, "max_iter": 2, "correct": False} | options
    return quick_fit(video, labels.max() + 1, model="local", init=labels, **options)


def best_step(video):
    """The shift at which each frame is most like the next."""
    video = video - video.mean(axis=0)
    steps = [(down, right) for down in range(-4, 5) for right in range(-4, 5)]
    return max(steps, key=lambda step: np.sum(np.roll(video[:-1], step, (1, 2)) * video[1:]))


@pytest.fixture(scope="module")
def rivers():
    """Orange that falls, beside blue that runs left by three pixels a frame."""
    rng = np.random.default_rng(0)
    left, right = flowing(60, (1, 0), rng), flowing(60, (0, -3), rng)
    video = np.where(
        HALVES[..., None], right[..., None] * [4, 8, 12], left[..., None] * [24, 12, -6]
    )
    video = np.rint(128 + video + rng.normal(size=video.shape)).astype(np.uint8)
    return local_fit(video[:50], HALVES), video


@pytest.fixture(scope="module")
def made(rivers):
    return rivers[0].synthesize(1000, random_seed=0).values.astype(float)


@pytest.mark.parametrize(("layer", "step"), [(0, (1, 0)), (1, (0, -3))])
def test_synthesis_keeps_each_layers_flow_contrasts_and_colours(rivers, made, layer, step):
    source, new = (x[:, :, 28 * layer : 28 * layer + 28] for x in (rivers[1][:50], made[-400:]))
    assert best_step(new[..., 1]) == step
    # A fast texture needs some way from the edge at which it enters to build up its contrast.
    source, new = ((x - x.mean(axis=0))[:, :, :16] for x in (source, new))
    for view in (
        lambda x: np.diff(x, axis=2),
        lambda x: np.diff(x, axis=0),
        lambda x: ndimage.gaussian_filter(x, 3, axes=(1, 2)),
    ):
        assert 0.8 < view(new).std() / view(source).std() < 1.25
    correlations = [np.corrcoef(x.reshape(-1, 3).T) for x in (source, new)]
    np.testing.assert_allclose(*correlations, atol=0.05)


def test_synthesis_goes_on_from_the_clip_and_is_no_replay(rivers, made):
    clip = rivers[1][:50].astype(float)

    def surprise(before, after):
        return np.std(after[1:, :28] - before[:-1, :28])

    assert surprise(clip[-1], made[0]) < 1.3 * surprise(clip[-2], clip[-1])
    old, new = ((x - clip.mean(axis=0)).reshape(50, -1).T for x in (clip, made[-50:]))
    assert (
        np.var(new - old @ np.linalg.lstsq(old, new)[0]) > 0.3 * new.var()
    )  # a mix of old frames leaves 0


def test_synthesis_follows_its_seed_on_any_number_of_threads():
    fit = local_fit(flowing(8, (0, 1), np.random.default_rng(0), (100, 100)))
    with threadpool_limits(2):
        first = fit.synthesize(3, random_seed=0)
    with threadpool_limits(1):
        again, other = (fit.synthesize(3, random_seed=seed) for seed in (0, 1))
    assert first.equals(again) and not first.equals(other)


def test_synthesis_without_noise_drops_the_grain_and_keeps_the_motion():
    rng = np.random.default_rng(0)
    clean = flowing(40, (0, 1), rng)
    fit = local_fit(clean + rng.normal(size=clean.shape))
    noisy, quiet = (fit.synthesize(60, noise=x, random_seed=0).values[20:] for x in (True, False))
    grain = [np.diff(x - x.mean(axis=0), axis=1).std() for x in (noisy, quiet)]
    assert grain[1] < 0.7 * grain[0] and best_step(quiet) == (0, 1)


@pytest.mark.parametrize("prob", [0.5, 0.9, 0.99])
def test_forecast_intervals_hold_their_share_of_heavy_tailed_values(prob):
    video = flowing(60, (0, 1), np.random.default_rng(0), (64, 64))
    video += np.random.default_rng(1).standard_t(2.5, video.shape)
    forecast = local_fit(video[:50]).forecast(10, prob=prob)
    missed = np.mean((video[50:] < forecast["lower"]) | (forecast["upper"] < video[50:]))
    assert missed == pytest.approx(1 - prob, rel=0.4)


def test_forecasts_follow_the_flow_and_settle_at_the_mean(rivers):
    fit, video = rivers
    forecast, mean = fit.forecast(200), video[:50].mean(axis=0)
    assert np.std(forecast["mean"][0] - video[50]) < 0.6 * np.std(mean - video[50])
    np.testing.assert_allclose(forecast["mean"][-1], mean, atol=0.1)
    assert (forecast["sd"][:6].mean(["row", "col", "channel"]).diff("time") > 0).all()
    assert np.mean(forecast["sd"][-1] / video.std(axis=0)) == pytest.approx(1, abs=0.15)


def test_the_score_is_the_entropy_rate_of_a_known_field():
    video = np.random.default_rng(0).normal(0, 3, (70, 40, 40))
    for t in range(1, len(video)):
        video[t, :, 1:] += 0.8 * video[t - 1, :, :-1]
    score = local_fit(video[:60]).score(video[60:]).attrs
    assert score["nats_per_value"] == pytest.approx(-0.5 * np.log(2 * np.pi * np.e * 9), abs=0.04)
    assert score["baseline_nats_per_value"] < score["nats_per_value"] - 0.4


def test_no_score_of_whole_numbers_passes_that_of_the_rounding_error():
    video = np.rint(flowing(30, (0, 1), np.random.default_rng(0)) * 20 * HALVES).astype(int)
    still = local_fit(video[:25], HALVES).score(video[25:]).values[:, 0] / np.sum(HALVES == 0)
    np.testing.assert_allclose(still, -0.5 * np.log(2 * np.pi / 12), atol=1e-3)


@pytest.mark.parametrize("n", [0, 2])
def test_gaps_are_filled_from_their_surroundings_with_honest_intervals(n):
    rng = np.random.default_rng(0)
    truth = flowing(30, (0, 1), rng, (24, 24)) + 0.1 * rng.normal(size=(30, 24, 24))
    hidden = rng.random(truth.shape) < 0.2
    hidden[20] = True
    filled = local_fit(np.where(hidden, np.nan, truth), state_dim=n, max_iter=8).reconstruct()
    errors = filled["mean"].values - truth
    np.testing.assert_allclose(errors[~hidden], 0, atol=1e-12)
    assert errors[hidden].std() < 0.3 and errors[20].std() < 0.5
    within = (filled["lower"].values < truth) & (truth < filled["upper"].values)
    assert 0.85 < within[hidden].mean() < 0.95 and 0.75 < within[20].mean() < 0.98


@pytest.mark.parametrize("unit", [2.0**-100, 2.0**100])
def test_units_do_not_matter(unit):
    video = flowing(14, (0, 1), np.random.default_rng(0), (10, 10))
    video[5, 2:4] = video[13, 1] = np.nan

    def uses(unit):
        fit = local_fit(video[:12] * unit)
        score = fit.score(video[12:] * unit).attrs["nats_per_value"] + np.log(unit)
        parts = fit.forecast(2)["upper"], fit.reconstruct()["upper"]
        return score, *(x / unit for x in (*parts, fit.synthesize(3, random_seed=0)))

    for scaled, plain in zip(uses(unit), uses(1.0), strict=True):
        np.testing.assert_allclose(scaled, plain, atol=0.01)


@pytest.mark.parametrize("shape", [(3, 5, 5), (9, 1, 60), (9, 4, 4, 2), (9, 60, 2, 4)])
def test_awkward_clips_give_finite_results(shape):
    """With a masked pixel, one that is never seen, one that never moves, and a lost frame."""
    rng = np.random.default_rng(0)
    video, following = rng.normal(size=shape), rng.normal(size=(4, *shape[1:]))
    pixels = video.reshape(len(video), -1, *shape[3:])
    pixels[:, 1], pixels[:, 2], following[1] = np.nan, 1.0, np.nan
    video[5:6], mask = np.nan, np.arange(shape[1] * shape[2]).reshape(shape[1:3]) == 0
    fit = local_fit(video, mask=mask, state_dim=len(video) // 9)
    assert np.isfinite(fit.score(following)).all() and np.isfinite(fit.synthesize(30)).all()
    for prediction in (fit.forecast(30), fit.reconstruct()):
        assert (prediction["sd"].values[:, ~mask] > 0).all()
        assert np.isfinite(prediction["upper"].values[:, ~mask]).all()
        assert np.isnan(prediction["mean"].values[:, mask]).all()


def test_joined_clips_go_on_from_the_last():
    rng = np.random.default_rng(0)
    parts = [flowing(frames, (0, 1), rng) for frames in (*[6] * 8, 7)]
    fit = local_fit(ldt.join_clips([part[:6] for part in parts]))
    miss = np.std(fit.forecast(1)["mean"][0] - parts[-1][6])
    whole = flowing(55, (0, 1), rng)
    assert miss < 1.1 * np.std(local_fit(whole[:54]).forecast(1)["mean"][0] - whole[54])


def test_grey_video_that_was_saved_in_colour_gets_honest_intervals():
    grey = np.rint(128 + 20 * flowing(50, (0, 1), np.random.default_rng(0))).astype(np.uint8)
    video = np.repeat(grey[..., None], 3, axis=3)
    forecast = local_fit(video[:40]).forecast(10)
    assert (
        0.85 < np.mean((forecast["lower"] < video[40:]) & (video[40:] < forecast["upper"])) < 0.95
    )
