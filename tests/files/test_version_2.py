"""Files of format version 2. They stay as they are, and every later release must open them."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ldt_ppl as ldt

FIXTURES = Path(__file__).parents[1] / "fixtures"
FITS = ["fit-v2-local.nc", "fit-v2-hierarchical.nc"]


@pytest.mark.parametrize("name", [*FITS, "track-v2.nc"])
def test_every_stored_array_comes_back(name):
    loaded = ldt.load(FIXTURES / name)
    with xr.open_datatree(FIXTURES / name, engine="h5netcdf") as stored:
        assert stored.attrs["format_version"] == 2
        for node in stored.subtree:
            owner = loaded
            for part in node.path.split("/")[1:]:
                owner = owner if part in ("", "fit", "track") else getattr(owner, part)
            for variable, values in node.data_vars.items():
                found = owner[variable] if hasattr(owner, "data_vars") else getattr(owner, variable)
                np.testing.assert_array_equal(found, values, err_msg=f"{node.path}/{variable}")


@pytest.mark.parametrize("name", FITS)
def test_a_fit_can_still_be_used(name):
    fit = ldt.load(FIXTURES / name)
    assert fit.labels[0, 0] == -1
    assert np.isfinite(fit.score(fit.video[-4:])).all()
    assert fit.synthesize(3, random_seed=0).shape[1:] == fit.video.shape[1:]


def test_the_local_fit_keeps_its_clips_scribbles_and_corrections():
    fit = ldt.load(FIXTURES / "fit-v2-local.nc")
    assert (fit.model, fit.video.attrs["fps"]) == ("local", 12.5)
    assert np.bincount(fit.video["clip"]).tolist() == [14, 10]
    assert (fit.label_prior.known >= 0).sum() == 2
    assert np.flatnonzero(fit.corrections["dropped"]).tolist() == [7]


def test_a_track_can_still_be_used():
    track = ldt.load(FIXTURES / "track-v2.nc")
    assert track.labels.dims == ("time", "row", "col")
    assert (track.areas.sum("layer") == 16 * 20).all()
