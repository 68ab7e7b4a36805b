"""The chosen frames of a recording, one at a time: evenly spaced, square and of one size."""

import json
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import xarray as xr

from ldt_ppl.checks import positive_number, whole_number
from ldt_ppl.errors import InputError, VideoFileError
from ldt_ppl.files.arrays import npy_clip, store_clip
from ldt_ppl.files.clip import (
    Choices,
    Clip,
    Frames,
    Select,
    decoding,
    existing,
    how_to_select,
    kind_of,
    one_image,
    require_frame,
    warn,
)
from ldt_ppl.files.images import animation_clip, folder_clip
from ldt_ppl.files.movies import movie_clip
from ldt_ppl.files.pixels import shrink, shrunk_shape, size_text, to_grey
from ldt_ppl.files.tiffs import tiff_clip
from ldt_ppl.video import coordinates
from ldt_ppl.video.coordinates import VIDEO_DIMS, Timeline
from ldt_ppl.video.lengths import length_text

type Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

SQUARE = 0.01  # a pixel whose sides differ by less than this share is square


@dataclass(frozen=True)
class _Part:
    path: Path
    clip: Clip
    channel: int | str | None  # the one to keep of the decoded frames


def _part(path: Path, stop: int | None, color: bool, choices: Choices) -> _Part:
    color = color or "channel" in choices.left
    with decoding(path, "a video"):
        match kind := kind_of(path):
            case "folder":
                clip = folder_clip(path, choices)
            case "tiff":
                clip = tiff_clip(path, choices)
            case "hdf5" | "zarr":
                clip = store_clip(path, choices)
            case "npy" | "npz":
                clip = npy_clip(path, choices, packed=kind == "npz")
            case "image":
                clip = animation_clip(path, color)
            case _:
                clip = movie_clip(path, stop, color)
    if not clip.count:
        raise _no_frames(path)
    return _Part(path, clip, choices.channel())


def _no_frames(path: object) -> VideoFileError:
    return VideoFileError(f"{path} is truncated or holds no frames. Copy or export it again.")


def check_switch(value: Any, name: str) -> None:
    if not isinstance(value, int | np.integer | np.bool_ | None) or value not in (0, 1, None):
        raise InputError(f"{name} is {value!r}. Pass True or False.")


def _checked(frames: slice | None) -> slice:
    if frames is None:
        return slice(None)
    if not isinstance(frames, slice) or not all(
        part is None or isinstance(part, Integral)
        for part in (frames.start, frames.stop, frames.step)
    ):
        raise InputError(f"frames is {frames!r}. Pass a slice of whole numbers: slice(0, 100).")
    if frames.step is not None:
        whole_number(frames.step, "The step of frames")
    if frames.stop is not None and 0 <= frames.stop <= (frames.start or 0):
        raise InputError(
            f"frames {frames.start or 0}:{frames.stop} selects nothing. End it after its start."
        )
    return frames


