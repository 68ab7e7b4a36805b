"""Measure and remove camera shake.

Frames are registered to their own mean, with each pixel weighted by how still it is once they are
lined up: first by whole pixels, and then by Gauss-Newton steps (Lucas and Kanade, 1981).
"""

from typing import Any

import cv2
import numpy as np
import xarray as xr
from scipy import ndimage

from ldt_ppl.camera.corrections import find_flaws, frames_in_use
from ldt_ppl.camera.exposure import regress_on_picture
from ldt_ppl.camera.statistics import average, ratio, sample_pixels, with_channels
from ldt_ppl.checks import yes_or_no
from ldt_ppl.errors import InputError, VideoWarning
from ldt_ppl.runtime.hooks import warn
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.runtime.threads import for_blocks, serial_blas
from ldt_ppl.video.footage import check_values, video_array

SMALLEST = 16  # pixels along each side
SIDE = 96  # frames are shrunk to about this for all but the last steps
PROBED = 32  # frames by which shake is measured; in fewer than half, a wave can pass for it
SLIGHT = 0.15  # pixels: a smaller shake is left alone
CALMER = 2.0  # how many times less a pixel must vary, or more, to count for a shift, or against


def measure_shake(video: Any) -> float:
    """Measure how far the camera shakes, as an sd along one axis in pixels.

    It is 0 unless the picture moves in a way that `stabilize` would remove.
    """
    array = video_array(video)
    check_values(array, ~np.isnan(array))
    probed = array[:: -(-len(array) // PROBED)]
    return shake_size(probed, find_flaws(probed, np.ones(array.shape[1:3], dtype=bool)))


def shake_size(video: np.ndarray, flaws: xr.Dataset) -> float:
    """`measure_shake` for a checked video whose flaws are known."""
    times = max(_shots(video, flaws), key=len)
    if len(times) < PROBED / 2 or min(video.shape[1:3]) < SMALLEST:
        return 0.0
    times = times[:: -(-len(times) // PROBED)]
    shifts, scene_moves = find_shifts(with_channels(video), times, ~_pinned(flaws))
    return 0.0 if scene_moves else float(np.sqrt(shifts.var(axis=0).mean()))


def stabilize(video: Any, *, force: bool = False) -> Any:
    """Remove camera shake: shift each frame so that the still parts of the scene stay in place.

    Shifts are found to a fraction of a pixel, up to about a tenth of the frame. Rotation and zoom
    are not removed. Bars and burnt-in text stay where they are. Motion that may be the scene's own
    is kept, with a warning: a steady drift, a regular vibration, and motion that part of the
    picture doesn't share.

    Parameters
    ----------
    video : array_like or DataArray
        (time, row, col[, channel]), as for `fit`. It is not changed.
    force : bool, default False
        Remove the motion of most of the picture, even if it may be the scene's own.

    Returns
    -------
    ndarray or DataArray
        The video in floats, in the same shape and units, with NaN along the edges where a frame
        didn't see the scene. A DataArray keeps its dims, coords and attrs.

    Raises
    ------
    InputError
        If there is one frame, or frames are smaller than 16×16 pixels.

    Examples
    --------
    >>> shifts = np.random.default_rng(0).integers(-2, 3, 20)
    >>> picture = ldt.datasets.rings(shape=(64, 64), random_seed=0)["video"].values[0]
    >>> steady = ldt.stabilize([np.roll(picture, shift, axis=1) for shift in shifts])
    """
    array, force = video_array(video, gaps=False), yes_or_no(force, "force")
    if len(array) < 2 or min(array.shape[1:3]) < SMALLEST:
        raise InputError(
            f"video has shape {array.shape}, too little to find shake in. "
            f"Pass several frames of at least {SMALLEST}×{SMALLEST} pixels."
        )
    dtype = np.result_type(array, np.float32)
    require_memory(6 * array.size * dtype.itemsize, "Stabilizing", "Use fewer or smaller frames.")
    result = np.array(array, dtype=dtype, order="C")
    check_values(result, ~np.isnan(result))
    with serial_blas():
        _line_up(with_channels(result), force)
    if not isinstance(video, xr.DataArray):
        return result
    labelled = video.copy(data=np.empty(video.shape, dtype))
    video_array(labelled, gaps=False)[:] = result  # a view, whatever the order of the dims
    return labelled


def _line_up(frames: np.ndarray, force: bool) -> None:
    flaws = find_flaws(frames, np.ones(frames.shape[1:3], dtype=bool))
    pinned = _pinned(flaws)
    for times in _shots(frames, flaws):
        shifts, scene_moves = find_shifts(frames, times, ~pinned, refine=True)
        if scene_moves and not force:
            warn(
                "Much of the picture moves together, but like a part of the scene and not like a "
                "shaking camera, so that motion was kept. Pass force=True to remove it.",
                VideoWarning,
            )
        elif shifts.any():
            for t, shift in zip(times, shifts, strict=True):
                moved = _moved_back(np.where(pinned[..., None], np.nan, frames[t]), shift)
                frames[t][~pinned] = moved[~pinned]
            _remove_ripple(frames.reshape(len(frames), -1), times, shifts)


def _shots(video: np.ndarray, flaws: xr.Dataset) -> list[np.ndarray]:
    times = frames_in_use(video, flaws)
    return np.split(times, np.flatnonzero(flaws["cut"].values[times]))


def _pinned(flaws: xr.Dataset) -> np.ndarray:
    """Mark the pixels that stay in place when the camera shakes, such as bars and logos.

    A logo is a small island of sharp edges that don't change at all.
    """
    picture, sd = (with_channels(flaws[x].values[None])[0].mean(axis=-1) for x in ("picture", "sd"))
    relief = ndimage.morphological_gradient(np.nan_to_num(picture, nan=float(average(picture))), 3)
    sharp = (relief > 0.4 * flaws.attrs["span"]) & (sd < 0.01 * relief)
    logo = ndimage.uniform_filter(1.0 * sharp, 3) > 0.4
    logo &= ~ndimage.binary_propagation(logo & _border(logo.shape, 1), mask=logo)
    logo = ndimage.binary_dilation(logo & (logo.mean() < 0.1), iterations=2)
    return logo | np.isnan(picture)


def _border(shape: tuple[int, ...], width: int) -> np.ndarray:
    border = np.ones(shape, dtype=bool)
    border[width:-width, width:-width] = False
    return border


def find_shifts(
    video: np.ndarray, times: np.ndarray, usable: np.ndarray, refine: bool = False
) -> tuple[np.ndarray, bool]:
    """Find how far down and right the picture lies in these frames.

    Returns the shifts, (time, 2), and whether they may be the scene's own motion. They are all 0
    unless they make the picture clearly stiller.
    """
    none, factor = np.zeros((len(times), 2)), max(1, round(min(usable.shape) / SIDE))
    if len(times) < 2 or not (small := _details(video, times, usable, factor)).size:
        return none, False
    if (shifts := _improved(small, none, True)).any():
        shifts = _improved(small, shifts, True)
    for _ in range(4):
        shifts = _improved(small, shifts, False)
        if factor * shifts.std(axis=0).max() < SLIGHT:
            return none, False
    before, lined_up = _variance(small), _lined_up(small, shifts)
    noise, picture = _variance(lined_up), np.nan_to_num(average(lined_up, 0))
    calmer, seen = before / noise, ~np.isnan(before + noise)
    # A pattern that swells and fades can be matched by shifts too, but it leaves no still picture.
    still = (calmer > CALMER) & (ndimage.uniform_filter(picture**2, 7) > 4 * noise)
    if still.sum() <= 0.15 * seen.sum():
        return none, False
    border = _border(seen.shape, min(seen.shape) // 6) & seen
    scene_moves = (
        np.sum(calmer < 1 / CALMER) > 0.01 * seen.sum()  # part of the picture stood still
        or still[border].sum() < 0.1 * border.sum()  # an object on a plain ground
        or _is_regular(times, shifts)
    )
    if refine and factor > 1:
        full, shifts = _details(video, times, usable, 1), factor * shifts
        return _improved(full, _improved(full, shifts, False), False), bool(scene_moves)
    return factor * shifts, bool(scene_moves)


def _is_regular(times: np.ndarray, shifts: np.ndarray) -> bool:
    """Whether a steady drift or one sinusoid is most of the motion."""
    steps = np.diff(shifts, axis=0)
    directions = ratio(steps, np.linalg.norm(steps, axis=1, keepdims=True))
    # Steps also show a flow that has left the reach of the search, and is matched piece by piece.
    if np.linalg.norm(directions.mean(axis=0)) > min(0.25 + 1.5 / len(steps) ** 0.5, 0.9):
        return True
    if len(times) < 12:
        return False
    shifts = shifts - shifts.mean(axis=0)
    total, t = np.sum(shifts**2), (times - times.mean()) / np.ptp(times)
    angles = 2 * np.pi * np.outer(np.arange(1.5, len(t) / 2, 0.125), t)
    waves = np.linalg.qr(np.dstack([np.cos(angles), np.sin(angles)]))[0]
    lines = np.sum((waves.mT @ shifts) ** 2, axis=(1, 2))  # what each frequency explains
    return bool(max(np.sum((t @ shifts) ** 2) / (t @ t), lines.max()) > 0.75 * total)


def _details(video: np.ndarray, times: np.ndarray, usable: np.ndarray, factor: int) -> np.ndarray:
    """Band-pass the grey frames, in units of their sd.

    That removes the finest scale, which aliases, and the broad ones, in which light changes. The
    result is empty if the sd is 0.
    """
    rows, cols = (size // factor for size in usable.shape)
    details = np.empty((len(times), rows, cols))
    for detail, t in zip(details, times, strict=True):
        grey = np.where(usable, video[t].mean(axis=-1, dtype=float), np.nan)
        grey = cv2.resize(
            grey[: rows * factor, : cols * factor], (cols, rows), interpolation=cv2.INTER_AREA
        )
        both = np.dstack([np.nan_to_num(grey), ~np.isnan(grey)])
        fine, broad = (ratio(*cv2.GaussianBlur(both, (0, 0), sd).T).T for sd in (0.7, 2.5))
        detail[:] = fine - broad + 0 * grey
    sd = np.sqrt(average(details**2))
    return (details / sd).astype(np.float32) if sd > 0 else details[:0]


def _variance(frames: np.ndarray) -> np.ndarray:
    """Of each pixel over time, averaged with its neighbours'."""
    own = average((frames - average(frames, 0)) ** 2, 0)
    return ndimage.uniform_filter(np.nan_to_num(own, nan=float(average(own))), 3) + 0 * own + 1e-4


def _lined_up(frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return np.array([_moved_back(*pair) for pair in zip(frames, shifts, strict=True)])


def _improved(frames: np.ndarray, shifts: np.ndarray, search: bool) -> np.ndarray:
    """Better shifts: by a search over whole pixels, or by one Gauss-Newton step."""
    lined_up = _lined_up(frames, shifts)
    picture, noise = average(lined_up, 0), _variance(lined_up)
    if search:
        reach = max(1, int(0.15 * min(picture.shape)))
        shifts = np.array([whole_shift(frame, picture, noise, reach) for frame in frames])
        return shifts - np.rint(np.median(shifts, axis=0))
    at = sample_pixels(~np.isnan(picture), (*frames.shape, 1))
    slopes = [(slope[at], 1.0) for slope in np.gradient(picture)]
    gain, _, *steps = regress_on_picture(lined_up[:, *at], picture[at], noise[at], slopes)
    shifts = shifts - np.clip(np.hstack(steps) / np.maximum(gain, 0.5), -1, 1)
    return shifts - np.median(shifts, axis=0)


def whole_shift(
    frame: np.ndarray, picture: np.ndarray, noise: np.ndarray, reach: int, clearly: float = 1.0
) -> tuple[int, int]:
    """By how many whole pixels, down and right, a grey frame shows the picture moved.

    The shift has the highest correlation, with pixels weighted by the inverse of their variance
    `noise`. It is 0 unless it cuts 1 - correlation to the share `clearly`.
    """
    weights = np.nan_to_num(1 / (noise + 0 * picture)).astype(np.float32)
    if not weights.any():
        return 0, 0
    weights /= weights.sum()
    pattern = np.nan_to_num(picture - np.nansum(weights * picture)).astype(np.float32)
    image = np.pad(np.nan_to_num(frame - average(frame)).astype(np.float32), reach, "edge")
    mean, square, product = (
        cv2.matchTemplate(moved, fixed, cv2.TM_CCORR)
        for moved, fixed in ((image, weights), (image**2, weights), (image, weights * pattern))
    )
    cost = 1 - ratio(product, np.sqrt(np.abs(square - mean**2) * np.sum(weights * pattern**2)))
    down, right = np.unravel_index(cost.argmin(), cost.shape)
    if not cost[down, right] < clearly * cost[reach, reach] - 1e-4:
        return 0, 0
    return int(down) - reach, int(right) - reach


def _moved_back(frame: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The frame read at (row, col) + `shift`; NaN where that lies outside it or in a gap."""
    gaps = np.isnan(frame)
    if gaps.all() or not shift.any():
        return frame
    if gaps.any():  # filled, so that a gap doesn't spread by the filter's width
        nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
        frame = frame[tuple(nearest)]
    # OpenCV's own Lanczos rounds a shift to 1/32 of a pixel, which leaves sharp edges flickering.
    whole = np.rint(shift)
    taps = np.arange(-4, 5) - (shift - whole)[:, None]
    weights = np.sinc(taps) * np.sinc(taps / 4) * (np.abs(taps) < 4)
    down, across = weights / weights.sum(axis=1, keepdims=True)
    moved = cv2.sepFilter2D(frame, -1, across, down, borderType=cv2.BORDER_REPLICATE)
    size = frame.shape[1::-1]
    moved = cv2.warpAffine(moved, np.c_[np.eye(2), -whole[::-1]], size, flags=cv2.INTER_NEAREST)
    seen = cv2.warpAffine((~gaps).astype(np.float32), np.c_[np.eye(2), -shift[::-1]], size)
    moved[seen < 0.9] = np.nan
    return moved.reshape(frame.shape)


def _remove_ripple(series: np.ndarray, times: np.ndarray, shifts: np.ndarray) -> None:
    """Regress the flicker that interpolation leaves out of (time, series) values.

    Sharp edges can't be interpolated exactly, so they flicker in step with the fraction of a pixel
    by which each frame was moved.

    The regression is on changes between frames, which slow motion hardly affects. It is shrunk to
    nothing where it explains no more than chance, or has too few frames.
    """
    waves = np.hstack([np.sin(2 * np.pi * shifts), np.cos(2 * np.pi * shifts)])
    waves -= waves.mean(axis=0)
    steps, n = np.diff(waves, axis=0), waves.shape[1]
    products = (steps[:, :, None] * steps[:, None]).reshape(len(steps), -1)

    def clean(block: slice) -> None:
        values = series[times, block].astype(float)
        change = np.diff(values, axis=0).T
        seen, change = ~np.isnan(change), np.nan_to_num(change)
        cross = change @ steps
        normal = (seen @ products).reshape(-1, n, n) + 0.1 * np.eye(n)
        slopes = np.linalg.solve(normal, cross[..., None])[..., 0]
        explained, free = np.vecdot(slopes, cross), seen.sum(axis=1) - n
        chance = ratio(n * (np.vecdot(change, change) - explained), free)
        share = (free > n + 2) * ratio(np.maximum(explained - 2 * chance, 0), explained)
        series[times, block] = values - waves @ (slopes * share[:, None]).T

    for_blocks(clean, series.shape[1])
