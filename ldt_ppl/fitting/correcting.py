"""From the caller's video to the one that is fitted: one light for all clips, and no flaws."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ldt_ppl.camera.corrections import corrected, find_flaws, no_corrections
from ldt_ppl.camera.messages import messages
from ldt_ppl.errors import VideoWarning
from ldt_ppl.runtime.hooks import collecting, warn
from ldt_ppl.video.clips import clip_lights
from ldt_ppl.video.footage import VIDEO_DIMS, Footage, check_footage


def find_corrections(source: Footage, correct: bool) -> xr.Dataset | None:
    """Warns of the flaws that it finds. The clips' own lights are no flaw, and always count."""
    if not source.restarts:
        return _flaws(source.video, source) if correct else None
    lights = no_corrections(source.video)
    lights["gain"].values[:], lights["offset"].values[:] = clip_lights(source)
    lights["picture"] = VIDEO_DIMS[1 : source.video.ndim], source.pixel_mean
    if not correct:
        return lights
    flaws = _flaws(corrected(source.video, lights), source)
    offset = lights["offset"] + lights["gain"] * flaws["offset"]
    return flaws.assign(gain=lights["gain"] * flaws["gain"], offset=offset)


def _flaws(video: np.ndarray, source: Footage) -> xr.Dataset:
    flaws = find_flaws(video, source.inside)
    flaws["cut"].values[list(source.restarts)] = False
    for message in messages(flaws):
        warn(message, VideoWarning)
    return flaws


def apply_corrections(source: Footage, corrections: xr.Dataset | None) -> Footage:
    if corrections is None or (video := corrected(source.video, corrections)) is source.video:
        return source
    with collecting():  # the source has had these warnings
        footage = check_footage(video, ~source.inside)
    return replace(footage, rounding=source.rounding, restarts=source.restarts)
