import numpy as np
import oracles
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ldt_ppl as ldt


@pytest.mark.parametrize(("neighbors", "coupling"), [(4, 0.6), (8, 0.25)])
def test_from_labels_recovers_the_prior_that_drew_them(neighbors, coupling):
    weights = np.array([0.3, 0.33, 0.37])
    potts = ldt.Potts.dist(weights, coupling, neighbors=neighbors, shape=(64, 64))
    images = pm.draw(potts, 24, random_seed=0, mode="FAST_COMPILE").reshape(12, 2, 64, 64)
    priors = [ldt.LabelPrior.from_labels(pair, neighbors=neighbors) for pair in images]
    oracles.assert_mean([[p.coupling, *p.weights] for p in priors], [coupling, *weights])


@settings(max_examples=15)
@given(seed=st.integers(0, 1000))
def test_from_labels_ignores_orientation_and_left_out_pixels(seed):
    z = np.random.default_rng(seed).integers(2, size=(5, 6)).repeat(2, axis=0)
    plain = ldt.LabelPrior.from_labels(z, neighbors=8)
    other = ldt.LabelPrior.from_labels([np.pad(z.T, 1, constant_values=-1)], neighbors=8)
    assert 0 < plain.coupling == pytest.approx(other.coupling) and np.isfinite(plain.coupling)


def test_from_video_is_weak_across_borders():
    scene = ldt.datasets.rings(2, random_seed=0)
    rightward = ldt.LabelPrior.from_video(scene["video"]).coupling[0, :, :-1]
    border = np.diff(scene["labels"], axis=1) != 0
    assert rightward[border].mean() < 0.5 * rightward[~border].mean()
