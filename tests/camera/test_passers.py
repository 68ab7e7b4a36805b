"""What a fit leaves out as passing, and what it keeps as the scene."""

import numpy as np
import pytest
from cases import quick_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import ldt_ppl as ldt
from ldt_ppl.camera.passers import find_passers
from ldt_ppl.errors import VideoWarning
from ldt_ppl.record import fitted_video

SHAPE = 60, 48, 64
TIME, ROW, COL = np.indices(SHAPE)


def grain(sd, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), sd, mode="wrap")
    return noise / noise.std()


def square(top, left, side=10):
    return (abs(ROW - top - side / 2 + 0.5) < side / 2) & (abs(COL - left + 0.5) < side / 2)


def passers(video):
    return find_passers(video, np.ones(SHAPE[1:], bool), 100.0)


WATER = 110 + 5 * grain(1)
BOAT = square(14, 4 * (TIME - 20), 16) & (abs(TIME - 27.5) < 6)
SCENERY = {
    "cells that fire in turn": sum(
        square(20, 10 + 8 * i) & (abs(TIME - 20 - 4 * i) < 4) for i in range(4)
    ),
    "a pulse": (COL < 32) * np.sin(TIME) ** 8,
    "a stimulus": (COL < 50) & (abs(TIME - 30) < 5),
    "a wave of activity": np.exp(-0.5 * ((COL - 2 * (TIME - 15)) / 3) ** 2),
    "traffic": square(20, (3 * TIME) % 32) | square(20, (3 * TIME) % 32 + 32),
    "a pendulum": square(20, 32 + 20 * np.sin(TIME / 3)),
}


@pytest.mark.parametrize("name", SCENERY)
def test_the_scenes_own_events_are_kept(name):
    assert passers(WATER + 60 * SCENERY[name]) is None


def test_a_thing_that_is_all_that_moves_is_kept():
    assert passers(np.where(BOAT, 200, WATER[0])) is None


@settings(max_examples=10)
@given(st.floats(0.6, 4), st.integers(0, 36), st.sampled_from([20, 200]), st.booleans())
def test_a_thing_that_crosses_is_covered_closely(speed, top, value, color):
    truth = square(top, speed * (TIME - 10))
    video = np.where(truth, value, WATER)
    found = passers(np.stack([WATER, video, WATER], -1) if color else video)
    assert found[truth].mean() > 0.98
    assert not (found & ~ndimage.maximum_filter(truth, (1, 13, 13))).any()


def test_the_fit_saves_what_it_left_out_unless_told_to_keep_it(tmp_path):
    video, options = np.where(BOAT, 220, WATER), {"max_iter": 0, "state_dim": 1}
    with pytest.warns(VideoWarning, match="what passes"):
        quick_fit(video, 1, **options).save(tmp_path / "fit.nc")
    fit = ldt.load(tmp_path / "fit.nc")
    assert np.array_equal(fit.video, video) and np.isnan(fitted_video(fit).values[BOAT]).all()
    assert fit.monitor(fit.video)["foreground"].values[BOAT].mean() > 0.9
    assert np.abs(fit.reconstruct()["mean"].values[BOAT] - 110).max() < 30
    assert not fitted_video(quick_fit(video, 1, correct=False, **options)).isnull().any()


@pytest.mark.filterwarnings("ignore:Took as missing")
def test_a_boat_in_a_fifth_of_the_frames_changes_neither_flow_nor_frequency():
    video = 110 + 14 * np.array([np.roll(x, t, 1) for t, x in enumerate(grain((2, 1.2, 1.2)))])
    video += 10 * np.sin(2 * np.pi * (TIME - COL) / 9) + grain(0, 1)
    hull = 220 + 15 * grain(1.5, 3)[0, ROW, (COL - 4 * TIME) % 64]
    clips = video, np.where(BOAT, hull, video)
    wanted, found = (ldt.diagnostics.dynamics(ldt.fit(x, draws=2, random_seed=0)) for x in clips)
    assert found.sizes["layer"] == 1
    assert np.linalg.norm(found["drift"] - wanted["drift"]) < 0.05 * np.linalg.norm(wanted["drift"])
    assert found["peak_frequency"][0] == pytest.approx(wanted["peak_frequency"].item(), rel=0.05)
