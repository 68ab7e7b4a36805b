"""From a caller's frames, in any dtype and units, to the frames of this package."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ldt_ppl.checks import real_array
from ldt_ppl.errors import InputError
from ldt_ppl.video.footage import VIDEO_DIMS, check_values, rounding_variance, seen_values

FLOOR = 2.0  # levels of noise that every pixel is allowed, as for a codec's
LIMIT = 1e4  # levels; what lies further out is no more surprising


class Levels:
    """The scale of some (time, row, col[, channel]) training frames, `inside` their mask."""

    def __init__(self, video: np.ndarray, inside: np.ndarray, attrs: Mapping[str, Any]) -> None:
        self.frame_shape, self._inside = video.shape[1:], inside
        seen = seen_values(video, inside)
        values = video[seen]
        low, high = np.percentile(
            values[:: 1 + len(values) // 500_000 * 2].astype(float), [0.5, 99.5]
        )
        if low == high:  # nearly all of the scene is one value
            low, high = float(values.min()), float(values.max())
        self.black, self.step = float(low), float(high - low or 1.0) / 255
        self.dark = float(-low / self.step) if low >= 0 else None  # the level of no light
        self.floor = max(FLOOR, float(rounding_variance(video, seen, attrs) ** 0.5 / self.step))

    def check_shape(self, shape: tuple[int, ...], name: str) -> None:
        wanted = self.frame_shape
        if shape == wanted or {shape, wanted} == {wanted[:2], (*wanted[:2], 1)}:
            return
        remedy = (
            "Pass grey frames to a grey fit, and the same channels to a colour one."
            if shape[:2] == wanted[:2]
            else "Pass frames of the fit's size, or pass the file's path, which is read at it."
        )
        raise InputError(f"{name} has shape {shape}, but the fit's frames have {wanted}. {remedy}")

    def of(self, frame: Any, name: str = "A frame") -> np.ndarray:
        """A new (channel, row, col) array. A pixel that lacks one channel is missing in all."""
        array = real_array(frame, name, VIDEO_DIMS[1:])
        self.check_shape(array.shape, name)
        array = np.atleast_3d(array).transpose(2, 0, 1)
        levels, known = array.astype(np.result_type(array, np.float32), order="C"), self._inside
        if array.dtype.kind == "f":
            known = known & ~np.isnan(levels).any(axis=0)
            check_values(levels, np.broadcast_to(known, levels.shape), name)
            levels.clip(self.black - LIMIT * self.step, self.black + LIMIT * self.step, out=levels)
        levels -= self.black
        levels /= self.step
        if not known.all():
            levels[:, ~known] = np.nan
        return levels.astype(np.float32, copy=False)