class Recording:
    """One source, or several that are the parts of one recording. Its frames count from 0."""

    def __init__(
        self, path: Paths, stop: int | None, color: bool, select: Select | None, timed: bool
    ) -> None:
        paths = [existing(p) for p in (path if isinstance(path, list | tuple) else [path])]  # type: ignore[arg-type]
        if not paths:
            raise InputError("path is an empty list. Check the pattern that was to fill it.")
        self.name = f"{paths[0]}" + (f" to {paths[-1].name}" if len(paths) > 1 else "")
        self.parts = [_part(p, stop, color, Choices(p, select, timed)) for p in paths]
        self.starts = np.cumsum([0, *(part.clip.count for part in self.parts)])
        self.count = int(self.starts[-1])
        if self.count < 2:
            raise one_image(Path(self.name))

    def decode(self, numbers: np.ndarray) -> Frames:
        """The frames with these increasing numbers, and their names."""
        for part, start in zip(self.parts, self.starts, strict=False):
            chosen = numbers[(start <= numbers) & (numbers < start + part.clip.count)] - start
            if not len(chosen):
                continue
            with (
                decoding(part.path, "a video"),
                closing(part.clip.decode(chosen.tolist())) as found,
            ):
                for name, pixels in found:
                    if part.channel is not None:
                        choice = Choices(part.path, {"channel": part.channel})
                        pixels = pixels[..., choice.take("channel", pixels.shape[2]), None]
                    yield f"{name} of {part.path.name}" if len(self.parts) > 1 else name, pixels

    def shown_shape(self, stored: tuple[int, ...]) -> tuple[tuple[int, int], tuple[int, int]]:
        """Return the size at which frames are shown, and that at which they are read.

        The first has square pixels. The second is the largest of that shape that enlarges no axis.
        """
        pixel = np.array(self.parts[0].clip.pixel, float)
        if not (np.isfinite(pixel).all() and pixel.max() > (1 + SQUARE) * pixel.min() > 0):
            return (stored[0], stored[1]), (stored[0], stored[1])
        sizes = np.rint([stored[:2] * pixel / side for side in (pixel.min(), pixel.max())]).clip(1)
        (rows, cols), (fewer_rows, fewer_cols) = sizes.astype(int).tolist()
        return (rows, cols), (fewer_rows, fewer_cols)

    def _times(self, stop: int) -> tuple[np.ndarray, bool]:
        """Return the first frames' times since the start, and whether they are in seconds.

        A part whose clock starts again follows the one before it without a pause.
        """
        found = []
        for part, start in zip(self.parts, self.starts, strict=False):
            if (count := min(part.clip.count, stop - start)) > 0:
                with decoding(part.path, "a video"):
                    own = part.clip.times(min(part.clip.count, max(count, 2)))
                if own is not None and np.any(np.diff(own[np.isfinite(own)]) > 0):
                    found.append((coordinates.filled(own)[:count], part.clip.in_seconds))
                else:
                    found.append((np.arange(count) / (part.clip.fps or 1), bool(part.clip.fps)))
        in_seconds = any(timed for _, timed in found)
        gaps = np.diff(np.concatenate([x if ok == in_seconds else x * np.nan for x, ok in found]))
        gaps[np.isin(np.arange(len(gaps)) + 1, self.starts) & (gaps <= 0)] = np.nan
        if np.any(gaps > 0):
            gaps[gaps < -2 * np.median(gaps[gaps > 0])] = np.nan
        for at in np.flatnonzero(np.isnan(gaps)):  # these take the pace of the frames before them
            near = gaps[max(0, at - 9) : at]
            near = near if np.any(near > 0) else gaps
            gaps[at] = np.median(near[near > 0]) if np.any(near > 0) else 1.0
        return np.maximum.accumulate(np.r_[0, np.cumsum(gaps)]), in_seconds

    def timeline(self, span: range, fps: float | None) -> Timeline:
        """Of the frames in `span`. A stated rate keeps only the gaps that lost frames have left."""
        first = min(span.start, self.count - 2)
        times, in_seconds = self._times(max(span.stop, first + 2))
        start, times = times[span.start], times[first:]
        if not np.ptp(times):
            times, in_seconds = np.arange(len(times), dtype=float), False
        if fps is None:
            remedy = (
                "Read one stretch with frames (--frames), or take the frames as evenly spaced by "
                "stating fps (--fps)."
            )
            line = coordinates.lay_out(times, in_seconds, self.name, remedy)
            slots, step = line.slots, line.step
            stated = self.parts[0].clip.fps or 0  # exact, where the times are rounded
            if abs(stated * step - 1) < min(0.03, 0.25 / slots[-1]):
                step = 1 / stated
        else:
            slots, step = coordinates.even_grid(times, wavering=False) or (np.empty(0), 0)
            if not len(slots) or slots[-1] >= 1.5 * len(slots):
                slots, step = np.arange(len(times)), np.diff(times).mean()
                start = span.start * step
            start, step, in_seconds = np.rint(start / step) / fps, 1 / fps, True
        slots = slots[: len(span)]
        return Timeline(slots, start + step * np.arange(slots[-1] + 1), step, in_seconds)


