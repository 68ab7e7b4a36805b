"""The checked video. Everything that takes a video from a caller passes it through here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.checks import real_array
from ldt_ppl.errors import InputError, VideoWarning
from ldt_ppl.runtime.hooks import warn
from ldt_ppl.video import coordinates
from ldt_ppl.video.coordinates import VIDEO_DIMS, Timeline, in_order, timeline
from ldt_ppl.video.lengths import checked_length, pixel_size
from ldt_ppl.video.repeats import repeated_frames

SCALE_LIMIT = 1e40  # fourth powers of the values must stay well within float64
SOURCE_ATTRS = (
    "source_dtype",
    "source_shape",
    "source_frames",
    "first_frame",
    "frame_step",
    "select",
)
REPEAT_SHARE = 0.1
STILL = 1e-14  # of the largest value: a lower sd is rounding


@dataclass(frozen=True)
class Footage:
    """A video that can be fitted. Its arrays are its own, so later edits by the caller are safe."""

    video: np.ndarray  # (time, row, col[, channel]) in the caller's dtype; NaN where missing
    inside: np.ndarray  # (row, col) bool: not left out by the mask
    pixel_mean: np.ndarray  # (row, col[, channel]); the video's mean where a pixel is never seen
    variance: float  # mean over all seen values of the squared distance to `pixel_mean`
    rounding: float = 0.0  # the variance of the values' rounding error
    restarts: tuple[int, ...] = ()  # the frames at which later clips begin

    @property
    def n_frames(self) -> int:
        return len(self.video)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.video.shape[1:]

    @property
    def edges(self) -> np.ndarray:
        return np.array([0, *self.restarts, self.n_frames])

    def with_video(self, video: np.ndarray) -> "Footage":
        """With corrected values in place of its own, unless those have no motion left."""
        if not (seen := seen_values(video, self.inside)).any():
            return self
        mean, variance = _moments(video, seen)
        if variance <= max(STILL * np.abs(mean).max(), 1 / SCALE_LIMIT) ** 2:
            return self
        return replace(self, video=video, pixel_mean=mean, variance=variance)

    def seen(self) -> np.ndarray:
        return seen_values(self.video, self.inside)

    @cached_property
    def present(self) -> np.ndarray:
        """(time,): the frame holds some value."""
        return self.seen().any(axis=tuple(range(1, self.video.ndim)))


def seen_values(video: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """True for each value that is neither missing nor masked. It may be a broadcast view."""
    within = inside.reshape(inside.shape + (1,) * (video.ndim - 3))
    if video.dtype.kind == "f" and (missing := np.isnan(video)).any():
        return within & ~missing
    return np.broadcast_to(within, video.shape)


def video_array(video: Any, name: str = "video", *, gaps: bool = True) -> np.ndarray:
    """Return a video as a real (time, row, col[, channel]) array of its own dtype, not copied.

    But with `gaps`, the frames that a DataArray's times show to be lost are put in, as NaN.
    """
    if isinstance(video, str | Path):
        raise InputError(f"{name} is a path. Read it first, with ldt_ppl.read_video(path).")
    if isinstance(video, xr.Dataset):
        raise InputError(f"{name} is a Dataset. Pass one of its arrays, such as data['video'].")
    if isinstance(video, xr.DataArray) and video.ndim > 2:
        video = in_order(video, name)
    array = real_array(video, name)
    if array.ndim == 2:
        raise InputError(f"{name} is one image. Pass frames, with axes (time, row, col).")
    if array.ndim not in (3, 4) or not array.size:
        raise InputError(
            f"{name} has shape {array.shape}. Pass frames with axes (time, row, col[, channel])."
        )
    if array.ndim == 4 and array.shape[3] > 4:
        raise InputError(
            f"{name} has shape {array.shape}, so {array.shape[3]} channels. "
            "Put at most 4 channels on the last axis: (time, row, col, channel)."
        )
    if gaps and isinstance(video, xr.DataArray):
        return _on_grid(array, timeline(video).slots)
    return array


def _on_grid(array: np.ndarray, slots: np.ndarray) -> np.ndarray:
    if slots[-1] < len(array):
        return array
    even = np.full((slots[-1] + 1, *array.shape[1:]), np.nan, np.result_type(array, np.float32))
    even[slots] = array
    return even


def edges_of(clip: np.ndarray, frames: int) -> np.ndarray:
    """The frames at which clips begin, and then `frames`, from each frame's clip or from none."""
    return np.r_[0, np.flatnonzero(clip[1:] != clip[:-1]) + 1, frames]


