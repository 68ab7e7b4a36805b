"""Where new frames come from, and how their pixels and numbers relate to the source's."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.errors import InputError
from ldt_ppl.files.pixels import shrink, size_text, window
from ldt_ppl.files.stream import stream_video
from ldt_ppl.record import FitRecord
from ldt_ppl.video.coordinates import Timeline, frame_numbers, frame_rate, source_box, timeline
from ldt_ppl.video.footage import described, video_array


@dataclass(frozen=True)
class Feed:
    frames: Iterable[Any]
    source_shape: tuple[int, ...]  # (rows, cols)
    box: np.ndarray  # the frames' place in the source, as from `source_box`
    fps: float | None
    length: int | None = None  # for a video file, about
    numbers: np.ndarray | None = None  # the source's frame numbers
    times: np.ndarray | None = None  # the caller's own time coordinate
    line: Timeline | None = None  # with the time of each frame

    def number(self, index: Any) -> Any:
        """In the source, of the frame that comes at `index`, or of each in an array."""
        return index if self.numbers is None else self.numbers[index]

    def seconds(self, index: Any) -> Any:
        """Likewise its time in the source, or NaN if the rate is unknown."""
        if self.line and self.line.rate:
            return self.line.times[index]
        ticks = self.line.times[index] / self.line.step if self.line else index
        return ticks / (self.fps or np.nan)


def feed_of(fit: FitRecord, frames: Any) -> Feed:
    """Make a feed from a path, a list of the paths of parts, an array or an iterable of frames.

    What the frames don't say of themselves is taken from the fit's video.
    """
    parts = frames if isinstance(frames, list | tuple) and frames else [frames]
    if all(isinstance(part, str | os.PathLike) for part in parts):
        return at_the_fits_rate(fit, read_feed(fit, frames))
    if isinstance(frames, xr.DataArray):
        video = described(frames, video_array(frames, "new_frames"))
        place = _place(video if "source_row" in video.coords else fit.video)
        own = frames["time"].values if "time" in frames.coords else np.empty(0)
        times = own if own.shape == (len(video),) else None
        fps = frame_rate(video) or frame_rate(fit.video)
        line = timeline(video)
        line = replace(line, times=line.times[line.slots])
        feed = Feed(video.values, *place, fps, len(video), frame_numbers(video), times, line)
        return at_the_fits_rate(fit, feed)
    if isinstance(frames, np.ndarray | xr.Dataset) or not isinstance(frames, Iterable):
        frames = video_array(frames, "new_frames")
    length = len(frames) if isinstance(frames, np.ndarray | list) else None
    return Feed(frames, *_place(fit.video), frame_rate(fit.video), length)


def at_the_fits_rate(fit: FitRecord, feed: Feed) -> Feed:
    """Refuse a rate that is neither the fit's nor its source's, which may have had repeats."""
    rate, step = frame_rate(fit.video), np.abs(np.diff(frame_numbers(fit.video)))
    source = max(step[step < 10 * np.median(step)].sum() / len(step), 1)  # but for a clip's end
    if rate and feed.fps and np.abs(np.log(feed.fps / rate / np.r_[1, source])).min() > 0.25:
        raise InputError(
            f"The new frames come at {feed.fps:.4g} a second, but the fit's at {rate:.4g}, so "
            "things would seem to move otherwise. Fit a clip at the new rate or, if that rate "
            "is wrong, give the true one (fps=, --fps)."
        )
    return feed


def _place(video: xr.DataArray) -> tuple[tuple[int, ...], np.ndarray]:
    box = source_box(video)
    return tuple(int(x) for x in video.attrs.get("source_shape", np.ceil(box.max(axis=1)))), box


def read_feed(fit: FitRecord, path: Any, **options: Any) -> Feed:
    """A file or a folder, cropped and shrunk like the fit. `options` go to `stream_video`."""
    (rows, cols), (fitted, box) = fit.labels.shape, _place(fit.video)
    cropped = not np.allclose(box, np.c_[[0, 0], fitted])
    shape = None if cropped else (rows, cols)
    stream = stream_video(path, shape=shape, color=fit.video.ndim == 4, **options)
    source = stream.attrs["source_shape"]
    if (source != fitted) if cropped else not _shrinks_to(source, (rows, cols)):
        raise InputError(
            f"{stream.name} is {size_text(source)}, which doesn't shrink to the fit's "
            f"{size_text(fitted if cropped else (rows, cols))}. "
            "Pass video from the same camera, or fit a clip of this one."
        )
    frames: Iterable[np.ndarray] = stream
    if cropped:
        part = window(box * np.divide(stream.sample.shape[:2], source)[:, None])
        frames = (shrink(frame[part], (rows, cols)) for frame in stream)
    rate, step = frame_rate(fit.video), abs(fit.video.attrs.get("frame_step", 1))
    fps = stream.attrs.get("fps") or (rate and rate * step / stream.attrs["frame_step"])
    box = box if cropped else np.c_[[0, 0], source]
    return Feed(frames, source, box, fps, stream.length, stream.numbers, line=stream.line)


def _shrinks_to(source: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    scale = max(shape) / max(source)
    return scale <= 1 and bool(np.abs(np.multiply(source, scale) - shape).max() <= 1)
