"""Join the foreground of successive frames into events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

from ldt_ppl.checks import whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.video.coordinates import source_box

MIN_FRAMES = 3
GAP = 5  # frames for which an event may go unseen
NEAR = 3  # pixels between the boxes of one event's parts, and one for each frame between
COLUMNS = {
    **dict.fromkeys(["first_frame", "last_frame", "top", "left", "bottom", "right"], int),
    **{"size": int, "layer": int, "surprise": float, "first_seconds": float, "last_seconds": float},
}


@dataclass(eq=False)
class _Event:
    began: int  # the index of its first frame
    first: tuple[int, float]  # a frame's number and time in the source
    last: tuple[int, float]
    box: np.ndarray  # (top, left, bottom, right) around all of it
    recent: list[tuple[int, np.ndarray]]  # the index and the box of each of its latest parts
    layers: Counter
    surprise: float
    size: int = 0  # in its largest earlier frame
    now: int = 0  # in this frame

    def touches(self, index: int, box: np.ndarray) -> bool:
        return any(
            max(*(old[:2] - box[2:]), *(box[:2] - old[2:])) <= NEAR + index - when
            for when, old in self.recent
        )

    def absorb(self, other: "_Event") -> None:
        self.began, self.first = min((self.began, self.first), (other.began, other.first))
        self.box = np.r_[np.minimum(self.box, other.box)[:2], np.maximum(self.box, other.box)[2:]]
        self.recent += other.recent
        self.layers += other.layers
        self.surprise = float(np.fmax(self.surprise, other.surprise))
        self.size, self.now = max(self.size, other.size), self.now + other.now


class Events:
    """Takes one frame at a time. Between frames it keeps only a few numbers for each event.

    `box` is the frames' place in the source, as from `source_box`.
    """

    def __init__(self, labels: np.ndarray, box: np.ndarray, min_frames: int = MIN_FRAMES) -> None:
        self._labels, self._origin = labels, box[:, 0]
        self._scale = (box[:, 1] - box[:, 0]) / labels.shape
        self._min_frames, self._index, self._timed = min_frames, 0, False
        self._open: list[_Event] = []
        self._rows: list[tuple] = []

    def add(
        self, number: int, seconds: float, foreground: np.ndarray, surprise: np.ndarray
    ) -> None:
        """`seconds` is NaN if the frame's time is unknown."""
        now, self._timed = (number, seconds), not np.isnan(seconds)
        index, parts = self._index, ndimage.label(foreground, np.ones((3, 3)))[0]
        for part, window in enumerate(ndimage.find_objects(parts), 1):
            mine = parts[window] == part
            box = np.array([side.start for side in window] + [side.stop for side in window])
            found, counts = np.unique(self._labels[window][mine], return_counts=True)
            layers = Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))
            peak = float(surprise[window][mine].max())
            event = _Event(index, now, now, box, [(index, box)], layers, peak, 0, mine.sum())
            for other in [other for other in self._open if other.touches(index, box)]:
                event.absorb(other)
                self._open.remove(other)
            self._open.append(event)
        for event in list(self._open):
            latest = max(when for when, _ in event.recent)
            event.recent = [(when, box) for when, box in event.recent if when == latest]
            event.size, event.now = max(event.size, event.now), 0
            if index - latest > GAP:
                self._open.remove(event)
                self._rows += self._row(event)
        self._index += 1

    def _row(self, event: _Event) -> list[tuple]:
        """One row, or none for an event that is too brief."""
        if event.recent[0][0] - event.began + 1 < self._min_frames:
            return []
        start, end = np.sort(self._origin + event.box.reshape(2, 2) * self._scale, 0).round(4)
        size, layer = round(event.size * abs(self._scale.prod())), event.layers.most_common(1)[0][0]
        frames, seconds = zip(event.first, event.last, strict=True)
        return [(*frames, *np.floor(start), *np.ceil(end), size, layer, event.surprise, *seconds)]

    def table(self) -> pd.DataFrame:
        rows = self._rows + [row for event in self._open for row in self._row(event)]
        table = pd.DataFrame(sorted(rows), columns=list(COLUMNS)).astype(COLUMNS)
        table = table if self._timed else table.drop(columns=["first_seconds", "last_seconds"])
        return table.rename_axis("event")


def find_events(
    watch: xr.Dataset | Iterable[xr.Dataset], *, min_frames: int = MIN_FRAMES
) -> pd.DataFrame:
    """Tabulate the things that came and went, in the order of their first frames.

    Parts that lie within a few pixels and a few frames of each other are one event, so two
    intruders who meet are one too.

    Parameters
    ----------
    watch : xarray.Dataset or iterable of them
        What `Fit.monitor` returned, or the frames of `Fit.monitor_stream`, which are then taken in
        constant memory.
    min_frames : int, default 3
        Leave out what is over in fewer frames.

    Returns
    -------
    pandas.DataFrame
        A row for each event: `first_frame` and `last_frame`, in the source's numbering; the box
        that holds it, as `[top:bottom, left:right]` of the source's frames; `size`, its largest
        area in one frame, in the source's pixels; the `layer` that it covered most; and its highest
        `surprise`, in nats. If the frame rate is known, `first_seconds` and `last_seconds` are
        those two frames' times in the source.

    Raises
    ------
    InputError
        If `watch` is anything else.

    Examples
    --------
    >>> events = ldt.find_events(fit.monitor_stream("river.mp4"))
    """
    min_frames, events = whole_number(min_frames, "min_frames"), None
    for index, frame in enumerate(_frames(watch)):
        foreground = frame["foreground"].transpose("row", "col").values.astype(bool)
        if events is None:
            labels = _image(frame, "labels", -1)
            one = frame["foreground"].drop_vars("time", errors="ignore").expand_dims("time")
            events = Events(labels, source_box(one.assign_attrs(frame.attrs)), min_frames)
        when = int(frame.get("frame", index)), float(frame.get("seconds", np.nan))
        events.add(*when, foreground, _image(frame, "surprise", np.nan))
    return (events or Events(np.zeros((1, 1)), np.zeros((2, 2)))).table()


def _image(frame: xr.Dataset, name: str, absent: float) -> np.ndarray:
    if name in frame.variables:
        return frame[name].transpose("row", "col").values
    return np.full((frame.sizes["row"], frame.sizes["col"]), absent)


def _frames(watch: Any) -> Iterator[xr.Dataset]:
    several = isinstance(watch, Iterable) and not isinstance(watch, xr.Dataset)
    for item in watch if several else [watch]:
        found = item.get("foreground") if isinstance(item, xr.Dataset) else None
        if found is None or set(found.dims) - {"time"} != {"row", "col"}:
            raise InputError(
                "watch has no `foreground` with dims (time, row, col). Pass what fit.monitor or "
                "fit.monitor_stream returned."
            )
        if "time" in item.dims:
            yield from (item.isel(time=t) for t in range(item.sizes["time"]))
        else:
            yield item