def clip_edges(video: Any) -> np.ndarray:
    """The same for the `video_array` of a caller's video, which may have a `clip` coordinate."""
    if not isinstance(video, xr.DataArray):
        return np.array([0, len(video_array(video))])
    slots, clip = timeline(video).slots, _clip(video)
    return np.r_[slots, slots[-1] + 1][edges_of(np.empty(0) if clip is None else clip, len(slots))]


def _clip(video: xr.DataArray) -> np.ndarray | None:
    given = "clip" in video.coords and video["clip"].dims == in_order(video).dims[:1]
    return video["clip"].values if given else None


def described(video: Any, array: np.ndarray, line: Timeline | None = None) -> xr.DataArray:
    """Give `array` the coordinates of a caller's `video` in their standard form.

    `array` is its `video_array`, and also gets attributes that agree with them. `line` replaces the
    video's own timeline.
    """
    dims = VIDEO_DIMS[: array.ndim]
    if not isinstance(video, xr.DataArray):
        return xr.DataArray(array, dims=dims, name="video")
    attrs = {name: x for name, x in video.attrs.items() if name in SOURCE_ATTRS}
    attrs |= {"source_dtype": str(attrs["source_dtype"])} if "source_dtype" in attrs else {}
    if video.attrs.get("pixel_size") is not None:
        attrs["pixel_size"] = checked_length(video.attrs["pixel_size"])
    line, coords = line or timeline(video), {}
    before = np.searchsorted(line.slots, np.arange(len(array)), "right") - 1
    if (clip := _clip(video)) is not None:
        coords["clip"] = "time", clip[before]
    if line.rate or "ticks" in video.coords:
        coords |= line.coords()
    if line.rate:
        attrs["fps"] = line.rate
    if "frame" in video.coords or "first_frame" in attrs:
        numbers = np.interp(np.arange(len(array)), line.slots, coordinates.frame_numbers(video))
        coords["frame"] = "time", numbers.astype(int)
        if "first_frame" in attrs and len(array) > 1:
            step = int(np.rint(np.median(np.diff(numbers)))) or 1
            attrs |= {"first_frame": int(numbers[0]), "frame_step": step}
    places = coordinates.pixel_places(video)
    if "source_shape" in attrs or any(x[0] or step != 1 for x, step in places):
        coords |= coordinates.place_coords(places)
    return xr.DataArray(array, coords, dims, "video", attrs)


def like(video: xr.DataArray, frames: Any) -> xr.DataArray:
    """New `frames` with the rate and the pixels of a `described` video. Their time starts at 0."""
    line, index = timeline(video), np.arange(len(frames))
    coords = Timeline(index, index * line.step, line.step, line.in_seconds).coords()
    coords = coords if line.rate else {}
    coords |= {name: video[name].variable for name in coordinates.PLACES if name in video.coords}
    kept = "fps", "source_dtype", "source_shape", "pixel_size"
    attrs = {name: x for name, x in video.attrs.items() if name in kept}
    return xr.DataArray(np.asarray(frames), coords, video.dims, "video", attrs)


def without_repeats(video: xr.DataArray) -> xr.DataArray:
    """A read video without the frames that repeat the one before, and with true times.

    Repeats that come regularly are from a change of frame rate, so the other frames are evenly
    spaced at a lower rate. Other repeats stand for lost frames, and become missing.
    """
    seen = seen_values(video.values, np.ones(video.shape[1:3], bool))
    (kept,) = np.nonzero(~repeated_frames(video.values, seen))
    if len(kept) in (1, len(video)):
        return video[kept]
    line, index = timeline(video), np.arange(len(kept))
    whole = slice(len(kept) > 2, None)  # the first frame's run may have begun before the video
    spacing, start = np.polyfit(index[whole], kept[whole], 1)
    video = video[kept]
    if np.ptp((kept - spacing * index)[whole]) < 1.25 and kept[-1] - index[-1] > 1:
        step = float(f"{spacing * line.step:.12g}")
        times = line.times[0] + max(start, 0) * line.step + step * index
        line = Timeline(index, times, step, line.in_seconds)
    else:
        remedy = "Read a part in which the picture moves, or keep the repeats."
        line = coordinates.lay_out(line.times[kept], line.in_seconds, "video", remedy)
    array = _on_grid(video.values, line.slots)
    result = described(video, array, line)
    return result.assign_attrs(frame_step=video.attrs["frame_step"], read_shape=array.shape[:3])


