"""Read a video or a mask, whatever holds it."""

import os
from collections.abc import Mapping

import numpy as np
import xarray as xr

from ldt_ppl.checks import whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.files.clip import existing
from ldt_ppl.files.images import read_image
from ldt_ppl.files.pixels import check_drawn_size, shrink, size_text, without_alpha
from ldt_ppl.files.recording import Paths, Recording, check_switch
from ldt_ppl.files.stream import VideoStream
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import VIDEO_DIMS, seen_values
from ldt_ppl.video.repeats import repeated_frames

MIDTONE_SHARE = 0.25  # of a mask's pixels; soft edges and JPEG ringing stay below it


def read_video(
    path: Paths,
    *,
    frames: slice | None = None,
    max_side: int | None = None,
    color: bool = False,
    fps: float | None = None,
    drop_repeats: bool = False,
    select: Mapping[str, int] | None = None,
) -> xr.DataArray:
    """Read a video upright, as (time, row, col), or with `color` as (time, row, col, channel).

    Args:
        path: a local video file, GIF, TIFF stack, .npy or .npz file, or a folder of images, which
            are taken in the order of the numbers in their names. A list of paths holds the parts
            of one recording, in order. A part may be one image.
        frames: which frames to read, such as `slice(100, 200)`. Decoding stops after the last.
        max_side: shrink the frames, by averaging over areas, until neither side is longer.
            Shrunk frames are floats in the source's units; others keep the source's dtype.
        color: keep the channels. A grey source gives three equal ones. Alpha is always dropped.
        fps: the source's true frame rate, where the file has none or a wrong one. No frame is
            added or dropped.
        drop_repeats: of the frames chosen, leave out those that repeat the one before. The
            coordinate `frame` then gives the source's numbers of the others.
        select: what to read from a source that holds several videos, counted from 0, such as
            `{"series": 1, "z": 4, "channel": 0}`. The error for such a source lists the choices.

    Returns:
        The frames. Their attrs are `source_shape`, (rows, cols), and `source_dtype` from before
        shrinking, `first_frame`, `frame_step` and, where known, the total `source_frames` and
        `fps`, the rate of the frames returned.

    Raises:
        MissingFileError: there is nothing at `path`.
        VideoFileError: it is empty, truncated, ambiguous, not a video or one image, or its frames
            differ.
        TooLargeError: the frames would not fit in memory.

    Example:
        >>> video = read_video(["run_1.tif", "run_2.tif"], fps=8, select={"channel": 0})
    """
    if max_side is not None:
        max_side = whole_number(max_side, "max_side")
    check_switch(drop_repeats, "drop_repeats")
    stream = VideoStream(Recording(path, frames, color, select), max_side, fps)
    sample = stream.sample
    require_memory(
        stream.length * sample.nbytes * (2 if drop_repeats else 1),
        f"Reading {stream.length:,} frames of {size_text(sample.shape)} from {stream.name}",
        "Read fewer with frames (--frames), or shrink them with max_side (--max-side).",
    )
    values = np.fromiter(stream, np.dtype((sample.dtype, sample.shape)))
    video = xr.DataArray(values, dims=VIDEO_DIMS[: values.ndim], name="video", attrs=stream.attrs)
    return _without_repeats(video) if drop_repeats else video


def _without_repeats(video: xr.DataArray) -> xr.DataArray:
    seen = seen_values(video.values, np.ones(video.shape[1:3], bool))
    (kept,) = np.nonzero(~repeated_frames(video.values, seen))
    video = video[kept].assign_coords(frame=("time", video.first_frame + video.frame_step * kept))
    if "fps" in video.attrs and len(kept) > 1:
        # The first frame's run of repeats may have started before the frames chosen.
        steps = np.diff(kept[1:] if len(kept) > 2 else kept)
        video.attrs["fps"] /= float(steps.mean())
    return video


def read_mask(
    path: str | os.PathLike[str], source_shape: tuple[int, ...], shape: tuple[int, ...]
) -> np.ndarray:
    """A bool image of `shape`, True where the mask is white and so leaves a pixel out.

    White is the lighter of the image's two tones, and transparent counts as black. An image of
    `source_shape` is shrunk like the video, leaving out every pixel that its white touches.
    """
    pixels = read_image(existing(path))
    check_drawn_size(f"The mask {path}", pixels.shape, source_shape, shape)
    white = _white(path, pixels)
    return white if white.shape == tuple(shape) else shrink(white, shape) > 0


def _white(path: str | os.PathLike[str], pixels: np.ndarray) -> np.ndarray:
    tone = without_alpha(pixels).mean(axis=2, dtype=float)
    remedy = "Paint the region to leave out in white, on black."
    if pixels.shape[2] in (2, 4):
        alpha = pixels[..., -1]
        tone *= alpha
        if alpha.min() < alpha.max() and not tone.any():
            raise InputError(f"The mask {path} is only black and transparent. {remedy}")
    if tone.min() == tone.max():
        return tone > 0
    tone = (tone - tone.min()) / np.ptp(tone)
    if not np.isfinite(tone).all() or np.mean(np.abs(tone - 0.5) < 0.3) > MIDTONE_SHARE:
        raise InputError(f"The mask {path} is not black and white. {remedy}")
    return tone > 0.5
