"""A video as one centred time series per pixel and channel: the layout that kernels read."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Series:
    """Gaps hold zero, so they drop out of every product with `values`.

    A series that is seen in every `present` frame shares its Gram matrix with all others like it.
    Only the `gappy` ones need a matrix of their own, so a dropped frame costs nothing.
    """

    values: np.ndarray  # (M, T), pixel by pixel, with a pixel's channels adjacent
    seen: np.ndarray  # (M, T) bool
    frame_shape: tuple[int, ...]  # (row, col[, channel])
    present: np.ndarray  # (T,) bool: some series is seen in this frame
    count: np.ndarray  # (M,) values seen, as floats
    energy: np.ndarray  # (M,) sum of squares
    complete: np.ndarray  # (M,) bool: seen in every present frame
    gappy: np.ndarray  # indices of the series that are seen in only some of them

    @classmethod
    def from_video(
        cls, video: np.ndarray, mean: np.ndarray | float = 0.0, seen: np.ndarray | None = None
    ) -> "Series":
        """Centre a (time, row, col[, channel]) video. One already in this form is not copied."""
        frames = len(video)
        values = np.moveaxis(video, 0, -1)
        if seen is None or seen.all():
            visible = np.broadcast_to(True, (values.size // frames, frames))
            stray = False
        else:
            by_pixel = np.moveaxis(np.broadcast_to(seen, video.shape), 0, -1)
            visible = np.ascontiguousarray(by_pixel, dtype=bool).reshape(-1, frames)
            stray = bool(np.any(values, where=~visible.reshape(values.shape)))
        if stray or np.any(mean):
            values = np.subtract(values, np.asarray(mean)[..., None], dtype=float, order="C")
            if not visible.all():
                np.copyto(values, 0.0, where=~visible.reshape(values.shape))
        values = np.ascontiguousarray(values, dtype=float).reshape(-1, frames)
        present = visible.any(axis=0)
        count = visible.sum(axis=1).astype(float)
        complete = (count == present.sum()) & (count > 0)
        return cls(
            values=values,
            seen=visible,
            frame_shape=video.shape[1:],
            present=present,
            count=count,
            energy=np.einsum("mt,mt->m", values, values),
            complete=complete,
            gappy=np.flatnonzero(~complete & (count > 0)),
        )

    @property
    def channels(self) -> int:
        return (*self.frame_shape, 1)[2]

    @property
    def n_pixels(self) -> int:
        return len(self.count) // self.channels

    @property
    def n_frames(self) -> int:
        return len(self.present)

    def per_pixel(self, array: np.ndarray) -> np.ndarray:
        """Sum a (..., M) array over each pixel's channels."""
        if self.channels == 1:
            return array
        return array.reshape(*array.shape[:-1], -1, self.channels) @ np.ones(self.channels)

    def per_series(self, array: np.ndarray) -> np.ndarray:
        """Repeat a (..., N) array for each of a pixel's channels."""
        return array if self.channels == 1 else np.repeat(array, self.channels, axis=-1)

    def own_grams(self, rows: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Sum (T, n, n) second moments over the frames in which each of `rows` is seen."""
        summed = self.seen[rows].astype(float) @ second.reshape(len(second), -1)
        return summed.reshape(len(rows), *second.shape[1:])
