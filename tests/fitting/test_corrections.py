"""What `fit` does about a camera's flaws and the clips' lights, as its caller sees it."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from cases import quick_fit
from scipy import ndimage

import ldt_ppl as ldt
from ldt_ppl.camera.corrections import corrected
from ldt_ppl.diagnostics import rand_index
from ldt_ppl.errors import InputError, VideoWarning
from ldt_ppl.fitting.prepare import find_corrections, steadied
from ldt_ppl.models import NAMES
from ldt_ppl.record import fitted_video, layers_over
from ldt_ppl.video.footage import check_footage

SCENE = ldt.datasets.rings(2, shape=(40, 40), frames=46, random_seed=0)
PICTURE = 120 + 150 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 40)), 2)
CALM, LABELS = PICTURE + 0.03 * (SCENE["video"].values - 128.0), SCENE["labels"].values
GAINS = np.random.default_rng(1).normal(1, 0.05, (46, 1, 1))


@pytest.fixture(scope="module")
def clean():
    with warnings.catch_warnings(action="error", category=VideoWarning):
        return quick_fit(CALM[:40], 2)


@pytest.fixture(scope="module")
def flawed():
    """With flicker, bars, a black frame and a hot pixel."""
    video = np.pad(CALM * GAINS, ((0, 0), (6, 6), (0, 0)))
    video[:, 20, 7], video[0] = 255 * (np.random.default_rng(2).random(46) < 0.5), 0
    with pytest.warns(VideoWarning, match="bars.*frame 0.*1 hot pixel.*exposure"):
        return quick_fit(video[:40], 2), video


def test_the_search_sees_a_shaky_video_steadied():
    shifts = np.random.default_rng(0).integers(-2, 3, (30, 2))
    source = check_footage([np.roll(x, by, (0, 1)) for x, by in zip(CALM, shifts, strict=False)])
    with pytest.warns(VideoWarning, match="shakes"):
        searched = steadied(source, find_corrections(source, True))
    assert searched.variance < 0.3 * source.variance


def test_a_clean_video_is_fitted_as_it_is(clean):
    plain = quick_fit(CALM[:40], 2, correct=False)
    assert plain.corrections is None and plain.params.noise_var.equals(clean.params.noise_var)


def test_flaws_take_no_layer_and_the_fit_keeps_the_input(flawed, clean):
    fit, video = flawed
    np.testing.assert_array_equal(fit.video, video[:40])
    assert rand_index(fit.labels[6:-6], LABELS) > 0.99 and fit.labels.min() == 0
    np.testing.assert_allclose(
        np.sort(fit.params.noise_var), np.sort(clean.params.noise_var), rtol=0.25
    )
    assert quick_fit(video[:40], 2, correct=False).reconstruct()["mean"][0].mean() < 30
    assert not layers_over(fit, 5)[:50].any() and np.ptp(layers_over(fit, 5)[250], axis=-1).all()


def test_results_are_in_the_sources_units(flawed):
    fit, video = flawed
    filled, made = fit.reconstruct()["mean"].values, fit.synthesize(5, random_seed=0).values
    ordinary = np.s_[1:40, 6:-6, 10:]
    assert np.std(filled[ordinary] - video[ordinary]) < 0.3
    assert not (filled[:, :6].any() or made[:, :6].any() or fit.forecast(2)["upper"][:, :6].any())


def test_a_black_frame_is_filled_in(flawed):
    with pytest.warns(VideoWarning):
        fit = quick_fit(flawed[1][:40], 2, model="local")
    assert np.abs(fit.reconstruct()["mean"][0, 6:-6] - PICTURE).mean() < 8


def test_new_frames_are_scored_as_recorded_but_without_the_bars(flawed):
    fit, video = flawed
    usual = fit.score(video[40:]).attrs
    assert usual["n_values"] == 6 * 40 * 40
    assert usual["nats_per_value"] > usual["baseline_nats_per_value"] + 1


def test_a_model_with_one_noise_for_each_layer_takes_a_hot_pixel_as_missing(flawed):
    with pytest.warns(VideoWarning, match="missing: [^.]*1 hot pixel"):
        fit = quick_fit(flawed[1][:40], 2, model="ldt")
    assert rand_index(fit.labels[6:-6], LABELS) > 0.99
    np.testing.assert_array_equal(fit.reconstruct()["mean"][:, 20, 7], flawed[1][:40, 20, 7])


TIME = np.arange(46)
SIGNALS = {
    "pulse": 12 * np.sin(0.7 * TIME),
    "flash": 80.0 * (TIME // 3 == 7),
    "dark flash": -60.0 * (TIME // 2 == 7),
    "strobe": 70.0 * (TIME % 6 == 0),
    "bleaching": -0.8 * TIME,
    "step": 70.0 * (TIME > 20),
}


@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.VideoWarning")
@pytest.mark.parametrize(("width", "times_picture"), [(34, False), (34, True), (40, True)])
@pytest.mark.parametrize("name", SIGNALS)
def test_a_signal_on_most_of_the_picture_stays_where_it_is(name, width, times_picture):
    where = np.tile(np.arange(40) < width, (40, 1))
    signal = SIGNALS[name][:, None, None] * where * (PICTURE / 120 if times_picture else 1)
    noise = ndimage.gaussian_filter(np.random.default_rng(3).normal(0, 8, signal.shape), 1)
    fit = quick_fit(PICTURE + noise + signal, 1 + (width < 40), state_dim=3)
    assert rand_index(fit.labels, 1 * where) > 0.95 and not fit.corrections["cut"].any()
    modelled = fit.reconstruct()["mean"].values[:, where].mean(axis=1)
    assert np.var(modelled - signal[:, where].mean(axis=1)) < 0.02 * np.var(SIGNALS[name])
    np.testing.assert_array_equal(fitted_video(fit), fit.video)


@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.VideoWarning")
def test_a_change_of_part_of_the_picture_between_clips_is_not_spread_to_the_rest():
    later = CALM[20:] + 40.0 * (np.arange(40) < 30)
    fit = quick_fit(ldt.join_clips([CALM[:20], later]), 2)
    np.testing.assert_array_equal(fitted_video(fit), fit.video)


@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.VideoWarning")
@pytest.mark.parametrize("model", NAMES)
def test_a_bar_with_missing_values_is_predicted_as_a_bar(model):
    video = np.pad(CALM[:20, :20, :20], ((0, 0), (4, 4), (0, 0)), constant_values=5)
    video[np.random.default_rng(0).random(video.shape) < 0.1] = np.nan
    fit = quick_fit(video, 2, model=model, state_dim=2)
    assert fit.corrections["missing"][:4].all()
    made = fit.synthesize(2, random_seed=0).to_dataset(name="mean")
    for result in (fit.forecast(2), fit.reconstruct(), made):
        assert np.isfinite(result.to_array()).all() and (result["mean"][:, :4] == 5).all()


def test_parameters_of_a_corrected_video_are_predicted_from_as_such(clean):
    """As in file format 2, where the record doesn't say which corrections were applied."""
    video = CALM * GAINS
    with pytest.warns(VideoWarning, match="exposure"):
        record = quick_fit(video[:40], 2).corrections.drop_vars(
            ["clip_gain", "clip_offset", "missing"]
        )
    even = quick_fit(corrected(video[:40], record), 2)
    old = replace(even, video=even.video.copy(data=video[:40]), corrections=record)
    assert float((old.reconstruct()["mean"] - video[:40]).std()) < 0.3
    usual, darker = (old.score(x * video[40:]).attrs["nats_per_value"] for x in (1, 0.8))
    assert usual == pytest.approx(clean.score(CALM[40:]).attrs["nats_per_value"], abs=0.5)
    assert darker == pytest.approx(usual - np.log(0.8), abs=0.03)


