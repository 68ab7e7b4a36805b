"""The two cheap views of a clip that the detectors read: every pixel summed up over time, and a
few pixels in every frame. Both always have a channel axis, and NaN where nothing was seen."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ldt_ppl.video.grid import GOLDEN

SAMPLE = 3000  # values of each frame; a long clip has fewer
LONG = 300  # frames
TILES = 6  # along each side


def with_channels(video: np.ndarray) -> np.ndarray:
    return video if video.ndim == 4 else video[..., None]


def shrunk(frame: np.ndarray, factor: int) -> np.ndarray:
    """A (row, col, channel) frame in grey, with each square of `factor` pixels a side as one."""
    rows, cols = (size // factor for size in frame.shape[:2])
    grey = frame[: rows * factor, : cols * factor] @ np.ones(frame.shape[2])
    return average(grey.reshape(rows, factor, cols, factor), (1, 3)) if factor > 1 else grey


def quantile(values: np.ndarray, share: float, axis: int = -1) -> np.ndarray:
    """The nearest rank among the values that are not NaN; NaN, with no warning, if all are."""
    last = np.maximum(np.sum(~np.isnan(values), axis=axis, keepdims=True) - 1, 0)
    rank = np.rint(share * last).astype(int)
    return np.take_along_axis(np.sort(values, axis=axis), rank, axis).squeeze(axis)


def average(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """The mean of the values that are not NaN; NaN, with no warning, if all are."""
    seen = ~np.isnan(values)
    count = seen.sum(axis=axis)
    return np.sum(values, axis=axis, where=seen) / np.where(count > 0, count, np.nan)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 where `bottom` is not positive."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)


@dataclass(frozen=True)
class Summary:
    """Each pixel over time, as (row, col, channel) images."""

    mean: np.ndarray
    sd: np.ndarray
    step: np.ndarray  # the root mean square of its change from one frame to the next

    @classmethod
    def of(cls, frames: Iterable[np.ndarray], inside: np.ndarray) -> "Summary":
        sums = last = origin = None
        for frame in frames:
            frame = np.where(inside[..., None], frame, np.float64(np.nan))
            if sums is None or last is None or origin is None:
                sums, last, origin = np.zeros((4, *frame.shape)), frame, frame
            # Sums about a pixel's first value lose no digits, and are 0 if it never changes.
            origin = np.where(np.isnan(origin), frame, origin)
            seen = ~np.isnan(frame)
            away, change = np.where(seen, frame - origin, 0), frame - last
            sums[0] += seen
            sums[1] += away
            sums[2] += away * away
            sums[3] += np.fmax(change * change, 0)
            last = np.where(seen, frame, last)
        assert sums is not None
        shift, square, step = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
        return cls(origin + shift, np.sqrt(np.maximum(square - shift**2, 0)), np.sqrt(step))

    @property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.mean).all(axis=-1)

    @property
    def moves(self) -> bool:
        return bool((self.sd > 0).any())

    def replaced(self, where: np.ndarray, other: "Summary") -> "Summary":
        pairs = (other.mean, self.mean), (other.sd, self.sd), (other.step, self.step)
        return Summary(*(np.where(where, *pair) for pair in pairs))

    def without(self, pixels: np.ndarray) -> "Summary":
        nothing = Summary(*np.full((3, 1), np.nan))
        return self.replaced(pixels[..., None], nothing) if pixels.any() else self

    @cached_property
    def span(self) -> float:
        """From dark to bright, without the extremes: the unit of every threshold on values."""
        mean, sd = (image.reshape(-1, image.shape[-1]) for image in (self.mean, self.sd))
        widths = quantile(mean + 2 * sd, 0.99, 0) - quantile(mean - 2 * sd, 0.01, 0)
        return float(np.fmax.reduce(widths))


@dataclass(frozen=True)
class Sample:
    """Pixels spread evenly over the usable part of the frame."""

    rows: np.ndarray
    cols: np.ndarray

    @classmethod
    def of(cls, usable: np.ndarray, channels: int = 1, frames: int = 1) -> "Sample":
        places = np.flatnonzero(usable)
        most = int(SAMPLE / channels * np.clip(LONG / frames, 0.25, 1))
        if len(places) > most:
            turns = np.arange(most) * GOLDEN % 1
            places = places[np.unique((turns * len(places)).astype(int))]
        return cls(*np.divmod(places, usable.shape[1]))

    def take(self, images: np.ndarray) -> np.ndarray:
        """(..., row, col, channel) becomes (..., channel, pixel)."""
        picked = images[..., self.rows, self.cols, :]
        return np.ascontiguousarray(picked.swapaxes(-1, -2), dtype=float)

    @cached_property
    def tiles(self) -> np.ndarray:
        """For each pixel, the number of its tile in a coarse grid."""
        row, col = ((x - x.min()) * TILES // (np.ptp(x) + 1) for x in (self.rows, self.cols))
        return np.unique(row * TILES + col, return_inverse=True)[1]
