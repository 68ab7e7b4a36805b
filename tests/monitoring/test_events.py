import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from watched import LAYERS, square

import ldt_ppl as ldt
from ldt_ppl.errors import InputError


def watch_of(foreground, **attrs):
    dims = ("time", "row", "col")
    variables = {"foreground": (dims, foreground), "surprise": (dims, 9.0 * foreground)}
    return xr.Dataset(variables, {"labels": (dims[1:], LAYERS)}, attrs)


def test_each_intruder_has_a_row():
    early = square(30, 2, {t: 2 * t for t in range(1, 10) if t not in (4, 5)}, side=4)
    late = square(30, 22, dict.fromkeys(range(5, 30), 40), side=6)
    table = ldt.find_events(watch_of(early | late, source_shape=(120, 160)))
    assert table.values.tolist() == [
        [1, 9, 5, 5, 15, 55, 100, 0, 9],
        [5, 29, 55, 100, 70, 115, 225, 1, 9],
    ]


def test_parts_that_meet_are_one_event():
    left, right = ({t: 28 + sign * (20 - 2 * t) for t in range(9)} for sign in (-1, 1))
    table = ldt.find_events(watch_of(square(9, 2, left, side=5) | square(9, 2, right, side=5)))
    assert table[["first_frame", "left", "right", "size"]].values.tolist() == [[0, 8, 53, 50]]


def test_what_is_brief_is_left_out_and_a_return_is_new():
    watch = watch_of(square(20, 2, dict.fromkeys([2, 3, 15, 16, 17], 5)))
    assert ldt.find_events(watch)["first_frame"].tolist() == [15]
    assert ldt.find_events(watch, min_frames=1)["first_frame"].tolist() == [2, 15]
    assert ldt.find_events(watch.isel(time=slice(9))).dtypes.equals(ldt.find_events(watch).dtypes)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.floats(0, 0.002))
def test_the_events_cover_all_of_the_foreground(seed, share):
    foreground = np.random.default_rng(seed).random((12, *LAYERS.shape)) < share
    covered = np.zeros_like(foreground)
    for e in ldt.find_events(watch_of(foreground), min_frames=1).itertuples():
        covered[e.first_frame : e.last_frame + 1, e.top : e.bottom, e.left : e.right] = True
        assert foreground[[e.first_frame, e.last_frame]].any(axis=(1, 2)).all()
    assert covered[foreground].all()


@pytest.mark.parametrize("watch", [np.zeros((3, 4, 5), bool), xr.Dataset(), "events.csv", None])
def test_anything_else_is_refused(watch):
    with pytest.raises(InputError, match="fit.monitor"):
        ldt.find_events(watch)