def test_only_a_blank_new_frame_goes_unscored_however_clipped_the_scene():
    video = np.clip(20.0 * (SCENE["video"].values - 60.0), 0, 255)
    fit = quick_fit(video[:40], 2)
    assert fit.score(video[40:]).attrs["n_values"] == video[40:].size
    blank = np.where(np.arange(6)[:, None, None] == 2, 0, CALM[40:])
    with pytest.warns(VideoWarning, match="1 of next_frames"):
        assert not quick_fit(CALM[:40], 2).score(blank)[2].any()


def test_corrections_are_saved_and_reach_the_graph(flawed, tmp_path):
    fit, _ = flawed
    fit.save(tmp_path / "fit.nc")
    loaded = ldt.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded.corrections, fit.corrections)
    seen = loaded.to_pymc()["seen"].get_value()
    assert not (seen[0].any() or seen[:, :6].any()) and seen[1:, 6:-6, 10:].all()


@pytest.mark.parametrize("correct", [True, False])
def test_each_clip_has_its_own_light(clean, correct):
    video = ldt.join_clips([0.5 * CALM[22:40] + 20, CALM[:22]])
    with warnings.catch_warnings(action="error", category=VideoWarning):
        fit = quick_fit(video, 2, correct=correct)
    assert rand_index(fit.labels, LABELS) > 0.99 and fit.video.equals(video)
    np.testing.assert_allclose(fit.corrections["gain"], np.repeat([0.5, 1], [18, 22]), atol=0.01)
    assert float((fit.reconstruct()["mean"] - video).std()) < 0.3
    assert float(np.abs(fit.forecast(2)["mean"] - CALM[22:24]).mean()) < 1
    assert fit.to_pymc()["clip"].get_value().sum() == 22


def test_motion_that_has_not_averaged_out_is_no_change_of_gain():
    video = SCENE["video"].values
    fit = quick_fit(ldt.join_clips([video[:15], video[25:] + 10.0]), 2)
    assert (fit.corrections["gain"] == 1).all()
    assert fit.corrections["offset"].values[0] == pytest.approx(-10, abs=1)


def test_noise_gets_a_warning_and_correct_takes_a_bool():
    noise = np.random.default_rng(0).normal(size=(30, 24, 24))
    with pytest.warns(VideoWarning, match="pure noise"):
        quick_fit(noise, 2)
    with pytest.raises(InputError, match="True or False"):
        quick_fit(noise, 2, correct="no")
