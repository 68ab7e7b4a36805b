import itertools

import numpy as np
import pytest

from ldt_ppl.diagnostics import adjusted_rand_index, rand_index
from ldt_ppl.errors import InputError


def test_rand_index_counts_pairs_and_skips_unlabelled_pixels():
    a, b = np.random.default_rng(0).integers(-1, 3, (2, 6, 7))
    known = [(x, y) for x, y in zip(a.flat, b.flat, strict=True) if min(x, y) >= 0]
    agree = [(p[0] == q[0]) == (p[1] == q[1]) for p, q in itertools.combinations(known, 2)]
    assert rand_index(a, b) == pytest.approx(np.mean(agree))


def test_adjusted_index_averages_zero_over_all_shuffles():
    a, b = [[0, 0, 1, 1, 2]], [0, 0, 0, 1, 1]
    values = [adjusted_rand_index(a, [order]) for order in itertools.permutations(b)]
    assert np.mean(values) == pytest.approx(0, abs=1e-12)
    assert adjusted_rand_index([[0, 0, 1, 2]], [[0, 0, 1, 1]]) == pytest.approx(4 / 7)


@pytest.mark.parametrize("index", [rand_index, adjusted_rand_index])
def test_equal_partitions_score_one(index):
    large = np.random.default_rng(0).integers(3, size=(720, 1280))
    assert index(large, 2 - large) == index([[0, 0]], [[1, 1]]) == index([[0]], [[0]]) == 1


@pytest.mark.parametrize(("b", "message"), [([[0], [1]], "shapes"), ([[-1, -1]], "No pixel")])
def test_images_that_cannot_be_compared_are_refused(b, message):
    with pytest.raises(InputError, match=message):
        rand_index([[0, 1]], b)


def test_the_labels_of_tracks_are_compared_across_frames():
    a, b = [[[0, 1]], [[0, 1]]], [[[0, 1]], [[1, 0]]]
    assert rand_index(a, a) == 1
    assert rand_index(a, b) == pytest.approx(2 / 6)
