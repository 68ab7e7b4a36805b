import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage
from scipy.spatial import distance

from ldt_ppl.datasets import rings, simulate
from ldt_ppl.diagnostics import rand_index
from ldt_ppl.labels import estimation as correlation
from ldt_ppl.search import explore, mixed
from ldt_ppl.search.cell_graph import CellGraph
from ldt_ppl.search.grouping import group
from ldt_ppl.search.judge import Judge
from ldt_ppl.search.objective import DIM, FLOOR, PRIOR_AREA, Regions, moments
from ldt_ppl.search.rivals import members
from ldt_ppl.search.settling import interior
from ldt_ppl.video.footage import check_footage

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def start(video, k, mask=None):
    labels = explore(check_footage(video, mask), k).labels
    inside = np.ones(labels.shape, bool) if mask is None else ~mask
    assert labels.dtype == np.int8 and labels.shape == video.shape[1:3]
    assert np.unique(labels[inside]).tolist() == list(range(k))
    assert (labels[~inside] == -1).all()
    return labels


@pytest.fixture(scope="module")
def stripes():
    """Smooth random textures of equal contrast. The outer stripes are one layer."""
    rng = np.random.default_rng(0)
    labels = np.tile(np.repeat([0, 1, 2, 0], 16), (48, 1))
    video = np.zeros((40, *labels.shape))
    for j, blur in enumerate([(0.7, 1, 1), (3, 2, 2), (1.5, 0.7, 3)]):
        texture = ndimage.gaussian_filter(rng.standard_normal(video.shape), blur)
        video += (labels == j) * texture / texture.std()
    return np.clip(128 + 25 * video, 0, 255).astype(np.uint8), labels


def test_the_search_finds_the_minimum_of_the_stated_cost():
    rng = np.random.default_rng(0)
    views, area = 2 * rng.standard_normal((2, 8, DIM)), rng.uniform(0.5, 2, 8)
    ties, weights = np.triu(rng.uniform(0, 0.5, (8, 8)), 1), np.array([1.0, 0.4])

    def cost(z):
        total = ties[z[:, None] != z].sum()
        for (x, weight), j in itertools.product(zip(views, weights, strict=True), (0, 1)):
            size, cov = area[z == j].sum(), np.cov(x[z == j].T, aweights=area[z == j], ddof=0)
            cov += (FLOOR + PRIOR_AREA / size) * np.eye(DIM)
            total += size * weight * np.linalg.slogdet(cov)[1]
        return total

    regions = Regions(moments(area, views), ties + ties.T, weights)
    runs = [group(regions, np.array(np.nonzero(ties)), 2, rng) for _ in range(4)]
    layers, found = min(runs, key=lambda run: run[1])
    splits = [np.array(z) for z in itertools.product((0, 1), repeat=8) if 1 < sum(z) < 7]
    assert found == pytest.approx(cost(layers))
    assert found <= min(map(cost, splits)) + 1e-9


@pytest.mark.parametrize(("make", "k"), [(rings, 2), (rings, 4), (simulate, 1), (simulate, 3)])
def test_the_criterion_picks_the_true_layers(make, k):
    data = make(k, random_seed=k)
    best = explore(check_footage(data["video"]), None)
    assert best.criterion.idxmin() == k
    assert best.labels.max() + 1 == k
    assert rand_index(best.labels, data["labels"]) > 0.94


def test_separate_regions_of_one_texture_are_one_layer(stripes):
    video, labels = stripes
    assert rand_index(start(video, 3), labels) > 0.98


@pytest.mark.parametrize(("blur", "least"), [(0, 0.995), (1.5, 0.92)])
def test_a_sharp_border_is_exact_and_a_cross_faded_one_is_in_doubt(blur, least):
    rng = np.random.default_rng(0)
    a, b = (ndimage.gaussian_filter(rng.normal(size=(40, 40, 48)), s) for s in (1, (3, 2, 2)))
    left = np.tile(np.arange(48) < 21, (40, 1))
    share = ndimage.gaussian_filter(1.0 * left, blur)
    found = explore(check_footage(share * a / a.std() + (1 - share) * b / b.std()), None)
    assert rand_index(found.labels, left) > least
    sure = mixed(found.alternatives, members(found.labels, 2)).max(axis=0).min(axis=1).mean()
    assert sure < 0.8 if blur else sure > 0.9


