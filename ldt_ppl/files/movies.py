"""Frames of a video file, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from ldt_ppl.errors import InputError, VideoFileError
from ldt_ppl.files.clip import Clip, Frames, select, truncated
from ldt_ppl.files.containers import is_cut_short

# Left to itself, FFmpeg also renders text files as video and follows playlists to other files.
DEMUXERS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,dv,nut,yuv4mpegpipe,h264,hevc,m4v,gif"
)
PRECISE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """FFmpeg gets an open file, since it would read a name as a URL or a pattern."""
    options = {"format_whitelist": DEMUXERS}
    with path.open("rb") as file, av.open(file, "r", container_options=options) as container:
        with path.open("rb") as again:
            if is_cut_short(again, container.format.name):
                raise truncated(path)
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise VideoFileError(f"{path} has no video track. Pass a file with pictures in it.")
        yield container, stream


def movie_clip(path: Path, frames: slice, color: bool) -> Clip:
    if min(frames.start or 0, frames.stop or 0) < 0:
        raise InputError(
            f"frames counts back from the end of {path}, but a video file's length is known only "
            "after decoding all of it. Count from the start."
        )
    with _open(path) as (container, stream):
        fps = float(stream.guessed_rate) if stream.guessed_rate else None
        packets = (packet for packet in container.demux(stream) if packet.size)
        count = sum(1 for _ in islice(packets, frames.stop))  # the header's count may be wrong
    times: list[float] = []
    return Clip(_decode(path, frames, color, times), len(range(count)[frames]), fps, times)


def _decode(path: Path, frames: slice, color: bool, times: list[float]) -> Frames:
    """Frames before the selection are decoded and dropped: a seek lands on a time, not an index."""
    start, step, count = frames.start or 0, frames.step or 1, 0
    reformatter, matrix = VideoReformatter(), None
    with _open(path) as (container, stream):
        for index, frame in enumerate(container.decode(stream)):
            count += 1
            if matrix is None:
                matrix = _display_matrix(frame)
            if index < start:
                continue
            if frame.is_corrupt or frame.decode_error_flags:
                raise VideoFileError(
                    f"{path} is truncated or damaged at frame {index}. "
                    "Copy or export it again, or choose frames that leave this one out."
                )
            if frame.best_effort_timestamp is not None and stream.time_base:
                times.append(float(frame.best_effort_timestamp * stream.time_base))
            if (index - start) % step == 0:
                yield f"frame {index}", _upright(_pixels(frame, color, reformatter), matrix)
            if frames.stop is not None and index + 1 >= frames.stop:
                return
    select(path, frames, count)


def _pixels(frame: av.VideoFrame, color: bool, reformatter: VideoReformatter) -> np.ndarray:
    """Grey formats keep their numbers. The others fill the range of uint8, or else of uint16."""
    source = frame.format
    if source.name.startswith("gray"):
        return frame.to_ndarray()[..., None]
    deep = max(component.bits for component in source.components) > 8
    if color or source.is_rgb or source.has_palette:
        target = "rgb48le" if deep else "rgb24"
    else:
        target = "gray16le" if deep else "gray"
    converted = reformatter.reformat(
        frame,
        format=target,
        interpolation=PRECISE,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        threads=1,
    )
    return np.atleast_3d(converted.to_ndarray())


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """The 2×2 matrix that takes a stored (col, row), as a row vector, to the one shown."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return np.eye(2)
    return np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2]


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    return pixels[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1]
