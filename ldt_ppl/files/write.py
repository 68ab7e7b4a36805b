"""Write frames as an mp4 or a GIF to watch, or as a TIFF stack to measure."""

import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
import tifffile
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from ldt_ppl.checks import positive_number
from ldt_ppl.errors import InputError, OutputError
from ldt_ppl.files.atomic import replacing
from ldt_ppl.files.shades import shading, some_frames
from ldt_ppl.video.footage import video_array

MOVIES, TIFFS = (".mp4", ".gif"), (".tif", ".tiff")
DEFAULT_FPS = 25.0
GIF_MAX_FPS = 50  # viewers slow a faster GIF down to 10 frames a second
SMPTE_170M = 6  # FFmpeg's tag for the BT.601 matrix


def check_video_path(path: str | os.PathLike[str], suffixes: tuple[str, ...] = MOVIES) -> None:
    """Raise unless a video can be written there. Call it before the work of making the frames."""
    target = Path(path)
    if target.suffix.lower() not in suffixes:
        endings = " or ".join(suffixes)
        raise OutputError(f"Cannot write a video to {target}. End its name in {endings}.")
    if os.path.isdir(target):
        raise OutputError(f"Cannot write {target}: it is a folder. Choose another name.")
    if not os.path.isdir(target.parent):
        raise OutputError(f"Cannot write {target}: no folder {target.parent} exists. Create it.")
    if not os.access(target.parent, os.W_OK):
        raise OutputError(f"Cannot write {target}: its folder is read-only. Choose another.")


def write_video(
    video: Any,
    path: str | os.PathLike[str],
    fps: float | None = None,
    *,
    value_range: tuple[float, float] | None = None,
) -> None:
    """Write frames as .mp4 or .gif to watch, or as .tif, which keeps their values.

    An mp4 plays in a browser, so an odd side gains a copy of its last row or column. An old file
    is replaced only once the new one is whole.

    Args:
        video: (time, row, col[, channel]) of any real dtype. NaN is black, and True white. Labels,
            which are int8 or named "labels", get the layers' colours.
        fps: by default `video.attrs["fps"]`, or else 25.
        value_range: the values to show as black and as white. By default an 8-bit source keeps its
            brightness, and any other is stretched.

    Example:
        >>> ldt.write_video(fit.synthesize(100), "new.mp4")
    """
    check_video_path(path, (*MOVIES, *TIFFS))
    array = video_array(video)
    fps = getattr(video, "attrs", {}).get("fps") if fps is None else fps
    if Path(path).suffix.lower() in MOVIES:
        shade = shading(video, value_range)
        write_frames(map(shade, array), path, fps, sample=map(shade, some_frames(array)))
    elif value_range is not None:
        raise InputError("A TIFF keeps the values as they are. Leave value_range out.")
    else:
        _write_tiff(array, path, None if fps is None else positive_number(fps, "fps"))


def _write_tiff(array: np.ndarray, path: str | os.PathLike[str], fps: float | None) -> None:
    """OME-TIFF, which has a frame interval, but no booleans, half floats or 64-bit integers."""
    if array.dtype.kind == "b" or array.dtype == np.float16:
        array = array.astype(np.uint8 if array.dtype.kind == "b" else np.float32)
    elif array.dtype.kind in "iu" and array.itemsize == 8:
        small = array.astype(np.int32)
        array = small if np.array_equal(small, array) else array.astype(float)
    rgb = array.shape[3:] == (3,)
    if array.ndim == 4 and not rgb:
        array = np.moveaxis(array, 3, 1)
    axes = "TYXS" if rgb else "TCYX" if array.ndim == 4 else "TYX"
    metadata = {"axes": axes} | ({"TimeIncrement": 1 / fps} if fps else {})
    with replacing(path) as scratch:
        photometric = "rgb" if rgb else "minisblack"
        tifffile.imwrite(scratch, array, ome=True, photometric=photometric, metadata=metadata)


