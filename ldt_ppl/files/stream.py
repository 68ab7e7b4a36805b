"""Frames one at a time, in constant memory, converted to one size and to grey or colour."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from ldt_ppl.checks import positive_number, whole_number
from ldt_ppl.errors import VideoFileError
from ldt_ppl.files.choices import how_to_select
from ldt_ppl.files.clip import warn
from ldt_ppl.files.pixels import shrink, shrunk_shape, size_text, to_grey
from ldt_ppl.files.recording import Paths, Recording


class VideoStream:
    """Each iteration starts at the first frame chosen.

    `size` is the (rows, cols) of the frames, or their longest side, or None for the source's.
    """

    def __init__(
        self,
        recording: Recording,
        size: tuple[int, int] | int | None,
        fps: float | None,
    ) -> None:
        self._fps = None if fps is None else positive_number(fps, "fps")
        self._recording, self._color, self.name = recording, recording.color, recording.name
        started = recording.decode()
        self._first_name, first = next(started)
        self._first = first
        self._started = [started]  # the first iteration goes on from here: a late start is slow
        self._shape = size if isinstance(size, tuple) else shrunk_shape(first.shape, size)
        self.sample = self._converted(first)  # the first frame
        self.length = len(range(recording.count)[recording.frames])  # for a video file, about
        channels = first.shape[2]
        if not self._color and channels > 1 and not (channels == 3 and recording.rgb):
            warn(
                f"{self.name} has {channels} channels, which are mixed into one. Choose one with "
                f"{how_to_select('channel')}, or keep them with color=True (--color)."
            )

    @cached_property
    def _rate(self) -> float | None:
        return self._fps or self._recording.frame_rate()

    @property
    def attrs(self) -> dict[str, Any]:
        """As `read_video` gives them."""
        recording = self._recording
        attrs = {
            "source_shape": self._first.shape[:2],
            "source_dtype": self._first.dtype.name,
            "first_frame": recording.chosen.start,
            "frame_step": recording.chosen.step,
        }
        if recording.whole:
            attrs["source_frames"] = recording.count
        if self._rate:
            attrs["fps"] = self._rate / recording.chosen.step
        return attrs

    def __iter__(self) -> Iterator[np.ndarray]:
        resumed = bool(self._started)
        with closing(self._started.pop() if resumed else self._recording.decode()) as frames:
            if resumed:
                yield self.sample
            for name, pixels in frames:
                yield self._like_the_first(name, pixels)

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
                return to_grey(pixels)
        return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels


def stream_video(
    path: Paths,
    *,
    frames: slice | None = None,
    shape: tuple[int, int] | None = None,
    color: bool = False,
    fps: float | None = None,
    select: Mapping[str, int] | None = None,
) -> VideoStream:
    """The frames of `read_video` one at a time, averaged over areas to `shape`, (rows, cols)."""
    if shape is not None:
        rows, cols = (whole_number(side, "A side of shape") for side in shape)
        shape = rows, cols
    return VideoStream(Recording(path, frames, color, select), shape, fps)
