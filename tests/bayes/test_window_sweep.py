"""The windows' draws, against enumeration."""

import itertools

import numpy as np
import oracles
import pytest
from scipy.special import softmax

from ldt_ppl.labels import potts, windows
from ldt_ppl.video.grid import Lattice


def test_a_chain_of_bits_has_its_distribution():
    rng, (count, memory) = np.random.default_rng(0), (6, 3)
    gains, bonds = rng.normal(size=count), np.tril(rng.uniform(0, 1.5, (count, memory)), -1)
    every = np.array(list(itertools.product([0, 1], repeat=count)))
    cuts = sum((every[:, k:] != every[:, :-k]) @ bonds[k:, k - 1] for k in range(1, memory + 1))
    padded = np.r_[gains, [windows.NEVER] * memory], np.pad(bonds, ((0, memory), (0, 0)))
    bits = [windows._draw_chain(*padded, rng.logistic(size=count + memory)) for _ in range(5000)]
    indices = np.array(bits)[:, :count] @ 2 ** np.arange(count)[::-1]
    oracles.assert_frequencies(indices, softmax(every @ gains - cuts))


def check_invariance(decided=()):
    """Exact draws must still be exact after a sweep, and many must have moved."""
    rng, inside, weights = np.random.default_rng(0), np.ones((2, 4), bool), np.array([1.0, 4, 2])
    inside[0, 3], coupling, table = False, rng.uniform(0, 1.2, (4, 2, 4)), rng.normal(size=(3, 8))
    table[1, decided] += 60  # far more than a site's bonds
    images, probs = oracles.potts_posterior(
        weights, coupling, inside, oracles.table_likelihood(table)
    )
    field = potts.make_field(weights, coupling, Lattice(inside))
    index = {np.int8(image).tobytes(): i for i, image in enumerate(images)}
    before = after = rng.choice(len(probs), 2500, p=probs)
    for _ in range(3):
        swept = (windows.window_sweep(field, table, np.int8(images[i]), rng) for i in after)
        after = np.array([index[z.tobytes()] for z in swept])
    assert np.mean(after != before) > 0.1
    z = np.reshape(images, (len(probs), -1))
    features = np.c_[z == 0, z == 1, z[:, 1:] == z[:, :-1], z[:, 4:] == z[:, :4]].astype(float)
    oracles.assert_mean(features[after] - features[before], 0.0, limit=4)


@pytest.mark.parametrize("decided", [(), (1,)])
def test_a_sweep_keeps_the_posterior(decided):
    check_invariance(decided)


def test_that_check_catches_windows_that_ignore_the_weights(monkeypatch):
    right = windows._sweep
    monkeypatch.setattr(
        windows, "_sweep", lambda field, *x: right(field._replace(log_weights=np.zeros(3)), *x)
    )
    with pytest.raises(AssertionError, match="errors"):
        check_invariance()


@pytest.mark.parametrize("pinned", [False, True])
def test_a_border_crosses_a_barrier_that_stops_single_sites_but_no_scribble(pinned):
    rng, start = np.random.default_rng(0), np.tile(np.arange(16) >= 7, (8, 1)).astype(np.int8)
    known, table = np.full(start.shape, -1), np.zeros((2, 8, 16))
    known[:, 7] = 1 if pinned else -1
    table[1] = [-99] * 7 + [30, 30, -80] + [99] * 6  # column 9 outweighs 7 and 8
    table = table.reshape(2, -1)
    coupling = np.array([50.0, 500.0])[:, None, None]
    field = potts.make_field(np.ones(2), coupling, Lattice(start >= 0), known)
    by_sites = by_windows = start
    for _ in range(40):
        by_sites = potts.site_sweep(field, table, by_sites.ravel(), rng)
        by_windows = windows.window_sweep(field, table, by_windows.reshape(8, 16), rng)
    assert (by_sites == start.ravel()).all()
    assert (by_windows.reshape(8, 16) == (np.arange(16) >= (7 if pinned else 10))).all()
