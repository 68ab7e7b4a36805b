"""Operations on one decoded frame, (row, col, channel)."""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from ldt_ppl.errors import InputError

LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601


def oriented(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply the orientation tag of EXIF and TIFF."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows, cols = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::rows, ::cols]


def without_alpha(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., :-1] if pixels.shape[2] in (2, 4) else pixels


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """(row, col) in the same dtype: the luma of three channels, or the mean of another number."""
    channels = pixels.shape[2]
    if channels == 1:
        return pixels[..., 0]
    grey = pixels @ (LUMA if channels == 3 else np.full(channels, 1 / channels))
    return (grey if pixels.dtype.kind == "f" else np.rint(grey)).astype(pixels.dtype)


def size_text(shape: tuple[int, ...]) -> str:
    return f"{shape[0]}×{shape[1]}"


def check_drawn_size(name: str, drawn: tuple[int, ...], *allowed: tuple[int, ...]) -> None:
    if drawn[:2] not in map(tuple, allowed):
        sizes = " or ".join(dict.fromkeys(map(size_text, allowed)))
        raise InputError(
            f"{name} is {size_text(drawn)} (rows×columns). "
            f"Draw it on a frame of the video, at {sizes}."
        )


def shrunk_shape(shape: tuple[int, ...], max_side: int | None) -> tuple[int, int]:
    scale = 1.0 if max_side is None else min(1.0, max_side / max(shape[:2]))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


@lru_cache(maxsize=8)
def _overlaps(old: int, new: int) -> csr_array:
    """(new, old): how much of each old cell lies in each new one, in whole units. A row sums to
    `old`, so a constant stays exactly itself."""
    cuts = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
    cells = (cuts[:-1] // old, cuts[:-1] // new)
    return csr_array((np.diff(cuts).astype(float), cells), shape=(new, old))


def _area_sums(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for size in shape:
        summed = _overlaps(len(pixels), size) @ pixels.reshape(len(pixels), -1)
        pixels = summed.reshape(size, *pixels.shape[1:]).swapaxes(0, 1)
    return pixels


def shrink(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The mean over each new pixel's area, as floats. It is NaN only where all of that area is."""
    area: np.ndarray | int = pixels.shape[0] * pixels.shape[1]
    dtype = np.result_type(pixels, np.float32)
    if pixels.dtype.kind == "f" and (missing := np.isnan(pixels)).any():
        pixels, area = np.where(missing, 0, pixels), _area_sums(~missing, shape)
    with np.errstate(invalid="ignore"):
        return (_area_sums(pixels, shape) / area).astype(dtype)
