import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import ndimage

import ldt_ppl as ldt
from ldt_ppl.cli import main
from ldt_ppl.errors import ConvergenceWarning, FitFileError, InputError, TooLargeError, VideoWarning
from ldt_ppl.files.fitfile import read_fit
from ldt_ppl.labels.matching import best_order, renumber
from ldt_ppl.tracking.grouping import indicators
from ldt_ppl.tracking.start import explored, frame_coupling
from ldt_ppl.video.footage import check_footage

pytestmark = pytest.mark.filterwarnings("ignore::ldt_ppl.errors.ConvergenceWarning")
SCENE = ldt.datasets.drifting(2, shape=(36, 44), frames=36, random_seed=0)
VIDEO, TRUTH = SCENE["video"].values, SCENE["labels"].values


def quick(video, n_layers=2, **options):
    options = {"random_seed": 0, "progressbar": False, "max_iter": 1, "draws": 1} | options
    return ldt.track(video, n_layers, **options)


def wrong(labels, truth=TRUTH):
    """The share of wrong labels, under one numbering for the whole clip."""
    labels = np.asarray(labels)
    order = best_order(indicators(labels, 2), indicators(truth, 2))
    return np.mean((renumber(labels, order) != truth)[labels >= 0])


FIXED = wrong(np.broadcast_to(TRUTH.mean(axis=0) > 0.5, TRUTH.shape).astype(np.int8))


@pytest.fixture(scope="module")
def moving():
    return quick(SCENE["video"].assign_attrs(fps=10.0), 2, max_iter=30, draws=3)


def test_a_patch_is_followed_as_it_enters_and_crosses(moving):
    assert moving.converged and moving.n_layers == 2
    assert wrong(moving.labels) < FIXED / 2
    patch = int(moving.areas.sum("time").argmin("layer"))
    assert moving.areas[0, patch] < moving.areas[-1, patch] / 3
    true = [np.argwhere(frame == 1).mean(axis=0) for frame in TRUTH[10:-5]]
    np.testing.assert_allclose(moving.centers[10:-5, patch], true, atol=2.5)


def test_the_labels_of_a_shaky_clip_belong_to_its_own_frames():
    rng, steady = np.random.default_rng(0), np.zeros((24, 56, 56), np.int8)
    steady[:, 18:38, 18:38] = 1
    wall = ndimage.gaussian_filter(rng.normal(0, 100, (56, 56)), 1.5)
    water = ndimage.gaussian_filter(rng.normal(0, 200, steady.shape), 1)
    video = np.where(steady, water, wall) + rng.normal(size=steady.shape)
    shifts = rng.integers(-3, 4, (len(video), 2))
    video, truth = (
        np.array([np.roll(*pair, (0, 1)) for pair in zip(x, shifts, strict=True)])
        for x in (video, steady)
    )
    mask = np.indices(wall.shape).max(axis=0) < 6
    with pytest.warns(VideoWarning, match="shakes"):
        found = quick(video, mask=mask)
        again = quick(video, init=found)
    assert np.array_equal(found.video, video) and ((found.labels < 0) == mask).all()
    draw = found.idata.posterior["labels"][0, 0]
    likeliest = found.label_probs.argmax("layer").where(~mask, -1)
    for labels in (found.labels, draw, likeliest, again.labels):
        assert wrong(labels, truth) < wrong(labels, steady) - 0.01


def test_a_patch_that_moves_counts_as_a_layer():
    footage = check_footage(ldt.datasets.drifting(2, random_seed=0)["video"])
    assert explored(footage, None, lambda *_: None)[0][1].max() == 1


def test_the_summaries_describe_the_labels(moving):
    assert moving.idata.posterior["labels"].dims == ("chain", "draw", "time", "row", "col")
    np.testing.assert_allclose(moving.label_probs.sum("layer"), 1, rtol=1e-6)
    labels = moving.labels.copy()
    labels[3] = 0
    rows = ldt.Track(**vars(moving) | {"labels": labels}).to_dataframe()
    where = np.argwhere(labels.values[20] == 1)
    np.testing.assert_allclose(rows.loc[20, 1], [len(where), *where.mean(axis=0)])
    np.testing.assert_equal(rows.loc[3, 1].values, [0, np.nan, np.nan])


def test_areas_and_centres_are_in_the_sources_units(moving, tmp_path):
    np.save(tmp_path / "large.npy", VIDEO.repeat(2, axis=1).repeat(2, axis=2))
    video = ldt.read_video(tmp_path / "large.npy", max_side=44, pixel_size="3 um")
    shrunk = ldt.Track(**vars(moving) | {"video": video})
    np.testing.assert_allclose(shrunk.areas, 36 * moving.areas)
    np.testing.assert_allclose(shrunk.centers, 2 * moving.centers + 0.5)


def test_bars_and_a_blank_frame_are_no_layers():
    video = np.pad(VIDEO, [(0, 0), (6, 6), (0, 0)])
    video[20] = 0
    with pytest.warns(VideoWarning, match="bars.*blank frame 20"):
        found = quick(video)
    assert wrong(found.labels[:, 6:-6]) < FIXED * 0.6
    assert not found.to_pymc()["seen"].get_value()[20].any()


def test_a_still_scene_stays_still():
    scene = ldt.datasets.rings(2, shape=(40, 40), frames=30, random_seed=0)
    labels = quick(scene["video"]).labels.values
    assert np.mean(labels != labels[0]) < 1e-3
    assert wrong(labels, np.broadcast_to(scene["labels"], labels.shape)) < 0.05


