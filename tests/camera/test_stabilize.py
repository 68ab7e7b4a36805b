import numpy as np
import pytest
import xarray as xr
from camera_scenes import flaws, scene, shaken, stored

import ldt_ppl as ldt
from ldt_ppl.camera.registration import find_shifts
from ldt_ppl.errors import InputError

WALL = np.s_[:, 8:-8, 8:16]


@pytest.mark.parametrize(("sd", "shape"), [(0.3, (64, 80)), (2.5, (64, 80)), (2, (210, 210))])
def test_shifts_are_found_though_most_things_move(sd, shape):
    video, shifts = shaken(scene(shape=shape)[:16], sd)
    error = find_shifts(stored(video)[..., None], np.arange(16), np.ones((1, 1, 1), bool), False)
    error -= shifts
    assert np.abs(error - np.median(error, axis=0)).max() < 0.05


def test_a_sharp_wall_ends_as_still_as_its_noise_and_the_ripples_stay():
    clean = scene() + np.random.default_rng(5).normal(0, 15, (64, 80))
    video = stored(shaken(clean, 1)[0])
    steady = ldt.stabilize(video)
    assert np.median(video[WALL].std(axis=0)) > 10
    assert np.median(steady[WALL].std(axis=0)) < 0.8
    ripples = np.s_[:, 8:-8, 30:-8]
    assert steady[ripples].std(axis=0).mean() == pytest.approx(clean[ripples].std(0).mean(), 0.1)
    assert not flaws(steady).attrs["shake"]
    assert np.isnan(steady[:, 0]).any() and not np.isnan(steady[:, 4:-4, 4:-4]).any()


def test_bars_a_logo_and_a_black_frame_stay_as_they_are():
    video = shaken(scene(), 1)[0]
    video[:, 42:50, 30:60] = 255 * (np.random.default_rng(0).random((8, 30)) < 0.4)
    video[9] = 0
    video = stored(np.pad(video, ((0, 0), (6, 6), (0, 0))))
    steady = ldt.stabilize(video)
    assert not steady[9].any() and not steady[:, :6].any()
    np.testing.assert_array_equal(steady[:, 50:54, 32:58], video[:, 50:54, 32:58])
    assert np.median(np.delete(steady, 9, 0)[:, 14:40, 8:16].std(axis=0)) < 0.8


@pytest.mark.parametrize("cols", [slice(None), slice(30, None)], ids=["wall", "no wall"])
def test_a_steady_clip_comes_back_unchanged(cols):
    video = stored(scene()[..., cols])
    np.testing.assert_array_equal(ldt.stabilize(video), video)


def test_a_data_array_keeps_its_labels_and_is_not_changed():
    values = shaken(scene(color=True)[:12], 1)[0]
    video = xr.DataArray(
        values.copy(),
        dims=("time", "row", "col", "channel"),
        coords={"time": np.arange(12) / 25},
        attrs={"fps": 25.0},
    ).transpose("col", "channel", "time", "row")
    expected = video.copy(data=ldt.stabilize(values).transpose(2, 3, 0, 1))
    xr.testing.assert_identical(ldt.stabilize(video), expected)
    np.testing.assert_array_equal(video, values.transpose(2, 3, 0, 1))
    assert np.nanmedian(expected[8:16, :, :, 8:-8].std("time")) < 0.8


@pytest.mark.parametrize(
    ("video", "words"),
    [(np.ones((9, 8, 40)), "at least 16"), (np.full((9, 20, 20), np.inf), "infinities")],
)
def test_bad_input(video, words):
    with pytest.raises(InputError, match=words):
        ldt.stabilize(video)
