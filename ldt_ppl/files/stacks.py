"""Which pages of a TIFF make one video. tifffile gives the series, their axes and their times."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from tifffile import TIFF, TiffFile, TiffPageSeries

from ldt_ppl.errors import VideoFileError
from ldt_ppl.files.choices import Choices, how_to_select
from ldt_ppl.files.clip import Clip, Frames, truncated, warn
from ldt_ppl.files.tiffs import (
    MOST_PLANES,
    Page,
    check_page,
    full_size_pages,
    is_rgb,
    open_tiff,
    page_pixels,
    tags_of,
    unlogged,
)

AXIS_NAMES = TIFF.AXES_NAMES | {"Z": "z", "R": "position"}
SECONDS = {
    **dict.fromkeys(("second", "sec", "s"), 1.0),
    **dict.fromkeys(("millisecond", "msec", "ms"), 1e-3),
    **dict.fromkeys(("microsecond", "us", "µs"), 1e-6),
    **dict.fromkeys(("minute", "min"), 60.0),
    **dict.fromkeys(("hour", "h"), 3600.0),
    "day": 86400.0,
}


def _axes(series: TiffPageSeries) -> list[tuple[str, int]]:
    """The code and size of each axis along which the pages lie."""
    axes = [(code, size) for code, size in zip(series.axes, series.shape, strict=True) if size > 1]
    planes = series.size // series.keyframe.size
    while math.prod(size for _, size in axes) > planes:
        axes.pop()
    return axes


def _own_pages(tiff: TiffFile, series: TiffPageSeries) -> list[Page | None]:
    """OME may spread a series over several files. Each is read as one part of the recording."""
    return [page if page is not None and page.parent is tiff else None for page in series]


def _series(path: Path, tiff: TiffFile, choices: Choices) -> TiffPageSeries | None:
    """The one to read, or None to take all pages in their order."""
    if tiff.is_ome and len(tiff.pages) == 1:  # its series could open thousands of other files
        return None
    if len(tiff.series) == 1 and _is_stale(tiff, tiff.series[0]):
        return None
    stacks = [
        series
        for series in tiff.series
        if _axes(series) and not series.keyframe.is_reduced and any(_own_pages(tiff, series))
    ]
    if not stacks:
        return None
    plain = all(s.kind in ("generic", "uniform", "shaped") and not s.name for s in stacks)
    if len(tiff.series) > 1 and plain and "series" not in choices.left:
        alike = len({s.keyframe.shape for s in stacks}) == 1
        if alike and (moments := _as_moments(tiff, stacks)):
            return moments
        if alike and all(len(_axes(s)) == 1 and not s.is_truncated for s in stacks):
            if len(stacks) > 1 and stacks[0].kind == "shaped":
                warn(
                    f"{path} holds {len(stacks)} stacks, which are read one after another. If "
                    f"they are channels or positions, choose one with {how_to_select('series')}."
                )
            return None
    return stacks[choices.series([f"{s.name or s.axes} {s.shape}" for s in stacks])]


def _as_moments(tiff: TiffFile, stacks: list[TiffPageSeries]) -> TiffPageSeries | None:
    """One series over time, if each moment's channels were written as a stack."""
    first = stacks[0]
    same = all((s.axes, s.shape) == (first.axes, first.shape) for s in stacks)
    if not same or len(stacks) < 2 or "C" not in first.axes or "T" in first.axes:
        return None
    pages = [page for series in stacks for page in series]
    shape = (len(stacks), *first.shape)
    return TiffPageSeries(pages, shape, first.dtype, "T" + first.axes, parent=tiff)


