"""What the monitor finds, and what it leaves alone."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from watched import LAYERS, SHAPE, TRAIN, f_measure, fit_of, painted, shore, smooth_noise, square

from ldt_ppl.datasets import rings
from ldt_ppl.errors import VideoWarning
from ldt_ppl.monitoring.calls import monitor
from ldt_ppl.monitoring.events import find_events

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:The new frames")
VIDEO = shore(TRAIN + 30)
NEW = VIDEO[TRAIN:]
WALKER = square(30, 19, {t: 2 * t - 6 for t in range(5, 25)})  # on the wall and the water at once


@pytest.fixture(scope="module")
def fit():
    return fit_of(VIDEO[:TRAIN])


@pytest.mark.parametrize(
    ("model", "color"), [("hierarchical", True), ("ldt", False), ("aldt", False), ("local", True)]
)
def test_every_model_finds_a_walker(model, color):
    video = shore(TRAIN + 30, color=color)
    watch = monitor(fit_of(video[:TRAIN], model=model), painted(video[TRAIN:], WALKER))
    assert watch["surprise"].dims == watch["foreground"].dims == ("time", "row", "col")
    assert watch["foreground"].dtype == bool
    assert f_measure(watch["foreground"], WALKER) > 0.9


def test_a_lower_false_alarm_rate_flags_less_and_is_kept_to(fit):
    frames, found = shore(100)[60:], []
    faint = square(40, 30, {t: t for t in range(10, 40)})
    for rate in (0.1, 1e-2, 1e-6):
        watch = monitor(fit, frames + 45 * faint, false_alarm_rate=rate)
        assert watch["foreground"].values[:10].mean() <= rate
        assert watch["foreground"].equals(watch["surprise"] > -np.log(rate))
        found.append(watch["foreground"].values[faint].mean())
    assert found[0] > found[1] > found[2] and found[0] > 0.5


def test_an_intruder_who_stands_still_is_not_learned(fit):
    truth = square(200, 8, dict.fromkeys(range(5, 190), 20), side=12)
    found = monitor(fit, painted(shore(200), truth, 30))["foreground"].values
    assert f_measure(found[180:190], truth[180:190]) > 0.95
    assert found[192:, :24].sum() == 0


def test_a_place_that_something_has_left_is_learned():
    parked = square(TRAIN, 6, dict.fromkeys(range(TRAIN), 20), side=12)
    found = monitor(fit_of(painted(VIDEO[:TRAIN], parked)), shore(60))["foreground"].values
    assert found[10][parked[0]].mean() > 0.9
    assert found[-1, :24].sum() == 0


def test_training_frames_may_hold_intruders():
    fit = fit_of(painted(VIDEO[:TRAIN], WALKER))
    assert f_measure(monitor(fit, painted(NEW, WALKER))["foreground"], WALKER) > 0.9


LIGHTS = {
    "darker": lambda t, v: v * np.where(t < 12, 1, 0.6),
    "clipped": lambda t, v: np.minimum(v * np.where(t < 12, 1, 1.4), 200 + 55 * (v > 230)),
    "haze": lambda t, v: 0.7 * v + 50,
    "sloping": lambda t, v: v * (1 + t / 100 * np.linspace(-1, 1, SHAPE[1])),
}


@pytest.mark.parametrize("light", LIGHTS)
def test_a_change_of_light_is_no_event(fit, light):
    frames = LIGHTS[light](np.arange(30)[:, None, None], painted(NEW, WALKER))
    assert f_measure(monitor(fit, frames)["foreground"], WALKER) > 0.88


def test_slow_light_on_one_part_is_followed(fit):
    glow = np.exp(-np.sum((np.indices(SHAPE).T - [10, 30]).T ** 2, axis=0) / 100)
    watch = monitor(fit, shore(250) + glow * np.linspace(0, 60, 250)[:, None, None])
    assert watch["foreground"][:, :24].sum() == 0
    assert watch["surprise"][-20:, 6:14, 26:34].mean() < 4


@pytest.mark.parametrize(("size", "stabilize"), [(2, False), (6, True)])
def test_a_shaking_camera_is_followed(size, stabilize):
    shifts = np.random.default_rng(0).uniform(-size, size, (TRAIN + 30, 2))
    shifts[:TRAIN] /= size
    truth = np.concatenate([np.zeros_like(WALKER), WALKER])

    def shaken(video, order):
        pairs = zip(video, shifts, strict=True)
        return np.array([ndimage.shift(f, s, order=order, mode="reflect") for f, s in pairs])

    video = shaken(painted(VIDEO, truth), 1)
    watch = monitor(fit_of(video[:TRAIN]), video[TRAIN:], stabilize=stabilize)
    assert f_measure(watch["foreground"], shaken(truth, 0)[TRAIN:]) > 0.8


@pytest.fixture(scope="module")
def camouflage():
    """Water, and a patch of the same mean and contrast that changes more slowly."""
    shape = (80, 96)
    video = 110 + 20 * smooth_noise((TRAIN + 30, *shape), (0.6, 1, 1), 0)
    truth = square(30, 34, {t: 25 + t for t in range(30)}, side=12, shape=shape)
    patch = 110 + 20 * smooth_noise((30, 12, 12), (3, 1, 1), 1)
    fit = fit_of(video[:TRAIN], np.zeros(shape, int), model="local", max_iter=1)
    return fit, painted(video[TRAIN:], truth, patch.ravel()), truth


def test_a_patch_that_only_moves_differently_is_found(camouflage):
    fit, frames, truth = camouflage
    assert f_measure(monitor(fit, frames)["foreground"], truth) > 0.6


def test_a_local_fit_lends_its_own_terms(camouflage):
    fit, frames, truth = camouflage
    params = dataclasses.replace(fit.params, local_terms=0 * fit.params.local_terms)
    own, without = (
        monitor(one, frames)["surprise"].values[truth].mean()
        for one in (fit, dataclasses.replace(fit, params=params))
    )
    assert own > without


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"), [(1e-20, 0, "f4"), (1, -1e9, "f8"), (200, 0, ">u2")]
)
def test_units_do_not_matter(fit, scale, offset, dtype):
    frames = painted(NEW, WALKER)
    old, new = ((scale * x + offset).astype(dtype) for x in (VIDEO[:TRAIN], frames))
    found, wanted = monitor(fit_of(old), new)["surprise"], monitor(fit, frames)["surprise"]
    assert np.abs(found - wanted).mean() < 0.01


def test_missing_and_masked_values_are_never_foreground():
    video, mask = painted(VIDEO, np.concatenate([0 * WALKER, WALKER]) > 0), np.zeros(SHAPE, bool)
    mask[:, :8] = True
    video[np.random.default_rng(0).random(video.shape) < 0.05] = np.nan
    video[[3, TRAIN, TRAIN + 9]] = video[:, 5, 30] = np.nan
    watch = monitor(fit_of(video[:TRAIN], np.where(mask, -1, LAYERS), mask=mask), video[TRAIN:])
    unknown = np.isnan(video[TRAIN:]) | mask
    assert np.array_equal(np.isnan(watch["surprise"]), unknown)
    assert not watch["foreground"].values[unknown].any()
    assert f_measure(watch["foreground"], WALKER & ~unknown) > 0.9


def test_a_covered_lens_is_foreground_and_soon_forgotten(fit):
    frames = NEW.copy()
    frames[10:14] = 0
    shares = monitor(fit, frames)["foreground"].mean(["row", "col"]).values
    assert shares[10:14].min() > 0.9
    assert shares[15:].max() < 0.02


SCENES = {
    "shore": shore,
    "wall": lambda frames: shore(frames)[:, :24].repeat(2, axis=1),
    "water": lambda frames: shore(frames)[:, 24:].repeat(2, axis=1),
}


@pytest.fixture(scope="module", params=SCENES)
def scene(request):
    """A fit, and 130 further frames."""
    video = SCENES[request.param](TRAIN + 130)
    return fit_of(video[:TRAIN]), video[TRAIN:]


@pytest.mark.parametrize(("share", "grey"), [(0.3, 110), (0.6, 30), (1, 110)])
def test_a_grey_card_over_the_lens_is_one_event(scene, share, grey):
    fit, frames = scene[0], scene[1][:44].copy()
    card = np.s_[5:38, :, : round(share * SHAPE[1])]
    frames[card] = np.random.default_rng(0).normal(grey, 1, frames[card].shape)
    watch = monitor(fit, frames)
    (event,) = find_events(watch).itertuples()
    assert (event.first_frame, event.last_frame) == pytest.approx((5, 37), abs=1)
    assert watch["foreground"][card].mean(["row", "col"]).min() > 0.9


def test_a_frozen_camera_is_one_event(scene):
    fit, frames = scene[0], scene[1][:40].copy()
    frames[11:30] = frames[10]
    (event,) = find_events(monitor(fit, frames)).itertuples()
    assert (event.first_frame, event.last_frame) == pytest.approx((11, 29), abs=1)
    assert event.size == LAYERS.size


def test_frames_that_are_shown_two_or_three_times_are_not_frozen(scene):
    fit, frames = scene
    assert monitor(fit, frames[:16].repeat([2, 3] * 8, axis=0))["foreground"].mean() < 0.002


def test_a_scene_that_never_changed_is_not_frozen():
    video = painted(VIDEO[:1].repeat(30, axis=0), square(30, 8, {t: 4 * t for t in range(8)}))
    assert find_events(monitor(fit_of(video), video[-1:].repeat(30, axis=0))).empty


def test_dusk_is_no_event_and_an_intruder_is_found_after_it(scene):
    fit, frames = scene
    truth = np.concatenate([np.zeros((100, *SHAPE), bool), WALKER])
    light = np.interp(np.arange(130), [5, 95], [1, 0.25])[:, None, None]
    noise = np.random.default_rng(0).normal(0, 0.7, frames.shape)  # the sensor's, which stays
    watch = monitor(fit, np.round(light * painted(frames, truth, 200) + noise))
    (event,) = find_events(watch).itertuples()
    assert (event.first_frame, event.last_frame) == (105, 124)
    assert f_measure(watch["foreground"], truth) > 0.85


def test_what_passed_through_the_fitted_frames_is_found():
    """It dawdles, and so hides some pixels in over half of the frames."""
    truth = square(TRAIN, 30, {t: 20 + t // 2 for t in range(TRAIN)}, side=8)
    fit = fit_of(painted(VIDEO[:TRAIN], truth, 200 + 10 * smooth_noise(truth.sum(), 1, 0)))
    assert f_measure(monitor(fit, fit.video)["foreground"], truth) > 0.85


def test_a_dark_walker_on_a_noisy_floor_is_found_in_grey_that_was_read_as_colour():
    """Its shade is common nearby, but the floor's contents don't wander."""
    picture = np.where(np.arange(SHAPE[0]) < 14, 15, 200)[:, None]
    video = picture + 7 * smooth_noise((TRAIN + 30, *SHAPE), 0, 0)
    video = np.stack([video] * 3, -1)
    watch = monitor(fit_of(video[:TRAIN]), painted(video[TRAIN:], WALKER, 15))
    assert f_measure(watch["foreground"], WALKER) > 0.9


def test_two_shades_that_take_turns_are_no_change_of_light():
    video = rings(3, shape=SHAPE, frames=TRAIN + 50, random_seed=0)["video"].values
    video = video[..., None] * [0.7, 0.9, 1]
    assert monitor(fit_of(video[:TRAIN]), video[TRAIN:])["foreground"].mean() < 0.003


def test_what_passes_faster_than_in_training_is_more_surprising():
    coat = 200 + 25 * smooth_noise((12, 12), 1.5, 0)

    def crossed(video, speed):
        truth = square(len(video), 11, {t: speed * t for t in range(len(video))}, side=12)
        return painted(video, truth, np.tile(coat.ravel(), len(video))), truth

    fit, found = fit_of(crossed(VIDEO[:TRAIN], 1)[0]), []
    for frames, truth in (crossed(NEW[:16], speed) for speed in (1, 3)):
        found.append(np.median(monitor(fit, frames)["surprise"].values[truth]))
    assert found[1] > found[0] + 10 > 17


def test_the_manuals_example_finds_its_intruder_as_one_event():
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    (event,) = find_events(names["watch"]).itertuples()
    assert (event.first_frame, event.last_frame) == (5, 14)
    assert [event.top, event.left, event.bottom, event.right] == pytest.approx(
        [10, 10, 20, 38], abs=2
    )
    black = names["new_frames"].where(names["new_frames"] < 255, 0)
    assert find_events(names["fit"].monitor(black)).values[:, :2].tolist() == [[5, 14]]


@pytest.mark.parametrize("shape", [(3, 9, 9), (8, 1, 30), (8, 3, 2), (8, 9, 11, 2), (8, 17, 15, 4)])
def test_tiny_and_odd_videos_work(shape):
    video = np.random.default_rng(0).normal(size=shape)
    watch = monitor(fit_of(video, np.zeros(shape[1:3], int)), video)
    assert watch["surprise"].shape == shape[:3]
    assert np.isfinite(watch["surprise"]).all()


@pytest.mark.parametrize("frames", [shore(4, seed=7), NEW / 255], ids=["scene", "units"])
def test_other_footage_gets_one_warning(fit, frames):
    with pytest.warns(VideoWarning, match="another camera") as caught:
        monitor(fit, frames)
    assert len(caught) == 1


def test_a_plain_patch_on_wild_motion_is_not_seen_before_it_comes_nor_beside_itself():
    scene = rings(3, shape=(96, 96), frames=70, random_seed=0)
    truth = square(20, 40, {t: 2 * t for t in range(8, 20)}, shape=(96, 96))
    video = scene["video"].values
    fit = fit_of(video[:50], np.zeros((96, 96), int))
    found = monitor(fit, painted(video[50:], truth, 128))["foreground"].values
    assert found[truth].mean() > 0.5
    assert not found[:7].any()
    assert not found[:, :32].any() and not found[:, 58:].any()