def test_a_cut_that_only_chance_decides_is_stated_as_unsure(stripes):
    found = explore(check_footage(stripes[0][:, :, :16]), 3)
    assert mixed(found.alternatives, members(found.labels, 3)).max(axis=0).mean() < 0.95


def test_still_ground_is_one_layer_whatever_pattern_the_codec_left_there(stripes):
    video, rng = stripes[0][:, :, :48] * 1.0, np.random.default_rng(0)
    blocks = np.kron(rng.normal(size=(40, 6, 2)).cumsum(axis=0), np.ones((8, 8)))
    video[:, :, 16:32], video[:, :, 32:] = 0.2 * blocks, 0.5 * rng.normal(size=(40, 48, 16))
    found = explore(check_footage(video), None)
    assert found.n_layers == 2 and rand_index(found.labels, stripes[1][:, :48] > 0) > 0.9


@pytest.mark.parametrize(("step", "cut_gains"), [(0.0, False), (6.0, True)])
def test_the_judge_cuts_a_step_and_not_a_ramp(step, cut_gains):
    places, rng = np.argwhere(np.ones((20, 20))) * 1.0, np.random.default_rng(0)
    halves, x = (places[:, 1] >= 10) * 1, rng.normal(size=(6, 400, DIM))
    x[:, :, 0] += places[:, 1] * (6.0 - step) / 20 + step * halves
    touching = np.array(np.nonzero(np.triu(distance.cdist(places, places) == 1)))
    ones, lengths = np.ones(400), np.full(touching.shape[1], 1 / 20)
    judge = Judge(CellGraph(ones / 400, x, 1.0, touching, lengths, 0.0, places, ones, None))
    gain = judge.by_cell(halves).sum() - judge.by_cell(0 * halves).sum() - judge.price(2)
    assert (gain > 0) == cut_gains


@pytest.mark.parametrize("numbers", [(0, 0, 1), (1, 0, 1), (2, 0, 1)])
def test_known_pixels_decide_which_regions_share_a_layer_and_its_number(stripes, numbers):
    video, labels = stripes
    expected, known = np.array(numbers)[labels], np.full(labels.shape, -1, np.int8)
    known[8:40, 8::16] = expected[8:40, 8::16]
    found = explore(check_footage(video), max(numbers) + 1, known=known)
    assert np.mean(found.labels == expected) > 0.97
    assert (found.alternatives.values[:, known >= 0] == known[known >= 0]).all()
    assert not found.alternatives.doubt.values[known >= 0].any()


@pytest.mark.parametrize("seed", range(3))
def test_small_simulated_video_with_ragged_edges(seed):
    data = simulate(3, shape=(48, 48), frames=60, random_seed=seed)
    video = data["video"].values.copy()
    for frame, (rows, cols) in zip(
        video, np.random.default_rng(seed).integers(4, size=(60, 2)), strict=True
    ):
        frame[:rows] = frame[:, :cols] = np.nan
    assert rand_index(start(video, 3), data["labels"]) > 0.95


def test_an_executor_and_an_open_number_of_layers_change_nothing(stripes):
    footage = check_footage(stripes[0])
    given = explore(footage, 3)
    with ThreadPoolExecutor(2) as pool:
        chosen = explore(footage, None, pool)
    xr.testing.assert_identical(given.alternatives, chosen.alternatives)
    assert given.criterion is None and np.exp(-chosen.criterion).sum() == pytest.approx(1)


@pytest.mark.parametrize("axes", [(1,), (2,), (1, 2)])
def test_a_mirrored_video_gives_the_mirrored_rivals(stripes, axes):
    video = stripes[0][:, :, :16]  # one texture, so nothing but chance decides where it is cut
    plain, mirrored = (explore(check_footage(x), 3) for x in (video, np.flip(video, axes)))
    np.testing.assert_array_equal(np.flip(mirrored.alternatives.values, axes), plain.alternatives)


