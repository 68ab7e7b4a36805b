"""A video as one centred time series per pixel and channel: the layout that kernels read."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ldt_ppl.runtime.threads import for_blocks
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.reach import Reach

LARGE, FEW = 300_000, 0.1  # values, and the share of them that may be missing
FLOOR = 1e-6  # under a noise's variance, as a share of the signal's. A still region would give 0
BLOCK = 1000  # series that are turned at once. A power of two would thrash the cache


def _by_series(video: np.ndarray, dtype: type) -> np.ndarray:
    """A copy of a (time, ...) array as (M, T)."""
    flat = video.reshape(len(video), -1)
    result = np.empty(flat.shape[::-1], dtype)

    def block(part: slice) -> None:
        result[part] = flat[:, part].copy().T

    for_blocks(block, len(result), BLOCK)
    return result


@dataclass(frozen=True)
class Series:
    """Gaps hold zero, so they drop out of every product with `values`.

    A series that is seen in every `present` frame shares its Gram matrix with all others like it.
    Only the `gappy` ones need a matrix of their own, so a dropped frame costs nothing.
    """

    values: np.ndarray  # (M, T), a pixel's channels adjacent; or (J, M, T), by slot of the reach
    seen: np.ndarray  # (M, T) bool
    frame_shape: tuple[int, ...]  # (row, col[, channel])
    present: np.ndarray  # (T,) bool: some series is seen in this frame
    count: np.ndarray  # (M,) values seen, as floats
    energy: np.ndarray  # (M,) sum of squares; (K, M) if each layer has its own values
    complete: np.ndarray  # (M,) bool: seen in every present frame
    gappy: np.ndarray  # indices of the series that are seen in only some of them
    edges: np.ndarray  # the frames at which the clips begin, and then T
    rounding: float = 0.0  # as in `Footage`
    reach: Reach | None = None  # None lets every layer be anywhere

    @classmethod
    def from_video(
        cls,
        video: np.ndarray,
        mean: np.ndarray | float = 0.0,
        seen: np.ndarray | None = None,
        rounding: float = 0.0,
        edges: np.ndarray | None = None,
    ) -> "Series":
        """Centre a (time, row, col[, channel]) video. One already in this form is not copied."""
        frames = len(video)
        if seen is None or seen.all():
            visible = np.broadcast_to(True, (video[0].size, frames))
            hidden = False
        else:
            visible, hidden = _by_series(np.broadcast_to(seen, video.shape), bool), True
        values = np.moveaxis(video, 0, -1)
        in_form = values.flags.c_contiguous and values.dtype == float and not np.any(mean)
        if in_form and not (hidden and np.any(values, where=~visible.reshape(values.shape))):
            values = values.reshape(-1, frames)
        else:
            values = _by_series(video, float)
            values -= np.broadcast_to(mean, video.shape[1:]).reshape(-1, 1)
            if hidden:
                np.copyto(values, 0.0, where=~visible)
        present = visible.any(axis=0) if hidden else np.ones(frames, bool)
        count = visible.sum(axis=1).astype(float) if hidden else np.full(len(values), float(frames))
        complete = (count == present.sum()) & (count > 0)
        return cls(
            values=values,
            seen=visible,
            frame_shape=video.shape[1:],
            present=present,
            count=count,
            energy=np.vecdot(values, values),
            complete=complete,
            gappy=np.flatnonzero(~complete & (count > 0)),
            edges=np.array([0, frames]) if edges is None else edges,
            rounding=rounding,
        )

    @classmethod
    def of(cls, footage: Footage) -> "Series":
        given = footage.video, footage.pixel_mean, footage.seen()
        return cls.from_video(*given, footage.rounding, footage.edges)

    def completed(self, values: np.ndarray) -> "Series":
        """Other values, for all layers or for each, with no gaps in any series that is seen."""
        alive, frames = self.count > 0, self.n_frames
        values = values.reshape(-1, len(alive), frames)
        values = values[0] if len(values) == 1 else values
        return replace(
            self,
            values=values,
            seen=np.broadcast_to(alive[:, None], (len(alive), frames)),
            present=np.ones(frames, bool),
            count=alive * float(frames),
            energy=self.by_layer(np.vecdot(values, values).astype(float), values),
            complete=alive,
            gappy=self.gappy[:0],
        )

    def minus(self, signal: np.ndarray) -> "Series":
        values = (self.values - signal) * self.seen
        return replace(self, values=values, energy=np.vecdot(values, values))

    def weighted(self, tau: np.ndarray) -> "Series":
        """Give these complete series (M, T) precisions for their values.

        Each then has a Gram matrix of its own, as if it had gaps.
        """
        values, alive = self.values * tau, self.count > 0
        return replace(
            self,
            values=values,
            energy=self.by_layer(np.vecdot(values, self.values), values),
            seen=tau * alive[:, None],
            complete=np.zeros(len(alive), bool),
            gappy=np.flatnonzero(alive),
        )

    def of_layer(self, j: int) -> np.ndarray:
        """(M, T). Beyond the layer's reach the values are another layer's."""
        if self.values.ndim == 2:
            return self.values
        return self.values[self.reach.slot[j] if self.reach else j]

    def by_layer(self, sums: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Some `sums` of `values`, with a row for each layer if those have one for each slot."""
        return sums[self.reach.slot] if self.reach and values.ndim == 3 else sums

    def reach_of(self, n_layers: int) -> Reach:
        return self.reach or Reach.everywhere(n_layers, self.n_pixels)

    def within(self, layers: int | np.ndarray, pixels: np.ndarray) -> "Series":
        """Some pixels, (N,) bool, as one row, with the values of one layer or each of its own."""
        rows = np.flatnonzero(self.per_series(pixels))
        j = self.per_series(np.broadcast_to(layers, pixels.sum()))
        slots = (self.reach.slot[j] if self.reach else j,) if self.values.ndim == 3 else ()
        count, complete = self.count[rows], self.complete[rows]
        return replace(
            self,
            values=self.values[*slots, rows].astype(float, copy=False),
            seen=self.seen[rows],
            frame_shape=(1, int(pixels.sum()), *self.frame_shape[2:]),
            count=count,
            energy=self.energy[rows] if self.energy.ndim == 1 else self.energy[j, rows],
            complete=complete,
            gappy=np.flatnonzero(~complete & (count > 0)),
            reach=None,
        )

    def split(self, pixels: np.ndarray, cut: int, end: int) -> tuple["Series", "Series"]:
        """Split some pixels' series, as one row, at frame `cut`, and stop at `end`.

        Both parts are centred on the first.
        """
        y, seen = (
            np.moveaxis(x.reshape(self.n_pixels, *self.frame_shape[2:], -1)[pixels], -1, 0)[:, None]
            for x in (self.values, self.seen)
        )
        mean = y[:cut].sum(axis=0) / np.maximum(seen[:cut].sum(axis=0), 1)
        past, following = (
            Series.from_video(y[part], mean, seen[part], self.rounding)
            for part in (slice(cut), slice(cut, end))
        )
        return replace(past, edges=np.r_[self.edges[self.edges < cut], cut]), following

    @cached_property
    def holes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List the missing values of the series that are seen at all.

        For each it gives its series, its frame, and whether its pixel's later channels are missing
        too.
        """
        some = np.flatnonzero((self.count > 0) & (self.count < self.n_frames))
        rows, time = np.divmod(np.flatnonzero(~self.seen[some]), self.n_frames)
        rows, alone = some[rows], np.ones(len(rows), bool)
        for step in range(1, self.channels):
            has = rows % self.channels + step < self.channels
            later = rows[has] + step
            alone[has] &= ~self.seen[later, time[has]] & (self.count[later] > 0)
        return rows, time, alone

    @property
    def few_gaps(self) -> bool:
        """Whether the video is large and nearly whole, so that its gaps sway no parameter much."""
        values = np.count_nonzero(self.count) * self.n_frames
        return bool(values > LARGE and 0 < values - self.count.sum() < FEW * values)

    @property
    def least_noise(self) -> float:
        """The variance below which a model's noise would give an unbounded density."""
        return max(self.rounding, FLOOR * self.energy.sum() / max(self.count.sum(), 1))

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
        summed = self.seen[rows].astype(float) @ second.reshape(len(second), second[0].size)
        return summed.reshape(len(rows), *second.shape[1:])
