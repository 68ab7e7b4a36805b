"""Write frames as an mp4 or a GIF to watch."""

import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from ldt_ppl.checks import finite_array, positive_number
from ldt_ppl.errors import InputError, OutputError
from ldt_ppl.files.atomic import replacing
from ldt_ppl.video.footage import video_array

DEFAULT_FPS = 25.0
GIF_MAX_FPS = 50  # viewers slow a faster GIF down to 10 frames a second
SMPTE_170M = 6  # FFmpeg's tag for the BT.601 matrix


def check_video_path(path: str | os.PathLike[str]) -> None:
    """Raise unless `write_video` can write there. Call it before the work of making the frames."""
    target = Path(path)
    if target.suffix.lower() not in (".mp4", ".gif"):
        raise OutputError(f"Cannot write a video to {target}. End its name in .mp4 or .gif.")
    if os.path.isdir(target):
        raise OutputError(f"Cannot write {target}: it is a folder. Choose another name.")
    if not os.path.isdir(target.parent):
        raise OutputError(f"Cannot write {target}: no folder {target.parent} exists. Create it.")
    if not os.access(target.parent, os.W_OK):
        raise OutputError(f"Cannot write {target}: its folder is read-only. Choose another.")


def write_video(
    video: Any, path: str | os.PathLike[str], *, fps: float = 25.0, value_range: tuple[float, float]
) -> None:
    """Write (time, row, col[, channel]) frames in 8 bits, replacing the file only once it is whole.

    `value_range` holds the values shown as black and as white. Those beyond it are clipped, and
    NaN is black. Two channels are shown as red and green, and a fourth is dropped.
    """
    array, limits = video_array(video), finite_array(value_range, "value_range")
    if limits.shape != (2,) or limits[0] >= limits[1]:
        raise InputError(f"value_range is {limits.tolist()}. Pass (low, high) with low below high.")
    sample = (_rgb(frame, limits) for frame in array[:: -(-len(array) // 16)])
    write_frames((_rgb(frame, limits) for frame in array), path, fps, pad=False, sample=sample)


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


def _rgb(frame: np.ndarray, limits: np.ndarray) -> np.ndarray:
    scaled = np.clip((np.atleast_3d(frame)[..., :3] - limits[0]) / np.ptp(limits), 0, 1)
    rgb = np.zeros((*frame.shape[:2], 3), np.uint8)
    rgb[..., : 2 if scaled.shape[2] == 2 else 3] = np.rint(255 * np.nan_to_num(scaled))
    return rgb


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
