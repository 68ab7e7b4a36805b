"""Predictive checks, and differences between held-out scores."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from cases import quick_fit
from scipy import ndimage
from scipy.signal import lfilter

import ldt_ppl as ldt
from ldt_ppl import diagnostics
from ldt_ppl.errors import InputError


def check(video, labels, **options):
    fit = quick_fit(video, int(labels.max()) + 1, init=labels, max_iter=8, **options)
    return diagnostics.predictive_check(fit, random_seed=0, progressbar=False)


@pytest.mark.parametrize("seed", range(3))
def test_the_ldt_is_acquitted_on_its_own_simulations(seed):
    scene = ldt.datasets.simulate(2, shape=(32, 32), random_seed=seed)
    video = scene["video"].where(np.random.default_rng(0).random((60, 32, 32)) > 0.1 * seed)
    assert check(video, scene["labels"], model="ldt").status == "ok"


def test_it_is_convicted_on_water_whose_neighbours_move_together():
    noise = np.random.default_rng(0).normal(size=(60, 32, 32))
    found = check(ndimage.gaussian_filter(noise, (0.7, 2, 2)), np.zeros((32, 32), int), model="ldt")
    assert found.status == "misfit" and "spatial_correlation in layer 0" in found.message
    assert found.observed["spatial_correlation"][0, 0] == pytest.approx(np.exp(-1 / 16), abs=0.02)
    assert not found.table["misfit"][0, "tails"]
    assert "misfit" in ldt.plots.predictive_check(found)[0, 1].get_title()
    plt.close("all")


def test_rare_large_events_are_a_misfit_of_the_tails_of_their_own_layer():
    scene = ldt.datasets.simulate(2, shape=(24, 24), random_seed=0)
    flashes = 30.0 * (np.random.default_rng(0).random((60, 24, 24)) < 0.03) * scene["labels"].values
    table = check(scene["video"] + flashes, scene["labels"], state_dim=4, correct=False).table
    assert table["misfit"].xs("tails", level="check").tolist() == [False, True]


def scored(by_frame):
    return xr.DataArray(
        100 * by_frame[:, None], dims=("time", "layer"), attrs={"n_values": 100 * len(by_frame)}
    )


@pytest.mark.parametrize("memory", [0.0, 0.6])
def test_the_standard_error_is_the_spread_of_the_difference(memory):
    rng = np.random.default_rng(0)
    shared = 5 * rng.normal(size=(300, 80))
    own = lfilter([1], [1, -memory], rng.normal(size=(300, 80)))
    tables = [
        diagnostics.compare_scores({"a": scored(x), "b": scored(x - 3 + y)})
        for x, y in zip(shared, own, strict=True)
    ]
    differences, errors = np.transpose(
        [table.loc["b", ["difference", "standard_error"]] for table in tables]
    )
    assert differences.mean() == pytest.approx(-3, abs=0.1) and tables[0]["difference"]["a"] == 0
    assert errors.mean() == pytest.approx(differences.std(), rel=4 / np.sqrt(2 * 300))


def test_scores_of_other_frames_are_refused():
    with pytest.raises(InputError, match="same frames"):
        diagnostics.compare_scores({"a": scored(np.ones(3)), "b": scored(np.ones(4))})
