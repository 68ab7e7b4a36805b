"""Frames one at a time, from wherever they come, and what is refused."""

import gc
import tracemalloc
from itertools import count, islice

import numpy as np
import pytest
import xarray as xr
from watched import TRAIN, f_measure, fit_of, painted, shore, square

import ldt_ppl as ldt
from ldt_ppl.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::ldt_ppl.errors.VideoWarning")
VIDEO = shore(TRAIN + 16).round().astype(np.uint8)
WALKER = square(16, 8, {t: 3 * t for t in range(2, 14)})
NEW = painted(VIDEO[TRAIN:], WALKER)


@pytest.fixture(scope="module")
def fit():
    return fit_of(VIDEO[:TRAIN])


@pytest.mark.parametrize("length", [1, 5, 16])
def test_a_camera_with_one_buffer_gives_the_result_of_the_array(fit, length):
    def camera(buffer):
        for buffer[:] in NEW[:length]:
            yield buffer

    streamed = xr.concat(list(fit.monitor_stream(camera(NEW[0].copy()))), "time", coords=["frame"])
    xr.testing.assert_identical(streamed, fit.monitor(NEW[:length]))


def test_a_result_waits_for_only_the_stated_frames(fit):
    taken = count()
    stream = fit.monitor_stream((frame for frame, _ in zip(NEW, taken, strict=False)))
    third = list(islice(stream, 3))[-1]
    assert next(taken) == 3 + third.attrs["delay"] == 9


def test_memory_does_not_grow(fit):
    stream, held = fit.monitor_stream(NEW[t % 16] for t in count()), []
    tracemalloc.start()
    for _ in range(3):  # the first fills the buffers
        assert sum(1 for _ in islice(stream, 16)) == 16
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[1] < 16 * NEW[0].size / 4


def test_a_file_is_read_at_the_fits_size_and_reported_in_its_own(tmp_path):
    path = tmp_path / "large.npy"
    np.save(path, np.concatenate([VIDEO[:TRAIN], NEW]).repeat(2, axis=1).repeat(2, axis=2))
    fit = fit_of(ldt.read_video(path, frames=slice(TRAIN), max_side=64))
    whole = fit.monitor(path)
    assert f_measure(whole["foreground"][TRAIN:], WALKER) > 0.9
    later = fit.monitor(ldt.read_video(path, frames=slice(TRAIN, None), max_side=64))
    for watch in (whole, later, fit.monitor_stream(str(path))):
        (event,) = ldt.find_events(watch).to_dict("records")
        assert list(event.values())[:8] == [TRAIN + 2, TRAIN + 13, 16, 12, 36, 98, 400, 0]


def test_a_file_of_another_shape_is_refused(fit, tmp_path):
    np.save(tmp_path / "wide.npy", NEW.repeat(2, axis=2))
    with pytest.raises(InputError, match="48×128, which doesn't shrink to the fit's 48×64"):
        fit.monitor_stream(tmp_path / "wide.npy")


def test_another_rate_is_refused_but_the_sources_own_is_not(tmp_path):
    np.save(path := tmp_path / "clip.npy", VIDEO)
    video = ldt.read_video(path, fps=30)
    fit = fit_of(video[::2])
    assert fit.monitor(video[:2]).attrs["fps"] == 30
    with pytest.raises(InputError, match="7.5 a second, but the fit's at 15"):
        fit.monitor(video[::4])


def test_dims_go_by_name_and_times_are_kept(fit):
    named = xr.DataArray(NEW, dims=["time", "row", "col"], coords={"time": np.arange(16) / 4})
    watch = fit.monitor(named.transpose("col", "time", "row"))
    assert np.array_equal(watch["surprise"], fit.monitor(NEW)["surprise"])
    assert np.array_equal(watch["time"], named["time"])


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (NEW[:, :40], {}, r"shape \(40, 64\).*the fit's size"),
        (np.stack([NEW] * 3, -1), {}, "grey frames to a grey fit"),
        (NEW[0], {}, "one image"),
        ([], {}, "empty"),
        (None, {}, "real numbers"),
        (NEW * np.inf, {}, "infinities"),
        (NEW, {"false_alarm_rate": 1}, "false_alarm_rate"),
        (NEW, {"stabilize": "no"}, "True or False"),
    ],
)
def test_bad_input_is_refused(fit, frames, options, message):
    with pytest.raises(InputError, match=message):
        fit.monitor(frames, **options)


def test_the_frames_before_a_bad_one_are_still_judged(fit):
    found = []
    with pytest.raises(InputError, match="Frame 9 has shape"):
        for frame in fit.monitor_stream([*NEW[:9], NEW[9, 1:]]):
            found.append(frame)
    assert len(found) == 9
