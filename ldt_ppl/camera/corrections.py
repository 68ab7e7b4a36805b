"""Find a clip's flaws, take them out, and put a result back into the source's units.

The record of what was found is a Dataset:

    gain, offset   (time[, channel])      source = gain · corrected + offset
    dropped        (time)                 a blank or flashed frame, taken as missing
    cut            (time)                 the first frame of another shot; only reported
    ignored        (row, col)             0, or BAR, HOT or OVERLAY: taken as missing
    steady         (row, col)             doesn't follow the exposure, so is not corrected for it
    picture, sd    (row, col[, channel])  of the corrected clip; new frames are held against them
    attrs          span, floor and ceiling of the values, and the share that is usually clipped;
                   shake, in pixels, which is only reported
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from ldt_ppl.camera.bars import find_bars
from ldt_ppl.camera.clocks import find_clocks
from ldt_ppl.camera.exposure import Exposure, exposure_against, find_exposure
from ldt_ppl.camera.frames import FLAT, blank_frames, contrast, flashes_and_cuts
from ldt_ppl.camera.hot import find_hot_pixels
from ldt_ppl.camera.measures import Sample, Summary, average, quantile, with_channels
from ldt_ppl.camera.shake import find_shake
from ldt_ppl.video.footage import VIDEO_DIMS

BAR, HOT, OVERLAY = 1, 2, 3
FEWEST_FRAMES = 8  # with fewer, or with
FEWEST_PIXELS = 100  # fewer of these, chance looks like a flaw
DIMMEST = 0.25  # of the usual gain; correcting a dimmer frame would only raise its noise
BURNT = 0.5  # the most of a frame's pixels that a change of exposure may clip
NEAR = 0.004  # of the span: this close to the floor or the ceiling, a value is clipped


def find_flaws(video: np.ndarray, inside: np.ndarray) -> xr.Dataset:
    """The corrections for a checked (time, row, col[, channel]) video, judged by `inside`."""
    frames = with_channels(video)
    summary = Summary.of(frames, inside)
    found = no_corrections(video)
    if len(video) >= FEWEST_FRAMES and summary.seen.sum() >= FEWEST_PIXELS and summary.span > 0:
        summary = _find_missing(frames, summary, found)
        summary = _find_exposure(frames, summary, found)
        kept = np.flatnonzero(~found["dropped"].values)
        found.attrs["shake"] = find_shake(frames, kept, summary.seen & ~found["steady"].values)
    dims, shape = VIDEO_DIMS[1 : video.ndim], video.shape[1:]
    return found.assign(
        picture=(dims, summary.mean.reshape(shape)), sd=(dims, summary.sd.reshape(shape))
    )


def no_corrections(video: np.ndarray) -> xr.Dataset:
    """Corrections that leave this video, and the frames that follow it, as they are."""
    by_frame = ("time", *VIDEO_DIMS[3 : video.ndim]), (len(video), *video.shape[3:])
    return xr.Dataset(
        {
            "gain": (by_frame[0], np.ones(by_frame[1])),
            "offset": (by_frame[0], np.zeros(by_frame[1])),
            "dropped": ("time", np.zeros(len(video), dtype=bool)),
            "cut": ("time", np.zeros(len(video), dtype=bool)),
            "ignored": (("row", "col"), np.zeros(video.shape[1:3], dtype=np.int8)),
            "steady": (("row", "col"), np.zeros(video.shape[1:3], dtype=bool)),
        },
        attrs={"span": 0.0, "floor": -np.inf, "ceiling": np.inf, "clipped": 0.0, "shake": 0.0},
    )


def _find_missing(frames: np.ndarray, summary: Summary, found: xr.Dataset) -> Summary:
    """Fill in `dropped`, `cut` and `ignored`; return the summary of what is left."""
    dropped, cut, ignored = (found[name].values for name in ("dropped", "cut", "ignored"))
    sample = Sample.of(summary.seen & ~find_bars(summary), frames.shape[3], len(frames))
    values = sample.take(frames)
    present = ~np.isnan(values).all(axis=(1, 2))
    dropped[:] = blank_frames(values, summary.span)
    if (rest := present & ~dropped).sum() >= FEWEST_FRAMES:
        dropped[rest], cut[rest] = flashes_and_cuts(values[rest], summary.span)
    kept = np.flatnonzero(present & ~dropped)
    if len(kept) < FEWEST_FRAMES // 2:
        dropped[:] = False
        return summary
    if dropped.any():
        summary = Summary.of((frames[t] for t in kept), summary.seen)
    ignored[find_hot_pixels(summary, len(kept))] = HOT
    shot = max(np.split(kept, np.flatnonzero(cut[kept])), key=len)
    ignored[find_clocks(frames, shot, summary.without(ignored > 0)) & summary.seen] = OVERLAY
    ignored[find_bars(summary)] = BAR
    if not summary.without(ignored > 0).moves:  # they are all that there is to see
        ignored[:] = 0
    return summary.without(ignored > 0)


def _find_exposure(frames: np.ndarray, summary: Summary, found: xr.Dataset) -> Summary:
    """Fill in `gain`, `offset` and `steady`; return the summary of the corrected clip."""
    sample = Sample.of(summary.seen, frames.shape[3], len(frames))
    values, span = sample.take(frames), summary.span
    kept = ~found["dropped"].values & ~np.isnan(values).all(axis=(1, 2))
    values = values[kept]
    if not span > 0:
        return summary
    found.attrs["span"] = span
    for name, end in (("floor", np.nanmin(values)), ("ceiling", np.nanmax(values))):
        if np.mean(np.abs(values - end) < 1e-4 * span) > 1e-3:  # values pile up there
            found.attrs[name] = float(end)
    unclipped = _unclipped(values, found)
    clipped = np.mean(np.isnan(unclipped) & ~np.isnan(values), axis=(1, 2))
    found.attrs["clipped"] = float(np.median(clipped))
    if found["cut"].any() or kept.sum() < FEWEST_FRAMES:
        return summary
    if (exposure := find_exposure(unclipped / span, sample.tiles)) is None:
        return summary
    dim = exposure.gain.min(axis=(1, 2)) < DIMMEST * np.quantile(exposure.gain, 0.9)
    lost = dim | (clipped > found.clipped + BURNT)
    if lost.mean() > 0.5:
        return summary
    _record(found, np.flatnonzero(kept), exposure, lost)
    evened = (
        (_unclipped(frame, found) - offset) / gain
        for frame, gain, offset, dropped in _by_frame(frames, found)
        if not dropped
    )
    after = Summary.of(evened, summary.seen)
    steady = ~(after.sd < 2 * summary.sd).any(axis=-1) & summary.seen
    found["steady"].values[:] = steady
    return after.replaced(steady[..., None] | np.isnan(after.mean), summary)


def _record(found: xr.Dataset, times: np.ndarray, exposure: Exposure, lost: np.ndarray) -> None:
    found["dropped"].values[times[lost]] = True
    for name, array in (("gain", exposure.gain), ("offset", exposure.offset * found.span)):
        found[name].values[times[~lost]] = array[~lost].reshape(-1, *found[name].shape[1:])


def _unclipped(values: np.ndarray, corrections: xr.Dataset) -> np.ndarray:
    at_floor, at_ceiling = _clipped(values, corrections)
    return np.where(at_floor | at_ceiling, np.float64(np.nan), values)


def _clipped(values: np.ndarray, corrections: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    span, floor, ceiling = (np.float64(corrections.attrs[x]) for x in ("span", "floor", "ceiling"))
    near = NEAR * span
    at_floor, at_ceiling = (
        (end - near <= values) & (values <= end + near) for end in (floor, ceiling)
    )
    return at_floor, at_ceiling


def _by_frame(frames: np.ndarray, corrections: xr.Dataset) -> Iterator[tuple[np.ndarray, ...]]:
    columns = (corrections[name].values for name in ("gain", "offset", "dropped"))
    return zip(frames, *columns, strict=True)


def changes_exposure(corrections: xr.Dataset) -> bool:
    return bool((corrections["gain"].values != 1).any() or corrections["offset"].values.any())


def corrected(video: np.ndarray, corrections: xr.Dataset) -> np.ndarray:
    """The video at its usual exposure, with NaN for dropped frames and ignored pixels.
    If there is nothing to correct, it is `video` itself."""
    ignored, steady = corrections["ignored"].values > 0, corrections["steady"].values
    if not (changes_exposure(corrections) or ignored.any() or corrections["dropped"].values.any()):
        return video
    result = video.astype(np.result_type(video, np.float32))
    for frame, gain, offset, dropped in _by_frame(result, corrections):
        if dropped:
            frame[:] = np.nan
        elif np.any(gain != 1) or np.any(offset):
            at_floor, at_ceiling = _clipped(frame, corrections)
            even, picture = (frame - offset) / gain, corrections["picture"].values
            # A clipped value is only a bound, so the pixel's usual value stands if it is beyond.
            np.fmin(even, picture, out=even, where=at_floor)
            np.fmax(even, picture, out=even, where=at_ceiling)
            even[steady] = frame[steady]
            frame[:] = even
        frame[ignored] = np.nan
    return result


def restored(values: np.ndarray, corrections: xr.Dataset, *, spread: bool = False) -> np.ndarray:
    """Corrected frames at the source's exposure again. With `spread`, they are sds."""
    if not changes_exposure(corrections):
        return values
    steady, result = corrections["steady"].values, values.astype(float)
    for frame, gain, offset, _ in _by_frame(result, corrections):
        exposed = frame * gain if spread else frame * gain + offset
        exposed[steady] = frame[steady]
        frame[:] = exposed
    return result