class VideoStream:
    """Frames in constant memory. Each iteration starts at the first frame chosen.

    `size` is the (rows, cols) of the frames, or their longest side, or None for the source's.
    The other options are `read_video`'s.
    """

    def __init__(
        self,
        path: Paths,
        frames: slice | None,
        size: tuple[int, int] | int | None,
        color: bool,
        fps: float | None,
        select: Select | None,
    ) -> None:
        check_switch(color, "color")
        frames, fps = _checked(frames), None if fps is None else positive_number(fps, "fps")
        stop = None if min(frames.start or 0, frames.stop or 0) < 0 else frames.stop
        recording = Recording(path, stop, color, select, timed=fps is not None)
        self._recording, self._color, self.name = recording, color, recording.name
        if not (chosen := range(recording.count)[frames]):
            ends = ":".join("" if end is None else str(end) for end in (frames.start, frames.stop))
            raise InputError(
                f"frames {ends} selects nothing from {self.name}, which has {recording.count} "
                f"frames. Choose a range within 0:{recording.count}."
            )
        line = recording.timeline(range(chosen.start, chosen.stop), fps)
        grid = np.arange(0, len(line.times), chosen.step)
        before = np.searchsorted(line.slots, grid, "right") - 1
        self.numbers = chosen.start + before  # a lost frame has the number of the one before it
        self._present, self.length = line.slots[before] == grid, len(grid)
        self._lost = not self._present.all()
        self.line = Timeline(grid, line.times[grid], line.step * chosen.step, line.in_seconds)
        started = recording.decode(self.numbers[self._present])
        self._first_name, first = next(started, ("", np.empty(0)))
        if not first.size:
            raise _no_frames(self.name)
        self._first = first
        self._started = [started]  # the first iteration goes on from here: a late start is slow
        source_shape, largest = recording.shown_shape(first.shape)
        self._shape = size if isinstance(size, tuple) else shrunk_shape(largest, size)
        self.sample = self._converted(first)  # the first frame
        self.attrs: dict[str, Any] = {
            "source_shape": source_shape,
            "source_dtype": first.dtype.name,
            "first_frame": chosen.start,
            "frame_step": chosen.step,
        }
        if all(part.clip.whole for part in recording.parts):
            self.attrs["source_frames"] = recording.count
        if self.line.rate:
            self.attrs["fps"] = self.line.rate
        clip = recording.parts[0].clip
        if side := length_text(min(clip.pixel), clip.unit):
            self.attrs["pixel_size"] = side
        if select:
            self.attrs["select"] = json.dumps(dict(select), default=int)
        channels, rgb = first.shape[2], all(part.clip.rgb for part in recording.parts)
        if not color and channels > 1 and not (channels == 3 and rgb):
            warn(
                f"{self.name} has {channels} channels, which are mixed into one. Choose one with "
                f"{how_to_select('channel')}, or keep them with color=True (--color)."
            )

    def labelled(self, values: np.ndarray) -> xr.DataArray:
        """The stream's frames, with their coordinates and attributes."""
        line, count = self.line, len(values)
        sides = zip(self._shape, self.attrs["source_shape"], strict=True)
        coords = Timeline(
            line.slots[:count], line.times[:count], line.step, line.in_seconds
        ).coords()
        coords["frame"] = "time", self.numbers[:count]
        coords |= coordinates.place_coords([(coordinates.centres(n, x), x / n) for n, x in sides])
        attrs = self.attrs | {"read_shape": values.shape[:3]}
        return xr.DataArray(values, coords, VIDEO_DIMS[: values.ndim], "video", attrs)

    def __iter__(self) -> Iterator[np.ndarray]:
        resumed = bool(self._started)
        numbers = self.numbers[self._present]
        with closing(self._started.pop() if resumed else self._recording.decode(numbers)) as frames:
            if resumed:
                yield self.sample
            for present in self._present[int(resumed) :]:
                if not present:
                    yield np.full_like(self.sample, np.nan)
                elif (found := next(frames, None)) is not None:
                    yield self._like_the_first(*found)
                else:
                    return

    def _like_the_first(self, name: str, pixels: np.ndarray) -> np.ndarray:
        first = self._first
        if pixels.shape[:2] != first.shape[:2]:
            raise self._differing("sizes", size_text(first.shape), name, size_text(pixels.shape))
        if pixels.dtype.name != first.dtype.name:
            raise self._differing("depths", first.dtype.name, name, pixels.dtype.name)
        frame = self._converted(pixels)
        if frame.shape != self.sample.shape:
            raise self._differing("channels", str(first.shape), name, str(pixels.shape))
        return frame

    def _differing(self, what: str, first: str, name: str, other: str) -> VideoFileError:
        return VideoFileError(
            f"{self.name} has frames of different {what}: {self._first_name} is {first} and "
            f"{name} is {other}. Save all frames at one size and in one format."
        )

    def _converted(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        with np.errstate(invalid="ignore", over="ignore"):  # `fit` reports infinities
            if self._shape != pixels.shape[:2]:
                pixels = shrink(pixels, self._shape)
            if not self._color:
                pixels = to_grey(pixels)
            elif pixels.shape[2] == 1:
                pixels = pixels.repeat(3, axis=2)
        return pixels.astype(np.result_type(pixels, np.float32)) if self._lost else pixels


def stream_video(
    path: Paths,
    *,
    frames: slice | None = None,
    shape: tuple[int, int] | None = None,
    color: bool = False,
    fps: float | None = None,
    select: Select | None = None,
) -> VideoStream:
    """The frames of `read_video` one at a time, averaged over areas to `shape`, (rows, cols)."""
    if shape is not None:
        rows, cols = (whole_number(side, "A side of shape") for side in shape)
        shape = rows, cols
    return VideoStream(path, frames, shape, color, fps, select)


def shown_frames(path: Paths, numbers: np.ndarray, select: Select | None) -> Generator[np.ndarray]:
    """The (row, col, channel) frames with these sorted numbers, at the source's size as shown."""
    recording = Recording(path, int(numbers[-1]) + 1, True, select, timed=True)
    if numbers[-1] >= recording.count:
        raise InputError(
            f"{recording.name} has {recording.count} frames, and so no frame {numbers[-1]}. "
            "Pass the file that was read."
        )
    distinct, counts = np.unique(numbers, return_counts=True)
    for (_, pixels), count in zip(recording.decode(distinct), counts, strict=False):
        if (shape := recording.shown_shape(pixels.shape)[0]) != pixels.shape[:2]:
            require_frame(recording.parts[0].path, *shape, pixels.shape[2])
            pixels = np.atleast_3d(cv2.resize(pixels.astype(np.float32), shape[::-1]))
        yield from [pixels] * count