def test_gain_offset_and_dtype_change_nothing(stripes):
    video, _ = stripes
    expected = start(video, 3)
    for other in (
        video.astype(np.uint16) * 257,
        video / np.float32(255),
        video * 1e-9,
        video + 1e6,
    ):
        assert rand_index(start(other, 3), expected) == 1


def test_gaps_dropped_frames_dead_pixels_and_a_mask(stripes):
    video, labels = stripes
    rng = np.random.default_rng(0)
    video = np.where(rng.random(video.shape) < 0.2, np.nan, video)
    video[[0, 17, 18]] = video[:, rng.random(labels.shape) < 0.03] = np.nan
    mask = np.zeros(labels.shape, bool)
    mask[20:24] = True
    video[:, mask] = np.inf
    assert rand_index(start(video, 3, mask), labels) > 0.96


def test_motion_that_is_invisible_in_grey(stripes):
    video, labels = stripes
    colour = np.stack([video, 255 - video, 0 * video], axis=-1)
    assert rand_index(start(colour, 3), labels) > 0.98


@pytest.mark.parametrize(("loudness", "k"), [(1.5, 2), (3, 2), (30, None)])
def test_a_region_of_independent_pixels_that_is_only_louder(loudness, k):
    square = np.pad(np.ones((20, 20), int), 18)
    video = np.random.default_rng(0).normal(size=(60, 56, 56)) * loudness**square
    assert rand_index(explore(check_footage(video), k).labels, square) > 0.97


def test_a_saturated_half_is_a_layer(stripes):
    video = stripes[0][:, :, 16:32].copy()
    video[:, 24:] = 255
    assert rand_index(start(video, 2), video.min(axis=0) == 255) > 0.98


@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.VideoWarning")
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (2, 3)])
@pytest.mark.parametrize("frames", [2, 3, 1000])
@pytest.mark.slow
def test_tiny_frames_take_a_layer_for_each_pixel(shape, frames):
    video = np.random.default_rng(0).random((frames, *shape))
    for k in {1, min(2, video[0].size), video[0].size}:
        start(video, k)


def test_scattered_pixels_and_a_single_seen_one():
    video = np.random.default_rng(0).random((6, 40, 40))
    start(video, 3, mask=np.indices((40, 40)).sum(axis=0) % 2 == 0)
    video[:, 1:] = video[:, :, 1:] = np.nan
    start(video, 3)


@pytest.mark.slow
def test_a_large_video_is_searched_in_little_memory():
    data = rings(3, shape=(500, 700), frames=40, random_seed=0)
    footage = check_footage(data["video"])
    tracemalloc.start()
    first = explore(footage, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * 8 * footage.video.size
    assert rand_index(first.labels, data["labels"]) > 0.96


def test_edges_are_weak_on_borders_whatever_the_block_size(stripes, monkeypatch):
    video, labels = stripes
    video = np.where(np.random.default_rng(0).random(video.shape) < 0.2, np.nan, video)
    strengths = correlation.edge_couplings(check_footage(video), 0.4)
    assert strengths.min() >= 1 and strengths.max() <= 0.4 * len(video)
    border = np.diff(labels) != 0
    assert strengths[0, :, :-1][border].mean() < 0.5 * strengths[0, :, :-1][~border].mean()
    monkeypatch.setattr(correlation, "BLOCK", 1)
    np.testing.assert_allclose(
        correlation.edge_couplings(check_footage(video), 0.4), strengths, 1e-4
    )


def test_independent_pixels_get_a_plain_coupling():
    video = np.random.default_rng(0).normal(size=(200, 20, 20))
    np.testing.assert_array_equal(correlation.edge_couplings(check_footage(video), 0.4), 1.0)


def test_the_interior_leaves_out_borders_but_no_thin_layer():
    labels = np.tile(np.repeat([0, 1, 2, 0, -1], [8, 8, 2, 8, 2]), (5, 1))
    expected = np.repeat([0, -1, 1, -1, 2, -1, 0, -1], [7, 2, 6, 1, 2, 1, 7, 2])
    np.testing.assert_array_equal(interior(labels), np.tile(expected, (5, 1)))