def inside_of(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that `mask` keeps. As in `numpy.ma`, True leaves a pixel out."""
    if mask is None:
        return np.ones(shape, dtype=bool)
    array = real_array(mask, "mask", ("row", "col"))
    if array.shape != shape:
        raise InputError(f"mask has shape {array.shape}. Pass one the size of a frame, {shape}.")
    if np.isnan(array).any() or len(np.unique(array[array != 0])) > 1:
        raise InputError("mask is not binary. Pass True where a pixel is left out, else False.")
    if array.all():
        raise InputError("mask leaves every pixel out. Set it to False where the video is wanted.")
    return np.ascontiguousarray(array == 0)


def check_values(video: np.ndarray, seen: np.ndarray, name: str = "video") -> None:
    if video.dtype.kind != "f":
        return
    values = video if seen.all() else video[seen]
    largest = max(values.max(initial=0), -values.min(initial=0))
    if np.isinf(largest):
        raise InputError(f"{name} holds infinities. Replace them with NaN to mark them missing.")
    if float(largest) > SCALE_LIMIT:
        raise InputError(f"{name} holds values as large as {largest:.3g}. Scale it down.")


def check_footage(video: Any, mask: Any = None) -> Footage:
    array = video_array(video)
    if len(array) < 2:
        raise InputError("video is one image. Pass a clip of several frames.")
    if isinstance(video, xr.DataArray):
        coordinates.pixel_places(video)  # refuses uneven pixels now, and not after the fit
        pixel_size(video.attrs)
    array = np.array(array, dtype=_storable(array.dtype), order="C")
    inside = inside_of(mask, array.shape[1:3])
    seen = seen_values(array, inside)
    check_values(array, seen)
    if not seen.any():
        raise InputError("Every value of video is missing or masked. Pass one with data in it.")
    repeats, (mean, variance) = int(repeated_frames(array, seen).sum()), _moments(array, seen)
    if variance <= (STILL * np.abs(mean).max()) ** 2:
        raise InputError("video has no motion: no pixel ever changes. Pass a clip that moves.")
    if variance < SCALE_LIMIT**-2:
        raise InputError(f"video varies by only {variance**0.5:.3g}. Scale it up.")
    if repeats > max(1, REPEAT_SHARE * len(array)):
        warn(
            f"{repeats} of {len(array)} frames repeat the one before, as after a change of frame "
            "rate, and the model reads that as motion that stops and starts. "
            "Drop them with read_video(drop_repeats=True) (--drop-repeats).",
            VideoWarning,
        )
    return Footage(
        array,
        inside,
        mean,
        variance,
        rounding_variance(array, seen, getattr(video, "attrs", {})),
        tuple(clip_edges(video)[1:-1]),
    )


def _moments(video: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, float]:
    """A `Footage`'s `pixel_mean` and `variance`."""
    count, whole = np.count_nonzero(seen, axis=0), seen.all(axis=tuple(range(1, seen.ndim)))
    mean, squares = np.zeros(count.shape), 0.0
    for y, ok, all_ok in zip(video, seen, whole, strict=True):
        mean += y if all_ok else np.where(ok, y, 0)
    mean /= np.maximum(count, 1)
    mean[count == 0] = mean[count > 0].mean()
    for y, ok, all_ok in zip(video, seen, whole, strict=True):
        away = y - mean if all_ok else np.where(ok, y - mean, 0)
        squares += np.einsum("i,i", away.ravel(), away.ravel())
    return mean, float(squares / count.sum())


def rounding_variance(video: np.ndarray, seen: np.ndarray, attrs: Mapping[str, Any]) -> float:
    """The variance of the values' rounding, without which as a floor a density is unbounded.

    It is step²/12 if the values lie on evenly spaced levels, in whatever units. If they are
    averages of whole numbers, as `attrs` may say, it is the variance of that average. Otherwise it
    is 0.
    """
    every = max(1, int(np.sqrt(video[0].size / 2000)))
    some = np.s_[:: len(video) // 50 + 1, ::every, ::every]
    gaps = np.diff(np.unique(video[some][seen[some]]).astype(float))
    if not len(gaps) or np.abs((steps := gaps / gaps.min()) - np.rint(steps)).max() > 0.02:
        whole = str(attrs.get("source_dtype")).startswith(("int", "uint"))
        averaged = np.prod(attrs.get("source_shape", video.shape[1:3])) / np.prod(video.shape[1:3])
        return whole / (12 * float(averaged))
    return float(min(gaps.min(), gaps.sum() / 4) ** 2 / 12)


def _storable(dtype: np.dtype) -> np.dtype:
    """The nearest native dtype that netCDF and Numba both know."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")
