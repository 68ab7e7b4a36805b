"""Read a video or a mask, whatever holds it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from numbers import Integral
from pathlib import Path

import numpy as np
import xarray as xr

from ldt_ppl.checks import whole_number
from ldt_ppl.errors import InputError, VideoFileError, VideoWarning
from ldt_ppl.files.arrays import array_clip
from ldt_ppl.files.clip import Clip, decoding, existing
from ldt_ppl.files.images import IMAGE_SUFFIXES, animation_clip, folder_clip, read_image
from ldt_ppl.files.movies import movie_clip
from ldt_ppl.files.pixels import shrink, shrunk_shape, to_grey, without_alpha
from ldt_ppl.files.tiffs import TIFF_SUFFIXES, tiff_clip
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import VIDEO_DIMS

UNEVEN_SHARE = 0.05  # of the running time; one frame dropped from a long clip does no harm
GIF_TICK = 0.0101  # seconds: rounding to it makes even an even rate jitter
MIDTONE_SHARE = 0.25  # of a mask's pixels; soft edges and JPEG ringing stay below it


def read_video(
    path: str | os.PathLike[str],
    *,
    frames: slice | None = None,
    max_side: int | None = None,
    color: bool = False,
) -> xr.DataArray:
    """Read a video upright, as (time, row, col), or with `color` as (time, row, col, channel).

    Args:
        path: a local mp4, mov, mkv, webm, avi, mpg, GIF, TIFF stack, .npy or .npz file, or a
            folder of images, which are taken in the natural order of their names.
        frames: which frames to read, such as `slice(100, 200)`. Decoding stops after the last.
        max_side: shrink the frames, by averaging over areas, until neither side is longer.
            Shrunk frames are floats in the source's units; others keep the source's dtype.
        color: keep the channels. A grey source gives three equal ones. Alpha is always dropped.

    Returns:
        The frames. Their attrs are `source_shape`, (rows, cols), and `source_dtype` from before
        shrinking and, if the file has times, `fps`, the rate of the frames returned.

    Raises:
        MissingFileError: there is nothing at `path`.
        VideoFileError: it is empty, truncated, not a video or one image, or its frames differ.
        TooLargeError: the frames would not fit in memory.
    """
    source, frames = existing(path), _checked(frames)
    if max_side is not None:
        max_side = whole_number(max_side, "max_side")
    with decoding(source, "a video"):
        clip = _clip(source, frames, color)
        with closing(clip.frames):
            video, attrs = _gather(source, clip, max_side, color)
    if fps := _frame_rate(source, clip):
        attrs["fps"] = fps / (frames.step or 1)
    return xr.DataArray(video, dims=VIDEO_DIMS[: video.ndim], name="video", attrs=attrs)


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


def _clip(path: Path, frames: slice, color: bool) -> Clip:
    suffix = path.suffix.lower()
    if path.is_dir():
        return folder_clip(path, frames)
    if suffix in (".npy", ".npz"):
        return array_clip(path, frames)
    if suffix in TIFF_SUFFIXES:
        return tiff_clip(path, frames)
    if suffix in IMAGE_SUFFIXES:
        return animation_clip(path, frames)
    return movie_clip(path, frames, color)


def _gather(
    path: Path, clip: Clip, max_side: int | None, color: bool
) -> tuple[np.ndarray, dict[str, object]]:
    """The converted frames in one array, and the size and dtype that they had."""
    first_name, first = next(clip.frames)
    size, shape = first.shape[:2], shrunk_shape(first.shape, max_side)

    def convert(pixels: np.ndarray) -> np.ndarray:
        if shape != size:
            pixels = shrink(pixels, shape)
        if not color:
            return to_grey(pixels)
        return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels

    def others() -> Iterator[np.ndarray]:
        for name, pixels in clip.frames:
            if pixels.shape[:2] != size:
                raise VideoFileError(
                    f"{path} has frames of different sizes: {first_name} is {_size(size)} and "
                    f"{name} is {_size(pixels.shape)}. Give all frames one size."
                )
            if pixels.dtype.name != first.dtype.name:
                raise VideoFileError(
                    f"{path} has frames of different depths: {first_name} is {first.dtype.name} "
                    f"and {name} is {pixels.dtype.name}. Save all frames in one format."
                )
            yield convert(pixels)

    sample = convert(first)
    require_memory(
        clip.length * sample.nbytes,
        f"Reading {clip.length:,} frames of {_size(shape)} from {path}",
        "Read fewer with frames (--frames), or shrink them with max_side (--max-side).",
    )
    one_frame = np.dtype((sample.dtype.newbyteorder("="), sample.shape))
    video = np.fromiter(chain([sample], others()), one_frame)
    return video, {"source_shape": size, "source_dtype": first.dtype.name}


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[0]}×{shape[1]}"


def _frame_rate(path: Path, clip: Clip) -> float | None:
    """The stated rate, unless the frames' own times contradict it. Warns if they are uneven."""
    gaps = np.diff(np.sort(clip.times))
    if not gaps.any():
        return clip.fps
    errors = np.abs(gaps - np.median(gaps))
    uneven = errors > max(np.median(gaps) / 4, GIF_TICK if clip.fps is None else 0.0011)
    if errors[uneven].sum() > UNEVEN_SHARE * gaps.sum():
        warnings.warn(
            f"{path} has a variable frame rate: its frames are {1000 * gaps.min():.0f} to "
            f"{1000 * gaps.max():.0f} ms apart, and the model takes them as evenly spaced. "
            "Use a part with an even rate, or record at a constant one.",
            VideoWarning,
            stacklevel=3,
        )
    measured = float(1 / gaps.mean())
    return clip.fps if clip.fps and abs(clip.fps / measured - 1) < 0.05 else round(measured, 6)


def read_mask(
    path: str | os.PathLike[str], source_shape: tuple[int, ...], shape: tuple[int, ...]
) -> np.ndarray:
    """A bool image of `shape`, True where the mask is white and so leaves a pixel out.

    White is the lighter of the image's two tones, and transparent counts as black. An image of
    `source_shape` is shrunk like the video, leaving out every pixel that its white touches.
    """
    pixels = read_image(existing(path))
    source_shape, shape = tuple(source_shape), tuple(shape)
    if pixels.shape[:2] not in (source_shape, shape):
        sizes = " or ".join(dict.fromkeys(map(_size, (source_shape, shape))))
        raise InputError(
            f"The mask {path} is {_size(pixels.shape)} (rows×columns). "
            f"Draw it on a frame of the video, at {sizes}."
        )
    white = _white(path, pixels)
    return white if white.shape == shape else shrink(white, shape) > 0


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
