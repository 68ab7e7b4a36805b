"""Say what was done about a clip's flaws, and what the user could do about the rest."""

import numpy as np
import xarray as xr

from ldt_ppl.camera.corrections import BAR, HOT, OVERLAY, changes_exposure

LISTED = 6  # runs of frames


def messages(corrections: xr.Dataset) -> list[str]:
    """One message for all that was corrected, one for shake and one for cuts; none if clean."""
    said = []
    if done := _done(corrections):
        said.append(
            f"Corrected for the camera: {'; '.join(done)}. "
            "See fit.corrections, or pass correct=False (--no-correct) to fit the video as it is."
        )
    if shake := corrections.attrs["shake"]:
        said.append(
            f"The camera shakes by about {shake:.1f} pixels, so still edges look like motion. "
            "Pass ldt_ppl.stabilize(video), or use --stabilize."
        )
    if (cuts := np.flatnonzero(corrections["cut"].values)).size:
        said.append(
            f"The video cuts to another picture at {_frames(cuts)}, counting from 0, but each "
            f"pixel gets one layer for all frames. Fit one shot, such as video[:{cuts[0]}]."
        )
    return said


def _done(corrections: xr.Dataset) -> list[str]:
    ignored, done = corrections["ignored"].values, []
    if (bars := ignored == BAR).any():
        done.append(f"ignored flat bars at the edge ({bars.mean():.0%} of the frame)")
    if hot := int(np.sum(ignored == HOT)):
        done.append(f"ignored {hot:,} hot pixel{'s' * (hot > 1)}")
    if (overlay := ignored == OVERLAY).any():
        rows, cols = (f"{x.min()}:{x.max() + 1}" for x in np.nonzero(overlay))
        done.append(f"ignored a burnt-in clock within rows {rows} and columns {cols}")
    if (dropped := np.flatnonzero(corrections["dropped"].values)).size:
        done.append(f"took {_frames(dropped)} (blank, dark or flashed) as missing")
    if changes_exposure(corrections):
        gain, offset = corrections["gain"].values, corrections["offset"].values
        shifted = f", offset {offset.min():.3g} to {offset.max():.3g}" if offset.any() else ""
        done.append(f"evened out the exposure (gain {gain.min():.2f} to {gain.max():.2f}{shifted})")
    return done


def _frames(numbers: np.ndarray) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    named = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:LISTED]]
    more = sum(map(len, runs[LISTED:]))
    return f"frame{'s' * (len(numbers) > 1)} {', '.join(named)}" + f" and {more} more" * (more > 0)
