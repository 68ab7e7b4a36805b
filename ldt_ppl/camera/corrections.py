"""The record of a video's flaws, `Fit.corrections`: making it, applying it and describing it.

Exposure, hot pixels and clocks are guesses, since a scene can do the same. They are corrected only
for the search for labels. The parameters are fitted to the recording, with only the corrections
that `applied_to_fit` keeps. docs/camera.md lists the record's variables.
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from ldt_ppl.camera import exposure, flaws
from ldt_ppl.camera.passers import find_passers
from ldt_ppl.camera.statistics import PixelStats, sample_pixels, values_at, with_channels
from ldt_ppl.video.footage import VIDEO_DIMS
from ldt_ppl.video.grid import orientation

BAR, HOT, OVERLAY = 1, 2, 3  # the codes in `ignored`
FEWEST_FRAMES, FEWEST_PIXELS = 8, 100  # with fewer, chance looks like a flaw
DIMMEST = 0.25  # the least gain that is corrected: a dimmer frame is mostly noise


def no_corrections(video: np.ndarray) -> xr.Dataset:
    dims, shape = ("time", *VIDEO_DIMS[3 : video.ndim]), (len(video), *video.shape[3:])
    return xr.Dataset(
        {
            **{name: (dims, np.ones(shape)) for name in ("gain", "clip_gain")},
            **{name: (dims, np.zeros(shape)) for name in ("offset", "clip_offset")},
            **{name: ("time", np.zeros(len(video), dtype=bool)) for name in ("dropped", "cut")},
            "ignored": (("row", "col"), np.zeros(video.shape[1:3], dtype=np.int8)),
            **{
                x: (("row", "col"), np.zeros(video.shape[1:3], bool)) for x in ("steady", "missing")
            },
        },
        attrs={"span": 0.0, "floor": -np.inf, "ceiling": np.inf, "shake": 0.0},
    )


def find_flaws(video: np.ndarray, inside: np.ndarray) -> xr.Dataset:
    """The record of a checked video's flaws other than exposure, judged by the pixels `inside`."""
    frames, found = with_channels(video), no_corrections(video)
    dropped, ignored = found["dropped"].values, found["ignored"].values
    if enough := len(video) >= FEWEST_FRAMES and inside.sum() >= FEWEST_PIXELS:
        dropped[:] = flaws.blank_frames(frames, inside)
    stats = PixelStats.of((frames[t] for t in np.flatnonzero(~dropped)), inside)
    if not (stats.sd > 0).any():  # the blank frames are all that happens
        dropped[:] = False
    elif enough and min(inside.shape) >= 5 and stats.span > 0:
        ignored[flaws.find_bars(stats)] = BAR
        times = frames_in_use(frames, found)
        if len(times) >= FEWEST_FRAMES and (stats := stats.without(ignored > 0)).span > 0:
            found["cut"].values[flaws.find_cuts(frames, times, stats.seen)] = True
            ignored[flaws.find_hot_pixels(frames, times, stats)] = HOT
            shot = max(np.split(times, np.flatnonzero(found["cut"].values[times])), key=len)
            if (stats := stats.without(ignored > 0)).span > 0:
                ignored[flaws.find_clocks(frames, shot, stats)] = OVERLAY
        if not ((stats := stats.without(ignored > 0)).sd > 0).any():
            ignored[:] = 0
        found["missing"].values[:] = ignored == BAR
        found.attrs["span"] = float(np.nan_to_num(stats.span))
    return _with_picture(found, stats, video.shape)


def frames_in_use(video: np.ndarray, corrections: xr.Dataset) -> np.ndarray:
    """The numbers of the frames that are neither blank nor wholly missing."""
    kept = np.flatnonzero(~corrections["dropped"].values)
    return np.array([t for t in kept if not np.isnan(video[t]).all()], dtype=int)


def _with_picture(found: xr.Dataset, stats: PixelStats, shape: tuple[int, ...]) -> xr.Dataset:
    dims = VIDEO_DIMS[1 : len(shape)]
    return found.assign(
        picture=(dims, stats.mean.reshape(shape[1:])), sd=(dims, stats.sd.reshape(shape[1:]))
    )


def with_clip_exposures(
    video: np.ndarray, inside: np.ndarray, edges: np.ndarray, found: xr.Dataset
) -> xr.Dataset:
    """`found` with the gain and offset of each of the clips, which begin at `edges`."""
    frames = with_channels(corrected(video, found))
    usable, found = inside & (found["ignored"].values == 0), found.copy(deep=True)
    lights = exposure.clip_exposures(frames, usable, edges)
    for name, values in zip(("gain", "offset"), lights, strict=True):
        found[name].values[:] = found[f"clip_{name}"].values[:] = values.reshape(found[name].shape)
    found["cut"].values[edges[:-1]] = False
    stats = PixelStats.of(with_channels(corrected(video, found)), usable)
    return _with_picture(found, stats, video.shape)


