import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import assert_close, seeded
from scipy.special import softmax, xlogy

from ldt_ppl.labels import potts, simulation
from ldt_ppl.video.grid import Lattice


class Grid:
    def __init__(self, shape, neighbors, per_edge=True, masked=False, k=2, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.k, self.inside = k, np.ones(shape, dtype=bool)
        self.inside.flat[1:2] = not masked
        self.weights = np.arange(k) + 2.0
        self.coupling = np.full((neighbors // 2, 1, 1), 0.6)
        if per_edge:
            self.coupling = rng.uniform(-0.2, 1.2, (neighbors // 2, *shape)).clip(0)
        self.table = 0.7 * rng.normal(size=(k, self.inside.size)) - 1000
        self.field = potts.make_field(self.weights, self.coupling, Lattice(self.inside))
        self.likelihood = oracles.table_likelihood(self.table)

    def posterior(self):
        return oracles.potts_posterior(self.weights, self.coupling, self.inside, self.likelihood)

    def log_prior(self, labels):
        return oracles.potts_log_prior(labels, self.weights, self.coupling)

    def random_probs(self):
        return self.rng.dirichlet(np.ones(self.k), self.inside.size).T.copy() * self.inside.ravel()

    def chances(self, images, probs):
        """The probability of each image under independent labels."""
        flat = images.reshape(len(images), -1)
        return probs[flat, np.arange(flat.shape[1])].prod(axis=1, where=self.inside.ravel())


GRIDS = {
    "uniform": {"shape": (2, 3), "per_edge": False},
    "per_edge": {"shape": (2, 3)},
    "masked_three_layers": {"shape": (2, 3), "masked": True, "k": 3},
    "one_row": {"shape": (1, 5)},
    "one_column": {"shape": (5, 1)},
    "two_columns": {"shape": (3, 2)},
}
any_grid = st.builds(
    Grid,
    shape=st.sampled_from([(1, 1), (1, 2), (2, 1), (1, 4), (4, 1), (2, 2), (3, 2), (2, 3)]),
    neighbors=st.sampled_from([4, 8]),
    per_edge=st.booleans(),
    masked=st.booleans(),
    k=st.integers(1, 2),
    seed=st.integers(0, 1000),
)


@pytest.fixture(
    params=[(name, n) for name in GRIDS for n in (4, 8)], ids=lambda p: f"{p[0]}-{p[1]}"
)
def grid(request):
    name, neighbors = request.param
    return Grid(neighbors=neighbors, **GRIDS[name])


@pytest.mark.parametrize("sweep", [potts.site_sweep, potts.cluster_sweep])
def test_a_sweep_keeps_exact_draws_exact(grid, sweep):
    images, probs = grid.posterior()
    starts = images[grid.rng.choice(len(images), 6000, p=probs)].reshape(6000, -1)
    draws = np.array([sweep(grid.field, grid.table, z, grid.rng) for z in starts])
    assert (draws[:, ~grid.inside.ravel()] == -1).all()
    assert (draws != starts).any(axis=1).mean() > 0.3
    oracles.assert_frequencies(oracles.labeling_index(draws, grid.inside, grid.k), probs)


@pytest.mark.parametrize("sweep", [potts.site_sweep, potts.cluster_sweep])
def test_a_chain_of_sweeps_reaches_the_posterior(grid, sweep):
    images, probs = grid.posterior()
    draws = [images[0].ravel()]
    for _ in range(6000):
        draws.append(sweep(grid.field, grid.table, draws[-1], grid.rng))

    def agreements(z):
        z = np.reshape(z, (len(z), -1))
        return np.concatenate([z[:, :, None] == z[:, None, :], z[:, :, None] == 0], axis=2)

    oracles.assert_mean(agreements(draws[1:]), np.tensordot(probs, agreements(images), 1), 60)


def test_the_frequency_check_notices_a_wrong_coupling():
    grid = Grid((2, 3), 4, per_edge=False)
    images, probs = grid.posterior()
    wrong = potts.make_field(grid.weights, 1.3 * grid.coupling, Lattice(grid.inside))
    starts = images[grid.rng.choice(len(images), 6000, p=probs)].reshape(6000, -1)
    draws = [potts.site_sweep(wrong, grid.table, z, grid.rng) for z in starts]
    with pytest.raises(AssertionError, match="frequencies"):
        oracles.assert_frequencies(oracles.labeling_index(draws, grid.inside, grid.k), probs)


def test_prior_draws_match_enumeration(grid):
    _, probs = oracles.potts_posterior(grid.weights, grid.coupling, grid.inside)
    draws = np.array(
        [simulation.draw_prior(grid.field, (len(grid.field.inside),), grid.rng) for _ in range(600)]
    )
    assert (draws[:, ~grid.inside.ravel()] == -1).all()
    oracles.assert_frequencies(oracles.labeling_index(draws, grid.inside, grid.k), probs)


def check_summaries(grid):
    images = oracles.all_labelings(grid.inside, grid.k)
    sides = oracles.grid_edges(grid.inside, 2)
    priors = [grid.log_prior(z) for z in images]
    for z, prior in zip(images, priors, strict=True):
        *logs, border, sizes = potts.describe(grid.field, grid.table, z.ravel())
        assert_close(logs, [grid.likelihood(z), prior])
        assert border == sum(z[first] != z[second] for _, first, second in sides)
        assert sizes.tolist() == [np.sum(z == j) for j in range(grid.k)]
    probs = grid.random_probs()
    assert_close(potts.expected_log_prior(grid.field, probs), grid.chances(images, probs) @ priors)


def test_summaries_match_enumeration(grid):
    check_summaries(grid)


@seeded
@given(any_grid)
def test_summaries_of_any_grid_match_enumeration(grid):
    check_summaries(grid)


@seeded
@given(any_grid)
def test_mean_field_sets_each_pixel_to_its_best_and_never_lowers_the_bound(grid):
    images, posterior = grid.posterior()
    start = grid.random_probs()
    expected = start.copy()
    for i in np.flatnonzero(grid.inside):
        expected[:, i] = 1.0
        terms = grid.chances(images, expected) * np.log(posterior)
        expected[:, i] = softmax(np.bincount(images.reshape(len(images), -1)[:, i], terms))
    result = potts.mean_field_sweep(grid.field, grid.table, start)
    assert_close(result, expected)

    def bound(q):
        return potts.expected_log_prior(grid.field, q) + np.sum(q * grid.table - xlogy(q, q))

    assert bound(result) >= bound(start) - 1e-9
