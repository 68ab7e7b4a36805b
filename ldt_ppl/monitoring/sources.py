"""Where new frames come from, and how their pixels and numbers relate to the source's."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.errors import InputError
from ldt_ppl.files.pixels import size_text
from ldt_ppl.files.stream import stream_video
from ldt_ppl.result import Result
from ldt_ppl.video.footage import video_array


@dataclass(frozen=True)
class Feed:
    frames: Iterable[Any]
    source_shape: tuple[int, ...]  # (rows, cols)
    fps: float | None
    first_frame: int = 0
    frame_step: int = 1
    numbers: np.ndarray | None = None  # the source's frame numbers, if they are not evenly spaced
    times: np.ndarray | None = None  # the caller's own time coordinate
    length: int | None = None  # for a video file, about

    def number(self, index: Any) -> Any:
        """In the source, of the frame that comes at `index`, or of each in an array."""
        if self.numbers is not None:
            return self.numbers[index]
        return self.first_frame + index * self.frame_step


def feed_of(fit: Result, frames: Any) -> Feed:
    """From a path, a list of the paths of parts, an array or any iterable of frames."""
    parts = frames if isinstance(frames, list | tuple) and frames else [frames]
    if all(isinstance(part, str | os.PathLike) for part in parts):
        return read_feed(fit, frames)
    if isinstance(frames, xr.DataArray):
        own = {c: frames[c].values for c in ("frame", "time") if c in frames.coords}
        own = {name: values for name, values in own.items() if values.ndim == 1}
        array = video_array(frames, "new_frames")
        return _feed(fit, array, frames.attrs, len(array), own.get("frame"), own.get("time"))
    if isinstance(frames, np.ndarray | xr.Dataset) or not isinstance(frames, Iterable):
        frames = video_array(frames, "new_frames")
    return _feed(fit, frames, {}, len(frames) if isinstance(frames, np.ndarray | list) else None)


def read_feed(fit: Result, path: Any, **options: Any) -> Feed:
    """A file or a folder, read at the fit's size. `options` are those of `stream_video`."""
    rows, cols = shape = fit.labels.shape
    stream = stream_video(path, shape=(rows, cols), color=fit.video.ndim == 4, **options)
    attrs = stream.attrs
    if not _shrinks_to(attrs["source_shape"], shape):
        raise InputError(
            f"{stream.name} is {size_text(attrs['source_shape'])}, which doesn't shrink to the "
            f"fit's {size_text(shape)}. Pass video from the same camera, or fit a clip of this one."
        )
    return _feed(fit, stream, attrs, stream.length)


def _shrinks_to(source: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    scale = max(shape) / max(source)
    return scale <= 1 and bool(np.abs(np.multiply(source, scale) - shape).max() <= 1)


def _feed(
    fit: Result,
    frames: Iterable[Any],
    attrs: Mapping[str, Any],
    length: int | None,
    numbers: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> Feed:
    """What the frames don't say of themselves is taken from the fit's video. A crop still carries
    the size of its source, so a size that can't have been shrunk to the fit's is passed over."""
    known, shape = {**fit.video.attrs, **attrs}, fit.labels.shape
    source = tuple(int(side) for side in known.get("source_shape", shape))
    return Feed(
        frames,
        source if _shrinks_to(source, shape) else shape,
        known.get("fps"),
        int(attrs.get("first_frame", 0)),
        int(attrs.get("frame_step", 1)),
        numbers,
        times,
        length,
    )
