import numpy as np
import pytest
from scipy import ndimage, signal
from sklearn.metrics import adjusted_rand_score

import ldt_ppl as ldt
from ldt_ppl.search import explore, outlined
from ldt_ppl.search.births import find_births
from ldt_ppl.video.footage import check_footage

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def noise(*shape, blur=0.0, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), blur)
    return values / values.std()


def cells(frames=150, blur=0.0):
    """Twelve discs, each with decaying spikes whose sd is the noise's."""
    rng, (rows, cols) = np.random.default_rng(1), np.indices((36, 48))
    labels = np.where(
        np.hypot(rows % 12 - 5.5, cols % 12 - 5.5) < 3.5, rows // 12 * 4 + cols // 12 + 1, 0
    )
    traces = signal.lfilter([1], [1, -0.85], rng.random((frames, 13)) < 0.05, axis=0)
    traces = traces / traces.std(axis=0) * (np.arange(13) > 0)
    return noise(frames, 36, 48, blur=(0, blur, blur)) + traces[:, labels], labels


def beating(labels, cycles, frames, amplitude=1.0):
    """Each layer has a frequency in cycles a frame, or 0 to keep still, and a phase of its own."""
    cycles = np.asarray(cycles)[labels]
    return (
        amplitude * (cycles > 0) * np.sin(2 * np.pi * cycles * np.c_[:frames][..., None] + labels)
    )


def born(video, mask=None):
    return find_births(check_footage(video, mask)).labels


def fitted(video, **options):
    return ldt.fit(video, random_seed=0, draws=4, progressbar=False, **options)


def agreement(a, b):
    return adjusted_rand_score(np.ravel(a), np.ravel(b))


def frequencies(fit, truth):
    """Of the fitted layer that holds most of each true one."""
    peaks = ldt.diagnostics.dynamics(fit)["peak_frequency"].values
    return [peaks[np.bincount(fit.labels.values[truth == j]).argmax()] for j in np.unique(truth)]


def test_nine_patches_are_nine_layers_with_their_frequencies():
    labels, cycles = (
        np.kron(np.arange(9).reshape(3, 3), np.ones((8, 8), int)),
        np.linspace(7, 14, 9) / 60,
    )
    fit = fitted(noise(160, 24, 24) + beating(labels, cycles, 160))
    assert fit.n_layers == 9 and agreement(fit.labels, labels) > 0.98
    np.testing.assert_allclose(frequencies(fit, labels), cycles, rtol=0.02)


@pytest.mark.parametrize("n_layers", [None, 2])
@pytest.mark.parametrize("blur", [0, (1, 1.5, 1.5)])
def test_halves_at_ten_and_eleven_hertz_are_split(n_layers, blur):
    labels = np.tile(np.arange(40) // 20, (40, 1))
    video = noise(120, 40, 40, blur=blur) + beating(labels, [10 / 60, 11 / 60], 120)
    assert agreement(explore(check_footage(video), n_layers).labels, labels) > 0.98


def test_thin_strings_before_a_slow_scene_get_their_frequencies():
    labels, cycles = np.zeros((48, 48), int), np.array([0, 80, 108, 144, 192]) / 600
    for j in range(1, 5):
        labels[10 * j - 2 : 10 * j] = j
    scene = 25 * noise(200, 48, 48, blur=(12, 4, 4), seed=1) + noise(200, 48, 48)
    fit = fitted(scene + beating(labels, cycles, 200, amplitude=3))
    assert fit.n_layers == 5 and agreement(fit.labels, labels) > 0.8
    np.testing.assert_allclose(frequencies(fit, labels)[1:], cycles[1:], rtol=0.02)


def test_faint_cells_keep_their_layers_through_the_fit():
    video, labels = cells()
    fit = fitted(video)
    assert fit.n_layers == fit.criterion.idxmin() == 13 and fit.params.state_dim > 0
    assert agreement(fit.labels, labels) > 0.95


@pytest.mark.parametrize("trouble", ["glow", "flicker", "smoothed", "gaps", "colour"])
def test_cells_are_born_in_spite_of(trouble):
    video, labels = cells(blur=0.45 * (trouble == "smoothed"))
    time, ramp = np.c_[:150][..., None], np.linspace(1, 2, 48)
    if trouble == "glow":
        video += (
            3 * noise(150, 1, 1, blur=3, seed=2) * ramp + 5 * np.exp(-time / 80) * (labels + 9) / 9
        )
    elif trouble == "flicker":
        video += 2 * np.sin(time) * ramp
    elif trouble == "gaps":
        video[noise(*video.shape, seed=3) > 1.3] = video[40:43] = np.nan
    elif trouble == "colour":
        video = np.stack([video, 0 * video, noise(*video.shape, seed=3) / 2], axis=-1)
    found = born(video)
    assert found.max() == 11 and agreement(found, labels) > 0.9


def test_patches_of_extra_variance_are_one_layer():
    patches = np.isin(cells()[1], [2, 7])
    found = born(noise(200, 36, 48) * (1 + patches))
    assert found.max() == 0 and agreement(found, patches) > 0.9


@pytest.mark.parametrize("blur", [0, (0, 0.6, 0.6), 1, (4, 1, 1), (0.5, 3, 1), (6, 5, 5)])
@pytest.mark.parametrize("frames", [30, 300])
def test_nothing_is_born_in_noise_or_in_one_texture(blur, frames):
    assert born(noise(frames, 48, 48, blur=blur)).max() == -1


@pytest.mark.parametrize(("blur", "seed"), [((2, 0, 3), 0), ((3, 0.3, 2), 1)])
def test_nothing_is_born_in_ripples_that_are_alike_only_along_their_crests(blur, seed):
    assert born(noise(150, 64, 64, blur=blur, seed=seed)).max() == -1


def test_what_passes_in_a_moment_leaves_no_trail_of_cells():
    video = noise(70, 48, 48)
    for t in range(5):
        video[60 + t, 6 + 8 * t : 14 + 8 * t, 10:20] -= 30
    assert not find_births(check_footage(video)).need_states


def test_a_given_number_of_layers_keeps_the_surest_births_or_none():
    video, labels = cells()
    footage = check_footage(video)
    many, few = explore(footage, 9), explore(footage, 2)
    assert (many.n_layers, many.n_regions, few.n_layers, few.n_regions) == (9, 1, 2, 2)
    assert all(np.mean(labels[many.labels == j] > 0) > 0.9 for j in range(1, 9))


def test_nothing_is_born_under_a_mask():
    video, labels = cells()
    mask = np.indices(labels.shape)[1] < 12
    found = explore(check_footage(video, mask), None)
    assert found.n_layers == 10 and np.array_equal(found.labels < 0, mask)


def test_only_the_outlines_of_thin_born_layers_are_loosened():
    labels = np.tile(np.repeat([0, 1, 2, 0, 3, 0], [4, 4, 20, 4, 2, 4]), (20, 1))
    right = outlined(
        ldt.LabelPrior(np.full((4, *labels.shape), 9.0), neighbors=8), labels, 2
    ).coupling[0]
    assert np.flatnonzero(right[0] == 1).tolist() == [31, 33]