def following(frames: np.ndarray, corrections: xr.Dataset) -> xr.Dataset:
    """The corrections for later frames of the same camera, at the exposure of the earlier ones.
    Each frame is judged alone, so it makes no difference how many come at once."""
    kept = corrections.drop_dims("time")
    found = no_corrections(frames).assign(kept.data_vars).assign_attrs(kept.attrs, shake=0.0)
    if not (span := corrections.attrs["span"]):
        return found
    picture, sd = (with_channels(corrections[name].values[None])[0] for name in ("picture", "sd"))
    usable = ~np.isnan(picture).all(axis=-1) & ~corrections["steady"].values
    sample = Sample.of(usable, picture.shape[-1])
    picture, sd, expected = sample.take(picture), sample.take(sd), changes_exposure(corrections)
    for t, frame in enumerate(with_channels(frames)):
        values = sample.take(frame)[None]
        if np.isnan(values).all():
            continue
        unclipped = _unclipped(values, found)
        exposure = exposure_against(
            unclipped / span, picture / span, (sd / span) ** 2, sample.tiles, expected
        )
        clipped = np.mean(np.isnan(unclipped) & ~np.isnan(values))
        far = quantile((np.abs(values - picture) - 3 * sd).ravel(), 0.9) > 0
        blank = far & (contrast(values) < FLAT * np.hypot(contrast(picture), average(sd)))
        lost = blank | (exposure.gain.min() < DIMMEST) | (clipped > found.clipped + BURNT)
        _record(found, np.array([t]), exposure, lost)
    return found
