"""Files of format versions 2 and 3. They stay as they are, and later releases must open them."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import ldt_ppl as ldt
from ldt_ppl.video.coordinates import frame_rate

FIXTURES = Path(__file__).parents[1] / "fixtures"
FITS = ["fit-v2-local.nc", "fit-v2-hierarchical.nc", "fit-v3-local.nc", "fit-v3-inputs.nc"]


@pytest.mark.parametrize("name", [*FITS, "track-v2.nc"])
def test_every_stored_array_comes_back(name):
    loaded = ldt.load(FIXTURES / name)
    with xr.open_datatree(FIXTURES / name, engine="h5netcdf") as stored:
        assert f"-v{stored.attrs['format_version']}" in name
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


def test_version_3_keeps_lines_tails_and_units():
    fit = ldt.load(FIXTURES / "fit-v3-local.nc")
    pulsing = fit.to_dataframe().loc[int(fit.labels[5, 2])]
    assert pulsing["peak_frequency"] == pytest.approx(2, abs=0.02)
    assert pulsing["area"] == 59 * 0.5**2 and fit.params.noise_dof.min() > 10


def test_version_3_keeps_the_response_to_inputs():
    fit = ldt.load(FIXTURES / "fit-v3-inputs.nc")
    np.testing.assert_allclose(fit.to_dataframe()["response_light"], [0, 8], atol=0.5)
    dark, lit = (fit.forecast(20, inputs=np.full(20, u))["mean"][-1, :, 4:].mean() for u in (0, 1))
    assert lit - dark == pytest.approx(8, abs=0.5)


def test_a_track_can_still_be_used():
    track = ldt.load(FIXTURES / "track-v2.nc")
    assert track.labels.dims == ("time", "row", "col")
    assert (track.areas.sum("layer") == 16 * 20).all()


@pytest.mark.parametrize("frames", [None, [14, 15, 16, 17, 19, 20, 21, 22, 24, 25]])
def test_attributes_become_coordinates(tmp_path, frames):
    """`frames` are those that were left after dropping repeats. They count as evenly spaced."""
    fit = ldt.load(FIXTURES / "fit-v1-hierarchical.nc")
    about = {"fps": 10.0, "source_shape": (12, 16), "first_frame": 14, "frame_step": 2}
    video = xr.DataArray(fit.video.values, frames and {"frame": ("time", frames)}, fit.video.dims)
    replace(fit, video=video.assign_attrs(about)).save(tmp_path / "old.nc")
    with h5py.File(tmp_path / "old.nc", "r+") as file:
        file.attrs["format_version"] = 2
    loaded = ldt.load(tmp_path / "old.nc")
    assert loaded.video.attrs == about and loaded.to_dataframe()["area"].sum() == 4 * 47
    assert loaded.traces().index.tolist() == (frames or list(range(14, 34, 2)))
    start = 14 / 12.5 if frames else 0.7
    np.testing.assert_allclose(loaded.traces()["time"], start + np.arange(10) / 10)
    assert frame_rate(loaded.video[::2]) == 5
