"""`stabilize`."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from ldt_ppl.camera.corrections import find_flaws
from ldt_ppl.camera.measures import ratio, shrunk, with_channels
from ldt_ppl.camera.registration import find_shifts, moved_back
from ldt_ppl.errors import InputError
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.runtime.threads import for_blocks, serial_blas
from ldt_ppl.video.footage import check_values, video_array

SMALLEST = 16  # pixels along each side
STEADY = 0.05  # pixels; a clip that strays less is left alone
RIPPLE_FRAMES = 12  # the fewest from which four coefficients for each pixel can be learnt


def stabilize(video: Any) -> Any:
    """Remove camera shake: shift each frame so that the still parts of the scene stay in place.

    Shifts are found to a fraction of a pixel, up to about a tenth of the frame. Rotation and zoom
    are not removed. Bars and burnt-in text stay where they are.

    Args:
        video: (time, row, col[, channel]), as for `fit`. It is not changed.

    Returns:
        The video in floats, in the same shape and units, with NaN along the edges where a frame
        didn't see the scene. A DataArray keeps its dims, coords and attrs.

    Example:
        >>> fit = ldt.fit(ldt.stabilize(video), 3)
    """
    array = video_array(video)
    if len(array) < 2 or min(array.shape[1:3]) < SMALLEST:
        raise InputError(
            f"video has shape {array.shape}, too little to find shake in. "
            f"Pass several frames of at least {SMALLEST}×{SMALLEST} pixels."
        )
    dtype = np.result_type(array, np.float32)
    require_memory(2.5 * array.size * dtype.itemsize, "Stabilizing", "Use fewer or smaller frames.")
    result = np.array(array, dtype=dtype, order="C")
    check_values(result, ~np.isnan(result))
    with serial_blas():
        _line_up(with_channels(result))
    if not isinstance(video, xr.DataArray):
        return result
    labelled = video.copy(data=np.empty(video.shape, dtype))
    video_array(labelled)[:] = result  # a view, whatever the order of the dims
    return labelled


def _line_up(frames: np.ndarray) -> None:
    flaws = find_flaws(frames, np.ones(frames.shape[1:3], dtype=bool))
    pinned = _pinned(flaws)[..., None]
    shots = np.split(np.arange(len(frames)), np.flatnonzero(flaws["cut"].values))
    for shot in shots:
        times = shot[~flaws["dropped"].values[shot]]
        shifts = find_shifts(frames, times, ~pinned, flaws.attrs["shake"] > 0)
        if np.abs(shifts).max() < STEADY:
            continue
        for t, shift in zip(times, shifts, strict=True):
            moved = moved_back(np.where(pinned, np.float64(np.nan), frames[t]), shift)
            np.copyto(frames[t], moved, where=~pinned)
        if len(times) >= RIPPLE_FRAMES:
            _remove_ripple(frames.reshape(len(frames), -1), times, shifts)


def _pinned(flaws: xr.Dataset) -> np.ndarray:
    """What belongs to the frame and not to the scene, such as an edge that doesn't shake."""
    pinned = flaws["ignored"].values > 0
    if shake := flaws.attrs["shake"]:
        picture, sd = (shrunk(flaws[name].values, 1) for name in ("picture", "sd"))
        relief = ndimage.morphological_gradient(np.nan_to_num(picture, nan=np.nanmean(picture)), 3)
        sharp = relief > 0.15 * flaws.attrs["span"] * flaws.sizes["channel"]
        logo = sharp & (sd < 0.03 * min(shake, 1) * relief)
        pinned |= ndimage.binary_dilation(ndimage.uniform_filter(1.0 * logo, 3) > 0.4, iterations=2)
    return pinned


def _remove_ripple(series: np.ndarray, times: np.ndarray, shifts: np.ndarray) -> None:
    """Sharp edges can't be interpolated exactly, so they still flicker, in step with the fraction
    of a pixel by which each frame was moved. Regress that out of the (time, series) values.

    The regression is on changes between frames, which slow motion hardly affects, and is shrunk to
    nothing where it explains no more than chance.
    """
    waves = np.hstack([np.sin(2 * np.pi * shifts), np.cos(2 * np.pi * shifts)])
    waves -= waves.mean(axis=0)
    steps, n = np.diff(waves, axis=0), waves.shape[1]
    products = (steps[:, :, None] * steps[:, None]).reshape(len(steps), -1)

    def clean(block: slice) -> None:
        values = series[times, block].astype(float)
        change = np.diff(values, axis=0).T
        seen, change = ~np.isnan(change), np.nan_to_num(change)
        shared = change @ steps
        normal = (seen @ products).reshape(-1, n, n) + 0.1 * np.eye(n)
        slopes = np.linalg.solve(normal, shared[..., None])[..., 0]
        explained, free = np.vecdot(slopes, shared), seen.sum(axis=1) - n
        chance = ratio(n * (np.vecdot(change, change) - explained), free)
        share = (free > n) * ratio(np.maximum(explained - 2 * chance, 0), explained)
        series[times, block] = values - waves @ (slopes * share[:, None]).T

    for_blocks(clean, series.shape[1])
