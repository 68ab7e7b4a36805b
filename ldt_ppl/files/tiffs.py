"""TIFF images and stacks, through tifffile."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from ldt_ppl.errors import VideoFileError
from ldt_ppl.files.clip import Clip, Frames, select, truncated
from ldt_ppl.files.pixels import oriented, without_alpha

TIFF_SUFFIXES = (".tif", ".tiff")


@contextmanager
def _open(path: Path) -> Iterator[TiffFile]:
    """tifffile logs a broken chain of pages and goes on with those before the break."""

    def silence(record: object) -> bool:
        return False

    tifffile.logger().addFilter(silence)
    try:
        with path.open("rb") as file, TiffFile(file) as tiff:
            last = tiff.pages[-1]
            ends = np.add(last.dataoffsets, last.databytecounts)
            file.seek(tiff.pages.next_page_offset or 0)
            (following,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
            if following or ends.max(initial=0) > tiff.filehandle.size:
                raise truncated(path)
            if (compression := tiff.pages.first.compression) not in tifffile.TIFF.DECOMPRESSORS:
                raise VideoFileError(
                    f"{path} uses {getattr(compression, 'name', compression)} compression. "
                    "Run `pip install imagecodecs`, or save it without compression."
                )
            yield tiff
    finally:
        tifffile.logger().removeFilter(silence)


def _pixels(values: np.ndarray, page: TiffPage) -> np.ndarray:
    """A page's stored values as they are shown: upright, in grey or RGB, and perhaps alpha."""
    pixels = np.moveaxis(values, 0, -1) if page.axes.startswith("S") else np.atleast_3d(values)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colors = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        pixels = colors.astype(np.uint8)[pixels[..., 0].astype(int)]
    elif page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = ((1 << page.bitspersample) - 1 - pixels).astype(pixels.dtype)
    return oriented(pixels, page.tags.valueof("Orientation", 1))


def _pages(tiff: TiffFile) -> list:
    """Without thumbnails."""
    pages: list = list(tiff.pages)
    return [page for page in pages if not page.keyframe.is_reduced] or pages


def tiff_image(path: Path) -> np.ndarray:
    with _open(path) as tiff:
        page, *others = _pages(tiff)
        if others:
            raise VideoFileError(
                f"{path} is a stack of {len(others) + 1} images, where one is expected. "
                "Pass a stack by itself as the video, or save one image per file."
            )
        return _pixels(page.asarray(), page.keyframe)


def _channels(path: Path, tiff: TiffFile) -> int:
    """How many consecutive pages make one frame."""
    series = tiff.series[0]
    axes = [
        (a, n) for a, n in zip(series.axes, series.shape, strict=True) if a not in "YXS" and n > 1
    ]
    if len(axes) < 2:  # whatever its name: writers call the only axis C, Z, I or Q as often as T
        return 1
    if len(axes) == 2 and axes[1][0] == "C" and axes[1][1] <= 4 and "S" not in series.axes:
        return axes[1][1]
    raise VideoFileError(
        f"{path} has axes {series.axes} of sizes {series.shape}. "
        "Save one plane over time, with at most 4 channels."
    )


def _planes(path: Path, tiff: TiffFile) -> np.ndarray | None:
    """Above 4 GB, ImageJ describes only the first page and lays the rest out after it."""
    series, page = tiff.series[0], tiff.pages.first
    stated = (tiff.imagej_metadata or {}).get("images", 1)
    if len(tiff.pages) > 1 or max(stated, series.size // page.size) == 1:
        return None
    if series.dataoffset is None or series.size < stated * page.size:
        raise truncated(path)
    dtype = series.dtype.newbyteorder(tiff.byteorder)
    shape = (series.size // page.size, *page.shape)
    return np.memmap(path, dtype, "r", series.dataoffset, shape)


def tiff_clip(path: Path, frames: slice) -> Clip:
    with _open(path) as tiff:
        channels, planes = _channels(path, tiff), _planes(path, tiff)
        places = [page.index for page in _pages(tiff)]
    chosen = select(path, frames, len(places if planes is None else planes) // channels)

    def plane(tiff: TiffFile, index: int) -> np.ndarray:
        if planes is not None:
            return without_alpha(_pixels(planes[index], tiff.pages.first))
        page = tiff.pages[places[index]]
        return without_alpha(_pixels(page.asarray(), page.keyframe))

    def decode() -> Frames:
        with _open(path) as tiff:
            for index in chosen:
                parts = [plane(tiff, index * channels + d) for d in range(channels)]
                yield f"frame {index}", np.concatenate(parts, axis=2)

    return Clip(decode(), len(chosen))