def with_frame_exposures(video: np.ndarray, found: xr.Dataset) -> xr.Dataset:
    """`found` with each frame's gain and offset, if the exposure clearly changes."""
    frames, span = with_channels(video), found.attrs["span"]
    times, sd = frames_in_use(video, found), with_channels(found["sd"].values[None])[0]
    changing, seen = (sd > 0).any(axis=-1), ~np.isnan(sd).all(axis=-1)
    enough = len(times) >= FEWEST_FRAMES and changing.sum() >= max(FEWEST_PIXELS, seen.sum() / 2)
    if not (span and enough) or found["cut"].any():
        return found
    values, even = (
        values_at(frames, *sample_pixels(changing, frames.shape))[times],
        found.copy(True),
    )
    for name, end in (("floor", np.nanmin(values)), ("ceiling", np.nanmax(values))):
        if np.mean(np.abs(values - end) < 1e-4 * span) > 1e-3:  # values pile up there
            even.attrs[name] = float(end)
    clipped = np.logical_or(*_clipped(values, even))
    gain, offset = (even[name].values.reshape(len(video), -1, 1) for name in ("gain", "offset"))
    values = (values - offset[times]) / gain[times] / span
    # A frame that is clipped nearly everywhere keeps its values, or its gain would be unknown.
    clipped &= clipped.mean(axis=-1, keepdims=True) < 0.9
    if (within := exposure.frame_exposures(np.where(clipped, np.nan, values))) is None:
        return found
    offset[times] += gain[times] * within[1] * span
    gain[times] *= within[0]
    even["steady"].values[:] = (sd == 0).all(axis=-1)
    stats = PixelStats.of(with_channels(corrected(video, even)), seen)
    return _with_picture(even, stats, video.shape)


def passing(video: np.ndarray, inside: np.ndarray, found: xr.Dataset) -> dict[str, tuple]:
    """The variable of the record that marks the values that are `passing`, if any are."""
    usable, span = inside & (found["ignored"].values == 0), found.attrs["span"]
    flip = orientation(video, found["picture"].values, usable)
    if not span or (marked := find_passers(video[:, *flip], usable[flip], span)) is None:
        return {}
    return {"passing": (VIDEO_DIMS[:3], marked[:, *flip] & usable)}


def applied_to_fit(corrections: xr.Dataset) -> xr.Dataset:
    """Select the corrections of the video to which the parameters belong.

    They are missing pixels, blank frames, what passes and each clip's light. A fit of file format
    2, which has no `clip_gain`, was made with every correction.
    """
    if "clip_gain" not in corrections:
        return corrections
    return corrections.assign(
        gain=corrections["clip_gain"],
        offset=corrections["clip_offset"],
        ignored=corrections["ignored"] * corrections["missing"],
        steady=corrections["steady"] & False,
    ).assign_attrs(floor=-np.inf, ceiling=np.inf)


def for_new_frames(frames: np.ndarray, video: np.ndarray, corrections: xr.Dataset) -> xr.Dataset:
    """What `applied_to_fit` is for `video`, for later frames of it. Each frame is judged alone."""
    applied = applied_to_fit(corrections)
    found = no_corrections(frames).drop_vars(["clip_gain", "clip_offset"])
    found = found.assign(applied.drop_dims("time").data_vars).assign_attrs(applied.attrs)
    if not (span := found.attrs["span"]):
        return found
    picture, sd = (with_channels(found[name].values[None])[0] for name in ("picture", "sd"))
    usable = ~np.isnan(picture).all(axis=-1) & ~found["steady"].values
    both = with_channels(np.concatenate([video, frames]))
    flat = flaws.flat_frames(both, usable)
    if not (flat[: len(video)] & ~applied["dropped"].values).any():  # else they are the scene's
        found["dropped"].values[:] = flat[len(video) :]
    if "clip_gain" not in corrections and changes_exposure(corrections):
        pixels = sample_pixels(usable, (1, *picture.shape))
        values, picture, sd = (values_at(x, *pixels) for x in (both[len(video) :], picture, sd))
        values[np.logical_or(*_clipped(values, found))] = np.nan
        lights = exposure.regress_on_picture(values, picture, sd**2 + exposure.FLOOR * span**2)
        found["gain"].values[:], found["offset"].values[:] = lights.reshape(2, *found["gain"].shape)
    return found


def changes_exposure(corrections: xr.Dataset) -> bool:
    return bool((corrections["gain"].values != 1).any() or corrections["offset"].values.any())


def light_changes(corrections: xr.Dataset) -> bool:
    """Whether the exposure changes within a clip, and not only from one clip to the next."""
    return not corrections["gain"].equals(corrections["clip_gain"])


