"""Frames of a video file, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from ldt_ppl.errors import VideoFileError
from ldt_ppl.files.clip import Clip, Frames, require_frame, truncated, unsupported
from ldt_ppl.files.containers import is_cut_short

# Left to itself, FFmpeg also renders text files as video and follows playlists to other files.
DEMUXERS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,dv,nut,yuv4mpegpipe,h264,hevc,m4v,gif,"
    "apng,mjpeg,mpjpeg,jpeg_pipe,ivf,obu,h263,vc1,rm,dhav,ser,cine"
)
SUFFIXES = ".mp4 .mov .mkv .webm .avi .mpg .mpeg .gif .png .jpg .tif .tiff .npy .npz"
PRECISE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
COUNTED_BYTES = 2**28  # a larger file is not read to its end only to count its frames
REORDERING = 32  # packets: a frame is stored no further than this from where it is shown


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """FFmpeg gets an open file, since it would read a name as a URL or a pattern."""
    with path.open("rb") as file:
        try:
            container = av.open(file, "r", container_options={"format_whitelist": DEMUXERS})
        except av.FFmpegError as error:
            if path.suffix.lower() in SUFFIXES.split():
                raise
            raise VideoFileError(
                f"{path} is not a video in a format that can be read. "
                "Export it as an mp4, a TIFF stack or a folder of images."
            ) from error
        with container:
            if not container.streams:
                raise truncated(path)
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise VideoFileError(f"{path} has no video track. Pass a file with pictures in it.")
            if stream.codec_context is None:
                raise unsupported(path, "a codec that FFmpeg can't decode")
            require_frame(path, stream.codec_context.height, stream.codec_context.width, 3)
            yield container, stream


def movie_clip(path: Path, stop: int | None, color: bool) -> Clip:
    """The frames are counted by their packets, since the header's count may be wrong."""
    limit = stop + REORDERING if stop and path.stat().st_size > COUNTED_BYTES else None
    with _open(path) as (container, stream):
        if is_cut_short(path, container, stream):
            raise truncated(path)
        shown = (p for p in container.demux(stream) if p.size and not p.is_discard)
        stamps = np.array([(p.pts, p.dts) for p in islice(shown, limit)], float).reshape(-1, 2)
        count, whole = len(stamps), len(stamps) != limit
        if not whole and stream.frames == len(stream.index_entries) > count:
            count, whole = stream.frames, True
        fps, times = _timing(container, stream, *stamps.T)
    return Clip(
        partial(_decode, path, color),
        count,
        exact=False,
        whole=whole,
        fps=fps,
        times=lambda span: times[span.start : span.stop],
    )


def _timing(
    container: InputContainer, stream: av.VideoStream, pts: np.ndarray, dts: np.ndarray
) -> tuple[float | None, np.ndarray]:
    """The stated rate, and each frame's time. FFmpeg fills in what a file lacks: a rate of 25 for
    a bare stream, and times of showing that jitter where there are B-frames. Neither is used."""
    name, coded = container.format.name, stream.codec_context.framerate
    if name == "jpeg_pipe" or container.format.flags & Flags.no_timestamps.value:
        return float(coded) if coded else None, np.empty(0)
    sparse = np.isnan(pts).any()  # then the guess is the rate of the times, not of the frames
    rate = coded if sparse and coded and name != "avi" else stream.guessed_rate
    ticks = dts if sparse or name == "avi" else np.sort(pts)
    return float(rate) if rate else None, ticks * float(stream.time_base or np.nan)


def _decoded(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """A recording of a broadcast starts anywhere, with packets that need earlier ones."""
    started = False
    for packet in container.demux(stream):
        started |= packet.is_keyframe
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if started:
                raise


def _decode(path: Path, color: bool, chosen: range) -> Frames:
    """Frames before the selection are decoded and dropped: a seek lands on a time, not an index."""
    reformatter, matrix, index = VideoReformatter(), None, -1
    with _open(path) as (container, stream):
        for index, frame in enumerate(_decoded(container, stream)):
            if matrix is None:
                matrix = _display_matrix(frame)
            if index >= chosen.start and (frame.is_corrupt or frame.decode_error_flags):
                raise VideoFileError(
                    f"{path} is truncated or damaged at frame {index}. "
                    "Copy or export it again, or choose frames that leave this one out."
                )
            if index in chosen:
                require_frame(path, frame.height, frame.width, 3)
                yield f"frame {index}", _upright(_pixels(frame, color, reformatter), matrix)
            if index + 1 >= chosen.stop:
                return None
    return index + 1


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
