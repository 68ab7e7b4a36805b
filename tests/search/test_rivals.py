from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from cases import quick_fit
from hypothesis import given, settings
from hypothesis import strategies as st

from ldt_ppl import plots
from ldt_ppl.errors import InputError
from ldt_ppl.search import mixed
from ldt_ppl.search.rivals import consensus, distinct


def alternatives(images, weights):
    images, coords = (
        np.array(images, np.int8),
        {"weight": ("alternative", np.array(weights, float))},
    )
    return xr.DataArray(images, dims=("alternative", "row", "col"), coords=coords)


def test_copies_count_once_and_rivals_share_their_numbers():
    best = np.repeat([0, 1, 2], [40, 30, 30])
    nudged, rival = (np.repeat([2, 0, 1], [40 + n, 30 - n, 30]) for n in (1, 10))
    hopeless = np.arange(100) % 3
    scores, shares = np.array([-1.0, -0.5, -50.0, 0.0]), np.array([0.4, 0.25, 0.0, 0.35])
    kept, weights = distinct([rival, nudged, hopeless, best], scores, shares, np.full(100, 0.01))
    np.testing.assert_array_equal(kept, [best, np.repeat([0, 1, 2], [50, 20, 30])])
    np.testing.assert_allclose(weights, [0.6, 0.4])


def test_the_posterior_speaks_for_the_rivals_that_agree_with_the_start():
    rivals = alternatives([[[0, 0, 1, -1]], [[0, 1, 1, -1]]], [0.75, 0.25])
    posterior = np.array([[[1.0, 0.8, 0.1, 0.0]], [[0.0, 0.2, 0.9, 0.0]]])
    np.testing.assert_allclose(mixed(rivals, posterior)[:, 0], [[1, 0.6, 0.1, 0], [0, 0.4, 0.9, 0]])


def test_two_lesser_rivals_outvote_the_best_but_lose_no_layer():
    weights = [0.4, 0.3, 0.3]
    assert consensus(alternatives([[[0, 0, 1]], [[0, 1, 1]], [[0, 1, 1]]], weights))[0, 1] == 1
    scattered = alternatives(np.eye(3)[:, None], weights)
    assert consensus(scattered).tolist() == [[1, 0, 0]]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 5))
def test_the_mixture_is_a_distribution_on_the_pixels_inside(seed, k, count):
    rng = np.random.default_rng(seed)
    inside = rng.random((6, 7)) < 0.8
    images = np.where(inside, rng.integers(k, size=(count, 6, 7)), -1)
    rivals = alternatives(images, rng.dirichlet(np.ones(count)))
    rivals = rivals.assign_coords(doubt=(("row", "col"), rng.random((6, 7)) / 2))
    probs = mixed(rivals, rng.dirichlet(np.ones(k), (6, 7)).transpose(2, 0, 1) * inside)
    assert probs.min() >= 0
    np.testing.assert_allclose(probs.sum(axis=0), inside, atol=1e-6)


def test_the_plot_has_a_panel_for_each_rival():
    video = np.random.default_rng(0).random((6, 4, 5))
    rivals = alternatives(np.eye(5)[:, None].repeat(4, axis=1), [0.5, 0.2, 0.1, 0.1, 0.1])
    fit = replace(quick_fit(video, 2, init=rivals[0]), alternatives=rivals)
    panels = plots.alternatives(fit)
    assert len(panels) == 5 and "0.200" in panels[1].get_title()
    assert (panels[0].images[0].get_array() != panels[1].images[0].get_array()).any()
    assert len(plots.alternatives(fit, axes=plt.subplots(1, 2)[1])) == 2
    with pytest.raises(InputError, match="Matplotlib axes"):
        plots.alternatives(fit, axes="left")
    plt.close("all")