def _clipped(values: np.ndarray, corrections: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Which values are at the sensor's floor, and which at its ceiling."""
    span, floor, ceiling = (np.float64(corrections.attrs[x]) for x in ("span", "floor", "ceiling"))
    near = 0.004 * span
    low, high = ((end - near <= values) & (values <= end + near) for end in (floor, ceiling))
    return low, high


def _by_frame(frames: np.ndarray, corrections: xr.Dataset) -> Iterator[tuple[np.ndarray, ...]]:
    return zip(frames, corrections["gain"].values, corrections["offset"].values, strict=True)


def corrected(video: np.ndarray, corrections: xr.Dataset) -> np.ndarray:
    """Return the video at its usual exposure, with NaN for what is left out.

    That is ignored pixels, blank or dim frames, and what passes. If there is nothing to correct, it
    is `video` itself.
    """
    ignored, steady = corrections["ignored"].values > 0, corrections["steady"].values
    lost = corrections["dropped"].values.copy()
    if not (
        changes_exposure(corrections) or ignored.any() or lost.any() or "passing" in corrections
    ):
        return video
    if "clip_gain" in corrections:
        own = corrections["gain"].values / corrections["clip_gain"].values
        lost |= own.reshape(len(video), -1).min(axis=1) < DIMMEST
    result = video.astype(np.result_type(video, np.float32))
    result[lost] = np.nan
    for frame, gain, offset in _by_frame(result, corrections):
        if np.any(gain != 1) or np.any(offset):
            at_floor, at_ceiling = _clipped(frame, corrections)
            even, picture = (frame - offset) / gain, np.asarray(corrections.get("picture", np.nan))
            # A clipped value is only a bound, so the pixel's usual value stands if it is beyond.
            np.fmin(even, picture, out=even, where=at_floor)
            np.fmax(even, picture, out=even, where=at_ceiling)
            frame[~steady] = even[~steady]
    result[:, ignored] = np.nan
    if "passing" in corrections:
        result[corrections["passing"].values] = np.nan
    return result


def restored(values: np.ndarray, corrections: xr.Dataset, *, spread: bool = False) -> np.ndarray:
    """Corrected frames at the source's exposure again. With `spread`, they are sds."""
    if not changes_exposure(corrections):
        return values
    follows, result = ~corrections["steady"].values, values.astype(float)
    for frame, gain, offset in _by_frame(result, corrections):
        frame[follows] = frame[follows] * gain + (0 if spread else offset)
    return result


def messages(corrections: xr.Dataset) -> list[str]:
    """One message for what was corrected, one for shake and one for cuts; none if all is well."""
    ignored, missing, said = corrections["ignored"].values, [], []
    searched: list[str] = []
    if (bars := ignored == BAR).any():
        missing.append(f"the bars at the edge ({bars.mean():.0%} of the frame)")
    if corrections["dropped"].any():
        missing.append(f"blank {_frames(corrections['dropped'])}")
    if "passing" in corrections:
        share = float(corrections["passing"].mean())
        missing.append(f"what passes through ({share:.1%} of the values), which monitor shows")
    specks = missing if corrections["missing"].values[ignored > BAR].any() else searched
    if hot := int(np.sum(ignored == HOT)):
        specks.append(f"{hot:,} hot pixel{'s' * (hot > 1)}")
    if (ignored == OVERLAY).any():
        rows, cols = (f"{x.min()}:{x.max() + 1}" for x in np.nonzero(ignored == OVERLAY))
        specks.append(f"a burnt-in clock within rows {rows} and columns {cols}")
    if light_changes(corrections):
        searched.append("changes of exposure or light over the whole picture")
    done = f"Took as missing: {'; '.join(missing)}. " if missing else ""
    if searched:
        done += (
            f"Left out of the search for layers, but fitted as recorded: {'; '.join(searched)}. "
        )
    if done:
        said.append(f"{done}See fit.corrections, or pass correct=False (--no-correct).")
    if shake := corrections.attrs["shake"]:
        said.append(
            f"The camera shakes by about {shake:.1f} pixels, so still edges look like motion. "
            "Pass ldt_ppl.stabilize(video)."
        )
    if (cut := corrections["cut"]).any():
        said.append(
            f"The video cuts to another picture at {_frames(cut)}, counting from 0, but each pixel "
            f"gets one layer for all frames. Fit one shot, such as video[:{cut.values.argmax()}]."
        )
    return said


def _frames(marked: xr.DataArray, listed: int = 6) -> str:
    numbers = np.flatnonzero(marked.values)
    more = f" and {len(numbers) - listed} more" * (len(numbers) > listed)
    return f"frame{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:listed]))}{more}"
