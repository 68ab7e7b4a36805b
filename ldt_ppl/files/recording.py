"""The chosen frames of one source, or of several that are the parts of one recording."""

import os
import sys
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ldt_ppl.checks import whole_number
from ldt_ppl.errors import InputError, VideoFileError
from ldt_ppl.files.arrays import array_clip
from ldt_ppl.files.choices import Choices
from ldt_ppl.files.clip import Clip, Frames, decoding, existing, one_image
from ldt_ppl.files.folders import folder_clip
from ldt_ppl.files.images import animation_clip
from ldt_ppl.files.movies import movie_clip
from ldt_ppl.files.rates import common_rate, frame_rate
from ldt_ppl.files.signatures import kind_of
from ldt_ppl.files.stacks import tiff_clip

type Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class _Part:
    path: Path
    clip: Clip
    channel: int | None  # the one to keep of the decoded frames


def _part(path: Path, stop: int | None, color: bool, select: Mapping[str, int] | None) -> _Part:
    choices = Choices(path, select)
    color = color or "channel" in choices.left
    with decoding(path, "a video"):
        match kind := kind_of(path):
            case "folder":
                clip = folder_clip(path, choices)
            case "tiff":
                clip = tiff_clip(path, choices)
            case "npy" | "npz":
                clip = array_clip(path, packed=kind == "npz")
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


def _within(chosen: range, offset: int, clip: Clip) -> range:
    """The indices, in a clip that starts at `offset`, of the frames `chosen` in the recording."""
    start, stop = chosen.start - offset, chosen.stop - offset
    start = start if start >= 0 else start % chosen.step
    return range(start, min(stop, clip.count) if clip.exact else stop, chosen.step)


class Recording:
    def __init__(
        self, path: Paths, frames: slice | None, color: bool, select: Mapping[str, int] | None
    ) -> None:
        paths = [existing(p) for p in (path if isinstance(path, list | tuple) else [path])]  # type: ignore[arg-type]
        if not paths:
            raise InputError("path is an empty list. Check the pattern that was to fill it.")
        self.name = f"{paths[0]}" + (f" to {paths[-1].name}" if len(paths) > 1 else "")
        check_switch(color, "color")
        self.color = color
        self.frames = frames = _checked(frames)
        backwards = min(frames.start or 0, frames.stop or 0) < 0
        self.parts = [_part(p, None if backwards else frames.stop, color, select) for p in paths]
        clips = [part.clip for part in self.parts]
        self.count, self.whole = sum(c.count for c in clips), all(c.whole for c in clips)
        self.rgb, exact = all(c.rgb for c in clips), all(c.exact for c in clips)
        if backwards and not exact:
            raise InputError(
                f"frames counts back from the end of {self.name}, but a video file's length is "
                "known only after decoding all of it. Count from the start."
            )
        self.chosen = range(self.count if exact else sys.maxsize)[frames]
        if exact:
            self._check_count()

    def _check_count(self) -> None:
        if self.count < 2:
            raise one_image(Path(self.name)) if self.count else _no_frames(self.name)
        if not range(self.count)[self.frames]:
            ends = (self.frames.start, self.frames.stop)
            raise InputError(
                f"frames {':'.join('' if end is None else str(end) for end in ends)} selects "
                f"nothing from {self.name}, which has {self.count} frames. "
                f"Choose a range within 0:{self.count}."
            )

    def decode(self) -> Generator[tuple[str, np.ndarray]]:
        """The frames with their names. Getting to the end corrects `count`."""
        offset = 0
        for part in self.parts:
            with decoding(part.path, "a video"):
                found = yield from self._decode(part, _within(self.chosen, offset, part.clip))
            if found is None and not part.clip.exact:
                return
            offset += part.clip.count if found is None else found
        self.count, self.whole = offset, True
        self._check_count()

    def _decode(self, part: _Part, chosen: range) -> Frames:
        if chosen.stop <= 0:
            return None
        frames = part.clip.decode(chosen)
        try:
            while True:
                name, pixels = next(frames)
                if part.channel is not None:
                    Choices(part.path, {"channel": part.channel}).take("channel", pixels.shape[2])
                    pixels = pixels[..., part.channel, None]
                yield f"{name} of {part.path.name}" if len(self.parts) > 1 else name, pixels
        except StopIteration as end:
            return end.value
        finally:
            frames.close()

    def frame_rate(self) -> float | None:
        """Of the source, from the first frame chosen to the last."""
        rates, offset = [], 0
        for part in self.parts:
            span = range(part.clip.count)[
                max(0, self.chosen.start - offset) : max(0, self.chosen.stop - offset)
            ]
            offset += part.clip.count
            if span:
                with decoding(part.path, "a video"):
                    times = part.clip.times(span)
                if rate := frame_rate(part.path, part.clip.fps, times):
                    rates.append((part.path, rate))
        return common_rate(rates)