def write_frames(
    frames: Iterable[np.ndarray],
    path: str | os.PathLike[str],
    fps: float | None = None,
    *,
    pad: bool = True,
    sample: Iterable[np.ndarray] = (),
) -> None:
    """Write uint8 (row, col, 3) pictures of one size as they come, holding only a few at a time.

    Browsers play only an mp4 with even sides, so `pad` repeats the last row or column of an odd
    one. A GIF takes its palette from the pictures in `sample`, or else from the first.
    """
    check_video_path(path)
    gif = Path(path).suffix.lower() == ".gif"
    fps = DEFAULT_FPS if fps is None else positive_number(fps, "fps")
    rate = Fraction(min(max(fps, 0.01), GIF_MAX_FPS if gif else 1000)).limit_denominator(1001)
    rest = iter(frames)
    if (first := next(rest, None)) is None:
        raise InputError(f"There are no frames to write to {path}. Pass at least one.")
    frames, (rows, cols) = chain([first], rest), first.shape[:2]
    if pad and not gif and (rows % 2 or cols % 2):
        extra = (0, rows % 2), (0, cols % 2), (0, 0)
        frames = (np.pad(frame, extra, mode="edge") for frame in frames)
        rows, cols = rows + rows % 2, cols + cols % 2
    layout = "yuv444p" if rows % 2 or cols % 2 else "yuv420p"
    pictures = _indexed(frames, list(sample) or [first]) if gif else _yuv(frames, layout)
    with replacing(path) as scratch:
        try:
            with av.open(f"file:{scratch}", "w", format="gif" if gif else "mp4") as container:
                if gif:
                    stream = container.add_stream("gif", rate)
                    stream.codec_context.pix_fmt = "pal8"
                else:
                    options = {"crf": "16", "preset": "veryfast"}
                    stream = container.add_stream("libx264", rate, options=options)
                    stream.codec_context.pix_fmt = layout
                    stream.codec_context.colorspace = SMPTE_170M
                stream.codec_context.height, stream.codec_context.width = rows, cols
                for index, picture in enumerate(pictures):
                    picture.pts, picture.time_base = index, 1 / rate
                    container.mux(stream.encode(picture))
                container.mux(stream.encode())
        except av.FFmpegError as error:
            raise OSError(error.errno, f"{error.strerror} for {rows}×{cols} frames") from error


def _yuv(frames: Iterable[np.ndarray], layout: str) -> Iterator[av.VideoFrame]:
    for frame in frames:
        yield av.VideoFrame.from_ndarray(frame, "rgb24").reformat(
            format=layout, dst_colorspace=Colorspace.ITU601, dst_color_range=ColorRange.MPEG
        )


def _indexed(frames: Iterable[np.ndarray], sample: list[np.ndarray]) -> Iterator[av.VideoFrame]:
    """Frames that share one palette, without dither: either would flicker. Pillow's own GIF
    writer is no use, as it merges equal frames."""
    palette = np.full((256, 4), 255, np.uint8)  # alpha, red, green, blue
    palette[:, 1:] = np.arange(256)[:, None]
    colors, sheet = None, np.concatenate(sample)
    if np.ptp(sheet, axis=2).any():
        # Median cut serves large areas, but alone it would turn a small flame in a field grey.
        shares = ((192, Image.Quantize.MEDIANCUT), (64, Image.Quantize.MAXCOVERAGE))
        parts = [Image.fromarray(sheet).quantize(*share).getpalette() or [] for share in shares]
        used = np.array(parts[0] + parts[1], np.uint8).reshape(-1, 3)
        colors = Image.new("P", (1, 1))
        colors.putpalette(used.tobytes())
        palette[: len(used), 1:] = used
    for frame in frames:
        if colors is None:
            indices = frame[..., 0].copy()
        else:
            nearest = Image.fromarray(frame).quantize(palette=colors, dither=Image.Dither.NONE)
            indices = np.asarray(nearest)
        yield av.VideoFrame.from_ndarray((indices, palette), "pal8")
