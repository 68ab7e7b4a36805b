"""`monitor` and `monitor_stream`. `Fit` documents them."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.errors import InputError
from ldt_ppl.monitoring.motion import DELAY
from ldt_ppl.monitoring.sources import Feed, feed_of
from ldt_ppl.monitoring.watch import FALSE_ALARM_RATE, Watch
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.runtime.progress import reporting
from ldt_ppl.video.coordinates import centres, place_coords


def monitor(
    fit: FitRecord,
    new_frames: Any,
    *,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    stabilize: bool = False,
    progressbar: bool = True,
) -> xr.Dataset:
    feed = feed_of(fit, new_frames)
    require_memory(
        8 * (feed.length or 0) * fit.labels.size,
        "Keeping every frame's result",
        "Use monitor_stream, or the monitor command.",
    )
    with reporting(progressbar) as report:
        report("Learning the scene", 0, None)
        watch, found = Watch(fit, false_alarm_rate, stabilize), []
        for surprise in watch.surprises(feed.frames):
            found.append(surprise)
            report("Watching frame", len(found), feed.length)
    if not found:
        raise InputError("new_frames is empty. Pass at least one frame.")
    return _dataset(np.array(found), np.arange(len(found)), fit, feed, watch.threshold)


def monitor_stream(
    fit: FitRecord,
    frames: Any,
    *,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    stabilize: bool = False,
) -> Iterator[xr.Dataset]:
    """Not a generator itself: the options are checked, and the scene learned, at the call."""
    feed, watch = feed_of(fit, frames), Watch(fit, false_alarm_rate, stabilize)
    blank = _dataset(
        np.zeros(fit.labels.shape, np.float32), np.array(0), fit, feed, watch.threshold
    )

    def result(index: int, surprise: np.ndarray) -> xr.Dataset:
        """A copy takes a tenth of the time of a new Dataset."""
        one = blank.copy(
            False, data={"surprise": surprise, "foreground": surprise > watch.threshold}
        )
        one.variables["time"].values = index if feed.times is None else feed.times[index]
        one.variables["frame"].values = feed.number(index)
        if feed.fps:
            one.variables["seconds"].values = feed.seconds(index)
        return one

    return starmap(result, enumerate(watch.surprises(feed.frames)))


def _dataset(
    surprise: np.ndarray, index: np.ndarray, fit: FitRecord, feed: Feed, threshold: float
) -> xr.Dataset:
    """Of one frame or of many, as `index` is one number or many."""
    time, image = ("time",) * index.ndim, ("row", "col")
    attrs = {"threshold": threshold, "delay": DELAY, "source_shape": feed.source_shape}
    sides = zip(fit.labels.shape, feed.box, strict=True)
    places = [(start + centres(n, end - start), (end - start) / n) for n, (start, end) in sides]
    return xr.Dataset(
        {"surprise": (time + image, surprise), "foreground": (time + image, surprise > threshold)},
        coords={
            "time": (time, index if feed.times is None else feed.times[index]),
            "frame": (time, feed.number(index)),
            **({"seconds": (time, feed.seconds(index))} if feed.fps else {}),
            "labels": (image, fit.labels.values),
            **place_coords(places),
        },
        attrs=attrs | ({"fps": feed.fps} if feed.fps else {}),
    )
