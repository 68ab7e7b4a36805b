"""A fit's layers on the frames of its source, which are read one at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.camera.corrections import BAR
from ldt_ppl.errors import InputError
from ldt_ppl.export.enlarging import blocks, enlarge
from ldt_ppl.export.tables import frame_numbers
from ldt_ppl.files.pixels import shrunk_shape, size_text, to_grey
from ldt_ppl.files.shades import some_frames
from ldt_ppl.files.stream import stream_video
from ldt_ppl.files.write import check_video_path, write_frames
from ldt_ppl.labels import pictures
from ldt_ppl.result import Result, fitted_video, ignored
from ldt_ppl.video.footage import clip_edges, video_array

WATCHABLE = 320  # pixels on the longer side


def source_frames(
    source: Any, video: xr.DataArray, select: Mapping[str, int] | None = None
) -> Iterator[np.ndarray]:
    """The frames of a file from which `video`, or its first clip, was read. Or an array's own."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    if not isinstance(first, str | os.PathLike):
        return iter(video_array(source, "source"))
    numbers = frame_numbers(video)[: clip_edges(video)[1]]
    span = range(numbers[0], numbers[-1] + 1)
    frames = stream_video(source, frames=slice(span.start, span.stop), color=True, select=select)
    return compress(frames, np.isin(span, numbers))


def full_labels(result: Result, frames: Iterator[np.ndarray]) -> xr.DataArray:
    first, video = next(frames), result.video
    shape = first.shape[:2]
    if shape != tuple(expected := video.attrs.get("source_shape", shape)):
        raise InputError(
            f"source has frames of {size_text(shape)}, but this fit was made from "
            f"{size_text(expected)}. Pass the file that was read, or its frames at full size."
        )
    fitted = result.labels.shape
    if np.abs(np.subtract(shrunk_shape(shape, max(fitted)), fitted)).max() > 1:
        raise InputError(
            f"The fit's {size_text(fitted)} pixels are no shrunk copy of the source's "
            f"{size_text(shape)}. Fit whole frames, and leave parts out with a mask."
        )
    dropped = () if result.corrections is None else result.corrections["dropped"].values
    usable = compress(chain([first], frames), chain(np.logical_not(dropped), repeat(True)))
    labels = enlarge(result.labels.values, usable, shape)
    return xr.DataArray(labels, dims=("row", "col"), name="labels")


def tinted(
    result: Result, labels: np.ndarray, frames: Iterable[np.ndarray], at_least: int = 1
) -> Iterator[np.ndarray]:
    """Pictures of `labels` over `frames`, like `overlay.png`, and all with one scale of grey."""
    limits = pictures.grey_range(some_frames(fitted_video(result).values))
    plain = blocks(ignored(result) == BAR, labels.shape)
    black, white = (  # the tints are worked out once, as a picture is linear in its frame
        pictures.overlay(np.full(labels.shape, x), labels, at_least, plain, (0, 1)) for x in (0, 1)
    )
    gain, zoom = (white - black).astype(np.float32), len(black) // len(labels)
    for frame in frames:
        grey = pictures.frame_rgb(to_grey(np.atleast_3d(frame)), limits).astype(np.float32)
        yield black + (gain * grey.repeat(zoom, axis=0).repeat(zoom, axis=1)).astype(np.uint8)


def own_overlay(result: Result) -> Iterator[np.ndarray]:
    """The layers over the fitted frames, enlarged if those are small."""
    return tinted(result, result.labels.values, result.video.values, WATCHABLE)


def write_overlay(result: Result, path: str | os.PathLike[str], source: Any = None) -> None:
    check_video_path(path)
    if source is None:
        frames = own_overlay(result)
    else:
        labels = full_labels(result, source_frames(source, result.video)).values
        frames = tinted(result, labels, source_frames(source, result.video))
    write_frames(frames, path, result.video.attrs.get("fps"))
