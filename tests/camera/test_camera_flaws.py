import numpy as np
import pytest
import xarray as xr
from camera_scenes import COLS, FRAMES, ROWS, compressed, flaws, scene, shaken, stored, with_clock
from hypothesis import given, settings
from hypothesis import strategies as st

from ldt_ppl import datasets
from ldt_ppl.camera.corrections import (
    BAR,
    HOT,
    OVERLAY,
    applied_to_fit,
    corrected,
    messages,
    restored,
)
from ldt_ppl.camera.flaws import _ticks
from ldt_ppl.fitting.warnings import reasons_to_distrust
from ldt_ppl.video.footage import check_footage

TIME = np.arange(FRAMES)
FLICKER = np.random.default_rng(1).normal(1, 0.03, FRAMES)


def exposed(video, gain, offset=0.0):
    return (video.T * gain + offset).T


def said(video):
    return messages(flaws(video))


def blinking(background, box, level=250):
    video = background.copy()
    video[(TIME // 4 % 2 == 0, *box)] = level
    return video


def lamps(lit):
    video = scene()
    video[:, 2:8, 2:14] = 20 + 220 * (np.arange(12) // 4 == lit[:, None, None])
    return video


def painted(box, level, noise=0.0):
    video = scene()
    video[:, *box] = level + np.random.default_rng(2).normal(0, noise, video[:, *box].shape)
    return video


def cells():
    rng = np.random.default_rng(3)
    spots = np.exp(
        -np.sum((np.indices((40, 40)).T - rng.uniform(0, 40, (9, 1, 1, 2))) ** 2, -1) / 6
    )
    spikes = rng.random((FRAMES, 9)) < 0.03
    decay = np.tril(0.8 ** np.abs(TIME[:, None] - TIME))
    return rng.poisson(20 + 150 * np.tensordot(decay @ spikes, spots, 1)).astype(float)


NOISE = np.random.default_rng(4).normal(0, 1, (FRAMES, ROWS, COLS))
SOUND = {
    "grey": scene,
    "colour": lambda: scene(color=True),
    "large sign": lambda: blinking(scene(), np.s_[10:50, 20:60]),
    "small sign in a corner": lambda: blinking(scene(), np.s_[2:10, 2:20]),
    "sign at night": lambda: blinking(0 * NOISE, np.s_[20:40, 20:60]),
    "lights at night": lambda: np.pad(scene(), ((0, 0), (20, 20), (20, 20))),
    "sign on a flat wall": lambda: blinking(100 + NOISE, np.s_[10:50, 15:65]),
    "burnt-out sky": lambda: painted(np.s_[:20, :], 255),
    "flat wall": lambda: painted(np.s_[:, :20], 90, 0.5),
    "cells": cells,
    "dark ground": lambda: painted(np.s_[50:, :], 4, 0.7),
    "dark ground and sky": lambda: painted(np.s_[np.r_[:10, 54:64], :], 4, 0.7),
    "black sky with a faint star": lambda: blinking(
        painted(np.s_[:20, :], 0), np.s_[8:10, 8:10], 3
    ),
    "lamp of one pixel": lambda: blinking(scene(), np.s_[30, 10]),
    "lamp of four pixels": lambda: blinking(scene(), np.s_[3:5, 70:72]),
    "lamps that take turns": lambda: lamps(TIME // 4 % 3),
    "traffic light": lambda: lamps(TIME // 14),
    "stimulus that stays on": lambda: (
        scene() + 90 * np.outer(TIME > 20, np.arange(COLS) > 14)[:, None]
    ),
    "pulse on most of the picture": lambda: (
        scene() + np.outer(20 * np.sin(TIME), np.arange(COLS) > 12)[:, None]
    ),
    "one layer's light": lambda: np.dstack(
        [scene()[..., :30], exposed(scene(), FLICKER)[..., 30:]]
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_clip_is_left_alone(name):
    video = stored(SOUND[name]())
    found = flaws(video)
    assert messages(found) == []
    assert corrected(video, found) is video


@settings(max_examples=40)
@given(
    st.sampled_from([datasets.simulate, datasets.rings]),
    st.integers(1, 4),
    st.tuples(st.integers(2, 48), st.integers(2, 48)),
    st.integers(2, 50),
    st.integers(0, 1000),
)
def test_generated_clips_have_no_flaws(make, layers, shape, frames, seed):
    assert said(make(layers, shape=shape, frames=frames, random_seed=seed)["video"].values) == []


@pytest.mark.parametrize(
    ("widths", "level"),
    [
        (((9, 9), (0, 0)), 0),
        (((0, 0), (60, 60)), 0),
        (((5, 6), (0, 0)), 200),
        (((4, 12), (0, 0)), 16),
        (((0, 3), (0, 0)), 0),
        (((4, 4), (7, 7)), 0),
    ],
)
def test_bars(widths, level):
    bars = np.pad(np.zeros((ROWS, COLS), dtype=bool), widths, constant_values=True)
    video = stored(np.pad(scene(), ((0, 0), *widths), constant_values=level))
    found = flaws(video)
    np.testing.assert_array_equal(found["ignored"], BAR * bars)
    np.testing.assert_array_equal(np.isnan(corrected(video, found)).all(axis=0), bars)


@pytest.mark.parametrize("rows", [slice(54, 60), slice(57, 64)])
def test_a_faint_signal_between_black_sky_and_ground_is_kept(rows):
    video = blinking(painted(np.s_[np.r_[:10, 54:64], :], 0), np.s_[rows, 10:30], 2)
    assert not flaws(stored(video))["ignored"][rows, 10:30].any()


def test_compressed_bars_are_found_and_a_light_in_one_is_kept():
    video = blinking(np.pad(scene(), ((0, 0), (22, 22), (0, 0))), np.s_[2:6, 2:6])
    bars = flaws(compressed(video))["missing"].values
    assert bars[8:22].mean() > 0.97 and bars[-22:].mean() > 0.97
    assert not bars[22:-22].any() and not bars[2:6, 2:6].any()


@pytest.mark.parametrize("color", [False, True])
def test_hot_pixels(color):
    video, rng = scene(color=color), np.random.default_rng(0)
    video[:, 5, 7] = 255
    video[rng.random(FRAMES) < 0.2, 40, 60] = 255
    video[:, 0, 20] += rng.normal(0, 25, video[:, 0, 20].shape)
    hot = np.argwhere(flaws(stored(video))["ignored"].values == HOT)
    assert hot.tolist() == [[0, 20], [5, 7], [40, 60]]


@pytest.mark.parametrize(
    ("every", "corner", "ink"), [(1, (2, 2), 255), (6, (50, 30), 0), (11, (1, 34), 255)]
)
def test_a_clock(every, corner, ink):
    video, changing = with_clock(scene(), every, corner, ink)
    ignored = flaws(stored(video))["ignored"].values
    assert (ignored[changing] == OVERLAY).all()
    assert changing.sum() < (ignored > 0).sum() < 1.3 * 13 * 44


def test_the_noise_of_a_bright_spot_does_not_tick_as_digits_do():
    noise = np.random.default_rng(0).normal(size=(600, 30))
    assert _ticks(1.0 * (noise > 0)) and not _ticks(noise)


def test_a_patterned_thing_that_crosses_near_the_edge_is_no_clock():
    rng = np.random.default_rng(0)
    video, thing = rng.normal(120, 1, (40, 64, 96)), rng.uniform(0, 255, (8, 8))
    for t, frame in enumerate(video):
        frame[4:12, t : t + 8] = thing
    assert not flaws(stored(video))["ignored"].any()


@pytest.mark.parametrize(
    ("times", "gain", "offset"),
    [([39], 0, 255), ([8], 1, 60), ([8, 9, 30], 1.6, 0), ([8, 9], 0.02, 0), (TIME[3::8], 0, 0)],
    ids=["white", "flash", "flashes", "dark", "strobe"],
)
def test_flashes_are_fitted_as_recorded(times, gain, offset):
    video = scene()
    video[times] = gain * video[times] + offset
    video = stored(video)
    found = flaws(video)
    assert corrected(video, applied_to_fit(found)) is video and not found["cut"].any()
    assert np.nanmedian(np.nanstd(corrected(video, found)[..., :20], axis=0)) < 1


@pytest.mark.parametrize(("times", "level"), [([17], 0), ([0, 1], 16), ([3, 9, 30], 0)])
def test_blank_frames(times, level):
    video = scene()
    video[times] = level
    video = stored(video)
    found = flaws(video)
    assert np.flatnonzero(found["dropped"]).tolist() == times
    expected = np.where(np.isin(TIME, times)[:, None, None], np.nan, video)
    np.testing.assert_array_equal(corrected(video, found), expected)
    assert len(messages(found)) == 1


@pytest.mark.parametrize(
    ("gain", "offset"),
    [
        (FLICKER, 0),
        (np.linspace(0.8, 1.1, FRAMES), 0),
        (np.where(TIME < 12, 0.7, 1), 0),
        (1, 100 * (FLICKER - 1)),
        (FLICKER, 5 * np.sin(TIME)),
    ],
    ids=["flicker", "drift", "step", "offset", "both"],
)
@pytest.mark.parametrize("color", [False, True])
def test_exposure(gain, offset, color):
    clean = scene(color=color)
    video = stored(exposed(clean, gain, offset))
    found = flaws(video)
    even = corrected(video, found)
    assert (even - np.median(gain) * clean).std(
        axis=0
    ).max() < 0.7  # rounding alone leaves 0.29 / gain
    np.testing.assert_allclose(restored(even, found), video, atol=1e-3)
    np.testing.assert_allclose(
        restored(even + 1, found) - video,
        restored(np.ones_like(even), found, spread=True),
        atol=1e-3,
    )


def test_a_fade_is_searched_without_its_darkest_frames():
    gain = np.minimum(1, TIME / 10)
    found = flaws(video := stored(exposed(scene(), gain)))
    np.testing.assert_array_equal(found["dropped"], gain == 0)
    np.testing.assert_array_equal(np.isnan(corrected(video, found)).all(axis=(1, 2)), gain < 0.25)
    np.testing.assert_allclose(found["gain"][3:], gain[3:], atol=0.005)


def test_correction_makes_neither_a_burnt_out_sky_nor_a_logo_flicker():
    video = exposed(painted(np.s_[:12, :], 400), FLICKER)
    video[:, 50:58, 4:14] = 200
    video = stored(video)
    even = corrected(video, flaws(video))
    assert even[:, 12:, :20].std(axis=0).max() < 1
    assert not even[:, :12].std(axis=0).any() and not even[:, 50:58, 4:14].std(axis=0).any()


def test_a_cut_and_shake_are_only_reported():
    cut = stored(np.concatenate([scene(0)[:23], scene(1)[23:]]))
    for video, words in ((cut, "frame 23"), (stored(shaken(scene(), 1)[0]), "stabilize")):
        (message,) = said(video)
        assert words in message
        assert corrected(video, flaws(video)) is video


def everything_wrong():
    video = exposed(with_clock(scene(), 5)[0], FLICKER)
    video[np.random.default_rng(0).random(FRAMES) < 0.4, 40, 10] = 255
    video[20] = 0
    return stored(np.pad(video, ((0, 0), (0, 0), (8, 8))))


@pytest.mark.parametrize(("unit", "dtype"), [(257, np.uint16), (1e-9, np.float32), (1e30, float)])
def test_units_make_no_difference(unit, dtype):
    video = everything_wrong()
    found, scaled = flaws(video), flaws((video * float(unit)).astype(dtype))
    assert set(np.unique(found["ignored"])) == {0, BAR, HOT, OVERLAY}
    xr.testing.assert_equal(found[["ignored", "dropped"]], scaled[["ignored", "dropped"]])
    np.testing.assert_allclose(found["gain"], scaled["gain"], rtol=1e-5)
    assert np.corrcoef(np.delete(found["gain"], 20), np.delete(FLICKER, 20))[0, 1] > 0.999


def test_gaps_and_masked_pixels_are_not_read():
    video, inside = exposed(scene(), FLICKER), np.ones((ROWS, COLS), dtype=bool)
    video[np.random.default_rng(0).random(video.shape) < 0.2] = np.nan
    video[7], video[:, 30:40, 30:40], inside[30:40, 30:40] = np.nan, np.inf, False
    found = flaws(video, ~inside)
    assert not found["ignored"].any() and not found["dropped"].any()
    assert np.delete(found["gain"] / FLICKER, 7).std() < 1e-3


def test_corrections_survive_a_file(tmp_path):
    video = everything_wrong()
    (found := flaws(video)).to_netcdf(tmp_path / "flaws.nc", engine="h5netcdf")
    loaded = xr.load_dataset(tmp_path / "flaws.nc", engine="h5netcdf")
    np.testing.assert_array_equal(corrected(video, loaded), corrected(video, found))
    assert messages(loaded) == messages(found)


def test_layers_that_mean_nothing_get_a_warning():
    halves = np.tile(np.arange(COLS) >= COLS // 3, (ROWS, 1)).astype(np.int8)
    speck = halves.copy()
    speck[3, 3:8] = 2
    drawn = datasets.simulate(2, shape=(12, 12), frames=20, random_seed=0)
    for video, labels, words in [
        (scene(), halves, None),
        (drawn["video"].values, drawn["labels"].values, None),
        (NOISE * (1 + halves), halves, None),
        (NOISE + scene()[0], halves, "pure noise"),
        (np.stack([NOISE] * 3, axis=-1), halves, "pure noise"),
        (scene()[:4], halves, "only 4 frames"),
        (scene(), speck, "Layer 2 has only 5 pixels"),
    ]:
        found = reasons_to_distrust(check_footage(video), labels)
        assert [words in text for text in found] == [True] * bool(words)