def test_the_seed_decides_and_the_units_do_not():
    first, again, scaled = (quick(v[9:27]).labels for v in (VIDEO, VIDEO, VIDEO / 255 - 3))
    assert first.equals(again)
    assert wrong(scaled, first.values) < 0.005


def test_colour_gaps_and_a_mask_together():
    rng, mask = np.random.default_rng(0), np.zeros(VIDEO.shape[1:], bool)
    mask[:5, :12] = True
    video = np.stack([VIDEO, 255 - VIDEO, np.full_like(VIDEO, 9)], axis=-1).astype(float)
    video[rng.random(TRUTH.shape) < 0.1] = video[17] = np.nan
    video[:, mask] = 1e6
    found = quick(video, mask=mask)
    assert ((found.labels < 0) == mask).all()
    assert wrong(found.labels) < FIXED * 0.6
    assert found.params["local_terms"].dims == ("layer", "channel", "offset")
    assert ((quick(video, init=found).labels < 0) == mask).all()


def test_init_sets_the_numbers(moving):
    marks = np.full(TRUTH.shape, -1)
    marks[16:22] = 1 - TRUTH[16:22]
    for init in (marks, 1 - TRUTH[18], 1 - TRUTH):
        assert np.mean(quick(VIDEO, init=init).labels.values == TRUTH) < FIXED / 2
    continued = quick(VIDEO, init=moving, max_iter=0)
    xr.testing.assert_allclose(continued.params, moving.params)
    assert np.mean(continued.labels != moving.labels) < 0.01


def test_joined_clips_are_not_coupled(moving):
    found = quick(ldt.join_clips([VIDEO[18:], VIDEO[:18]]), init=np.roll(TRUTH, 18, axis=0))
    between = found.to_pymc()["coupling"].get_value()[-1]
    assert np.flatnonzero(between[:-1, 0, 0] == 0).tolist() == [17]
    assert found.areas["clip"].values.tolist() == [0] * 18 + [1] * 18


def test_frames_are_coupled_by_how_rarely_labels_change():
    labels = np.zeros((11, 10, 10), np.int8)
    labels[5:, 0] = 1
    assert frame_coupling(labels, np.array([0, 11]), 3) == pytest.approx(np.log(991 * 2 / 11))
    assert frame_coupling(labels, np.array([0, 5, 11]), 2) == pytest.approx(np.log(901))


def test_the_graph_goes_on_where_em_stopped(moving):
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
    with moving.to_pymc():
        idata = pm.sample(2, tune=0, chains=1, initvals={"labels": moving.labels.values}, **options)
    ours, theirs = (x.sample_stats["log_joint"].mean() for x in (moving.idata, idata))
    assert float(theirs) == pytest.approx(float(ours), rel=1e-3)


def test_a_saved_track_comes_back_whole(moving, tmp_path):
    moving.save(tmp_path / "track.nc")
    loaded = ldt.load(tmp_path / "track.nc")
    for name in ("video", "labels", "label_probs", "params", "history", "idata"):
        xr.testing.assert_identical(getattr(loaded, name), getattr(moving, name))
    assert (loaded.frame_coupling, repr(loaded)) == (moving.frame_coupling, repr(moving))
    with pytest.raises(FitFileError, match="ldt_ppl track"):
        read_fit(tmp_path / "track.nc")


def test_the_command_writes_labels_an_overlay_and_areas(tmp_path, capsys):
    np.save(clip := tmp_path / "clip.npy", VIDEO)
    out, rest = tmp_path / "out", ["--layers", "2", "--frames", "6:36", "--fps", "10"]
    command = ["track", str(clip), "--out", str(out), *rest]
    assert main(command) == 0
    labels, areas = np.load(out / "labels.npy"), pd.read_csv(out / "areas.csv")
    assert wrong(labels, TRUTH[6:36]) < FIXED / 2
    np.testing.assert_array_equal(ldt.load(out / "track.nc").labels, labels)
    assert areas.iloc[-1, :4].tolist() == [35, 3.5, 1, np.sum(labels[-1] == 1)]
    overlay = ldt.read_video(out / "overlay.mp4", color=True, max_side=44)
    assert (len(overlay), overlay.attrs["fps"]) == (30, 10)
    assert np.mean((overlay[..., 0] > overlay[..., 2]) == labels) > 0.98  # 1 is orange, 0 blue
    assert main(command) == 1
    assert "--force" in capsys.readouterr().err
    assert main(["track", str(clip), *command[1:], "--force"]) == 1
    assert "--parts" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shape", "k"), [((4, 1, 1), 1), ((4, 1, 9), 2), ((5, 3, 2), 6), ((9, 13, 7), 1)]
)
def test_tiny_videos_get_labels(shape, k):
    found = quick(np.random.default_rng(0).normal(size=shape), k)
    assert found.labels.shape == shape
    assert np.isin(found.labels, range(k)).all()
    assert np.isfinite(found.params["local_terms"]).all()


@pytest.mark.parametrize(
    ("video", "options", "message"),
    [
        (VIDEO[:3], {}, "3 frames are too few"),
        (VIDEO, {"n_layers": "many"}, "whole number"),
        (VIDEO, {"init": TRUTH[1:]}, "init has shape"),
        (VIDEO, {"init": TRUTH * 0}, "no pixel in layer 1"),
        (VIDEO, {"init": TRUTH * 2}, "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(video, options, message):
    with pytest.raises(InputError, match=message):
        quick(video, **options)


def test_a_long_clip_is_refused_from_its_shape():
    with pytest.raises(TooLargeError, match="--frames"):
        quick(np.broadcast_to(VIDEO[:1], (10**9, *VIDEO.shape[1:])))


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        quick(VIDEO[:8], init=TRUTH[10:18])
