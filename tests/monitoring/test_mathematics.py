"""The monitor's parts against independent, plain forms of them."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from ldt_ppl.models.local.stencil import filtered
from ldt_ppl.monitoring import motion
from ldt_ppl.monitoring.images import blurred
from ldt_ppl.monitoring.smoothing import total_variation
from ldt_ppl.video.grid import STENCIL

LABELLINGS = np.array(list(product([0, 1], repeat=12))).reshape(-1, 3, 4)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.floats(-2, 2))
def test_a_threshold_on_the_smoothed_evidence_is_the_best_potts_labelling(seed, cost):
    rng = np.random.default_rng(seed)
    evidence = rng.normal(0, 3, (3, 4)).astype("f4")
    down, right = rng.random((2, 4), "f4"), rng.random((3, 3), "f4")

    def energy(x):
        cuts = [(w * np.abs(np.diff(x, axis=a))).sum((1, 2)) for a, w in ((1, down), (2, right))]
        return sum(cuts) - (x * (evidence - cost)).sum((1, 2))

    weights = np.array([np.pad(down, [(0, 1), (0, 0)]), np.pad(right, [(0, 0), (0, 1)])])
    found = total_variation(evidence, weights, 3000) > cost
    assert energy(found[None] * 1)[0] == pytest.approx(energy(LABELLINGS).min(), abs=0.02)


def test_the_local_errors_are_the_local_models():
    rng = np.random.default_rng(0)
    video, labels = rng.normal(0, 9, (3, 32, 36)), rng.integers(2, size=(32, 36))
    terms, series = rng.normal(0, 0.2, (2, len(STENCIL))), np.moveaxis(video, 0, -1)[:, :, None]
    errors = filtered(series.copy(), terms[:, None], np.array([0, 3]), labels.reshape(1, -1))
    wanted = np.abs(errors[0, :, 0, 2]).reshape(8, 4, 9, 4)[:, 1].mean(axis=2)
    mean, own = rng.normal(size=(32, 36)).astype("f4"), (terms.astype("f4"), STENCIL, labels)
    found = motion.describe(list(video[::-1].astype("f4") + mean), mean, motion.LocalTerms(*own))
    found = np.exp(found[2:-2, 2:-2]) - motion.FLOOR  # the stencil leaves the frame elsewhere
    assert found[..., -1] == pytest.approx(wanted[2:-2, 2:-2], abs=1e-3)
    steps = np.abs(video[2] - video[1]).reshape(8, 4, 9, 4).mean(axis=(1, 3))
    assert found[..., 0] == pytest.approx(steps[2:-2, 2:-2], abs=1e-3)


def test_the_largest_path_is_found_among_all_nine():
    stretches = np.random.default_rng(0).normal(size=(5, 7, 9, motion.ERRORS)).astype("f4")
    padded, sizes = np.pad(stretches, [(0, 0), (3, 3), (3, 3), (0, 0)]), []
    for step in product((-1, 0, 1), repeat=2):
        parts = [np.roll(x, np.multiply(step, 1 - k), (0, 1)) for k, x in enumerate(padded)]
        size = np.square(np.tensordot(motion.WEIGHTS, parts, 1)).mean(axis=2)[3:-3, 3:-3]
        sizes.append(size * (1 if any(step) else motion.STILL))
    assert motion._path_sizes(stretches) == pytest.approx(np.max(sizes, axis=0), rel=1e-4)


@pytest.mark.parametrize(("sd", "error"), [(1.5, 1e-3), (8, 1e-2)])
def test_the_blur_is_gaussian(sd, error):
    image = np.random.default_rng(0).random((72, 48), "f4")
    assert blurred(image, sd) == pytest.approx(ndimage.gaussian_filter(image, sd), abs=error)