def _is_stale(tiff: TiffFile, series: TiffPageSeries) -> bool:
    """Programs that add or drop pages often keep the description that counts them."""
    plain = series.kind in ("shaped", "imagej") and len(_axes(series)) == 1
    return plain and len(tiff.pages) not in (1, series.size // series.keyframe.size)


def _frame_planes(
    path: Path, series: TiffPageSeries, present: np.ndarray, choices: Choices
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the series' planes as (time, channel), and their indices along time."""
    axes = _axes(series)
    names = [f"axis{i}" if code in "QI" else AXIS_NAMES[code] for i, (code, _) in enumerate(axes)]
    planes = np.arange(len(present)).reshape([size for _, size in axes])
    moments = {}
    for axis, name in enumerate(names):
        if (index := choices.take(name, planes.shape[axis])) is not None:
            planes = planes.take([index], axis)
    for axis, name in enumerate(names):  # leave out what is all in other files
        others = tuple(other for other in range(planes.ndim) if other != axis)
        (moments[name],) = np.nonzero(present[planes].any(axis=others))
        planes = planes.take(moments[name], axis)
    if not planes.size:
        raise VideoFileError(f"{path} has none of the planes selected. Pass the file that does.")
    left = [name for name in names if len(moments[name]) > 1]
    # Writers call time Z, I, Q or even C as often as T.
    time = "time" if "time" in names else min(left or names, key=lambda name: name == "channel")
    few = len(moments.get("channel", ())) <= 4 and series.keyframe.samplesperpixel == 1
    if extra := [name for name in left if name != time and not (name == "channel" and few)]:
        raise VideoFileError(
            f"{path} has axes {series.axes} of sizes {series.shape}, so {len(moments[extra[0]])} "
            f"planes along {extra[0]} for each frame. Choose one with {how_to_select(extra[0])}."
        )
    planes = np.moveaxis(planes, names.index(time), 0).reshape(len(moments[time]), -1)
    whole = present[planes].all(axis=1)
    if not whole[:-1].all() or (np.diff(moments[time]) > 1).any():
        raise VideoFileError(
            f"{path} lacks planes that its metadata lists. If they are in another file, "
            f"choose one channel with {how_to_select('channel')}, or export one stack."
        )
    if not whole[-1]:
        warn(f"The last frame of {path} lacks a channel and was left out. Its recording broke off.")
    return planes[whole], moments[time][whole]


def _times(tiff: TiffFile, series: TiffPageSeries, moments: np.ndarray) -> np.ndarray:
    imagej = tiff.imagej_metadata or {}
    if "T" in series.axes and "T" in series.coords:
        times, unit = series.coords["T"][moments], series.coord_units.get("T", "s")
    elif "finterval" in imagej:  # ImageJ calls a plain stack's frames slices
        times, unit = moments * float(imagej["finterval"]), imagej.get("tunit", "s")
    else:
        return np.empty(0)
    return times * SECONDS.get(unit, np.nan)


def _read_plane(path: Path, pages: Sequence[Page | None], number: int, bare: bool) -> np.ndarray:
    """Above 4 GB, ImageJ describes only the first page, and the `bare` others follow it."""
    page = pages[0 if bare else number]
    assert page is not None
    file, key = page.parent.filehandle, tags_of(page)
    file.open()
    with unlogged(), closing(file):
        check_page(path, page)
        if bare:
            assert key.dtype is not None
            file.seek(page.dataoffsets[0] + number * key.nbytes)
            values = file.read_array(key.parent.byteorder + key.dtype.char, key.size)
        else:
            values = page.asarray(maxworkers=1)
        return page_pixels(path, values.reshape(key.shape), key, as_shown=False)


def tiff_clip(path: Path, choices: Choices) -> Clip:
    pages: Sequence[Page | None]
    with open_tiff(path) as tiff:
        first = tiff.pages.first
        check_page(path, first)
        series = _series(path, tiff, choices)
        bare = series is not None and series.is_truncated
        if series is None:
            pages = full_size_pages(tiff)
            if len(tiff.pages) == 1 < (tiff.imagej_metadata or {}).get("images", 1):
                raise truncated(path)
            planes, times = np.arange(len(pages))[:, None], np.empty(0)
        else:
            pages, first = _own_pages(tiff, series), series.keyframe
            if (count := series.size // first.size) > MOST_PLANES:
                raise ValueError(f"it states {count:,} planes")
            if bare and first.dataoffsets[0] + series.nbytes > tiff.filehandle.size:
                raise truncated(path)
            present = np.full(count, bare)  # a recording may stop before its stated end
            present[: len(pages)] = [page is not None for page in pages[:count]]
            planes, moments = _frame_planes(path, series, present, choices)
            times = _times(tiff, series, moments)

    def decode(chosen: range) -> Frames:
        for index in chosen:
            channels = [_read_plane(path, pages, number, bare) for number in planes[index]]
            yield f"frame {index}", np.concatenate(channels, axis=2)
        return None

    rgb = planes.shape[1] == 1 and is_rgb(first)
    step = np.diff(times).mean() if len(times) > 1 else 0
    return Clip(
        decode,
        len(planes),
        fps=float(f"{1 / step:.9g}") if step > 0 else None,
        times=lambda span: times[span.start : span.stop],
        rgb=rgb,
    )
