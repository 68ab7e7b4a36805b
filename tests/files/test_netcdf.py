"""Trees of arrays as files, whatever they hold."""

from dataclasses import dataclass

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from ldt_ppl.errors import FitFileError, TooLargeError
from ldt_ppl.files.netcdf import Format, read_tree, write_tree
from ldt_ppl.files.records import from_tree, to_tree

THING = Format("thing", version=3)
TIMES = {
    "seconds": xr.Variable("time", [0.0, 0.5, 1.5], {"units": "seconds"}),
    "dates": pd.date_range("2020-02-29", periods=3, freq="40ms"),
    "spans": pd.to_timedelta([0, 40, 80], unit="ms"),
    "names": ["a", "é", "c d"],
}


@dataclass(frozen=True)
class Thing:
    video: xr.DataArray
    states: xr.DataArray | None = None
    extras: xr.Dataset | None = None
    draws: xr.DataTree | None = None
    scheme: str = "plain"
    corrected: bool = False


def saved(thing, path):
    write_tree(to_tree(thing, "thing"), path, THING)
    return path


def loaded(path, kind=Thing):
    return read_tree(path, THING, lambda tree: from_tree(kind, tree, "thing"))


def video(values=(1, 2, 3), **options):
    return xr.DataArray(np.asarray(values), dims="time", name="video", **options)


@pytest.mark.parametrize("times", TIMES)
def test_each_array_keeps_its_own_coordinates(tmp_path, times):
    coords = {"time": TIMES[times], "frame": ("time", [4, 6, 9]), "camera": 2}
    thing = Thing(
        video(coords=coords), xr.DataArray(np.ones((2, 3)), None, ("k", "time"), "states")
    )
    back = loaded(saved(thing, tmp_path / "a.nc"))
    xr.testing.assert_identical(back.video, thing.video)
    xr.testing.assert_identical(back.states, thing.states)


@pytest.mark.parametrize(
    "value",
    [(48, 64), 3, 2.5, "uint8", True, None, [], [1], "", "json:1", "a\0\udcff", {"a": [1]}],
    ids=ascii,
)
def test_attributes_keep_their_type(tmp_path, value):
    back = loaded(saved(Thing(video(attrs={"x": value})), tmp_path / "a.nc")).video.attrs["x"]
    assert back == value and type(back) is type(value)


@pytest.mark.parametrize("dtype", ["?", "u1", ">u2", "i8", "f2", "f4", "f8"])
def test_values_keep_their_dtype(tmp_path, dtype):
    values = np.arange(3).astype(dtype)
    back = loaded(saved(Thing(video(values)), tmp_path / "a.nc")).video.values
    assert back.dtype.name == values.dtype.name and (back == values).all()


def test_groups_empty_dims_and_plain_fields_and_that_xarray_alone_opens_them(tmp_path):
    extras = xr.Dataset(
        {"gain": ("time", [np.nan, 1.0]), "hot": (("spot", "axis"), np.zeros((0, 2), bool))},
        {"spot": np.zeros(0, int)},
        {"note": "x"},
    )
    square = xr.Dataset({"a": (("layer", "state", "state_bis"), np.zeros((2, 0, 0)))})
    draws = xr.DataTree.from_dict({"posterior": square, "nothing": xr.Dataset()})
    path = saved(Thing(video(), None, extras, draws, "other", True), tmp_path / "a.nc")
    back = loaded(path)
    assert (back.states, back.scheme, back.corrected) == (None, "other", True)
    xr.testing.assert_identical(back.extras, extras)
    xr.testing.assert_identical(back.draws, draws)
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        xr.testing.assert_identical(tree["extras"].to_dataset(), extras)


def test_fields_added_since_a_file_was_saved(tmp_path):
    @dataclass(frozen=True)
    class Later:
        video: xr.DataArray
        corrections: xr.Dataset | None
        scale: float = 2.0

    @dataclass(frozen=True)
    class Other:
        labels: xr.DataArray

    path = saved(Thing(video()), tmp_path / "a.nc")
    assert (loaded(path, Later).corrections, loaded(path, Later).scale) == (None, 2.0)
    with pytest.raises(FitFileError, match="not a thing file"):
        loaded(path, Other)


def test_one_kind_is_not_taken_for_another(tmp_path):
    with pytest.raises(FitFileError, match="not a fit file.*'ldt_ppl thing'"):
        read_tree(saved(Thing(video()), tmp_path / "a.nc"), Format("fit", 3), id)


def test_only_what_shrinks_well_is_compressed(tmp_path):
    noise = np.random.default_rng(0).normal(size=100_000)
    thing = Thing(video(noise), video(np.arange(100_000) // 30_000))
    with h5py.File(saved(thing, tmp_path / "a.nc")) as file:
        assert [file["thing"][name].compression for name in ("video", "states")] == [None, "gzip"]


def test_a_file_that_another_program_rewrote_still_loads(tmp_path):
    with h5py.File(path := saved(Thing(video()), tmp_path / "a.nc"), "r+") as file:
        file["thing/video"].attrs["site"] = "pond"
    assert loaded(path).video.attrs == {"site": "pond"}


@pytest.mark.parametrize(("length", "error"), [(2**50, TooLargeError), (10**6, FitFileError)])
def test_a_small_file_that_claims_many_values(tmp_path, length, error):
    with h5py.File(path := saved(Thing(video()), tmp_path / "a.nc"), "r+") as file:
        file["thing"].create_dataset("index", (length,), "i8", chunks=(1024,)).make_scale("index")
    with pytest.raises(error, match="a.nc"):
        loaded(path)
